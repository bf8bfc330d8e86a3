//! Keeps a site one site when its code is recompiled, moved or loaded again.
//!
//! The kernel side tells sites apart by addresses. Once the frames of a new one have names, it may
//! prove to be a duplicate of an earlier one. It then gets an alias, which sends its later blocks to
//! that first site, and it is removed when its own blocks are gone. Until then reports sum the two.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use tracer_common::ledger::{Gauge, Site};
use tracer_common::limits::SITE_ALIASES;
use tracer_common::owner::Owner;

use super::step::{Effect, Step};
use crate::tracing::counters::Counters;
use crate::tracing::stack::Stack;

/// One process's share of the kernel's table. The oldest alias makes way, and is made again if its
/// code still runs.
const MOST_ALIASES: usize = SITE_ALIASES as usize / 4;

/// Sites are given by their numbers.
#[derive(Default)]
pub struct EqualSites {
    unnamed: Vec<(Owner, u64, Arc<Stack>)>,
    /// By owner and [`Stack::identity`].
    firsts: HashMap<(Owner, u64), u64>,
    /// Those that have an alias and are still in the kernel.
    duplicates: HashMap<u64, Duplicate>,
    /// Each duplicate with its first site, oldest first.
    aliases: VecDeque<(u64, u64)>,
    /// By first site: what its removed duplicates had counted.
    pub removed: HashMap<u64, Removed>,
}

struct Duplicate {
    first: u64,
    /// Its number of allocations at the last tick.
    allocations: Option<u64>,
}

#[derive(Default)]
pub struct Removed {
    /// It has no live blocks, and the highest of their peaks.
    pub site: Site,
    /// The most that they can have held together.
    pub sum_of_peaks: u64,
}

impl EqualSites {
    pub fn on_stack(&mut self, owner: Owner, number: u64, stack: &Arc<Stack>) {
        if stack.has_runtime_frames() {
            self.unnamed.push((owner, number, stack.clone()));
        }
    }

    /// Called when the runtimes may have named more stacks.
    pub fn on_names(&mut self, step: &mut Step) {
        for (owner, number, stack) in std::mem::take(&mut self.unnamed) {
            let Some(identity) = stack.identity() else {
                self.unnamed.push((owner, number, stack));
                continue;
            };
            let first = *self.firsts.entry((owner, identity)).or_insert(number);
            if first == number || self.duplicates.contains_key(&number) {
                continue;
            }
            if self.aliases.len() == MOST_ALIASES
                && let Some((oldest, _)) = self.aliases.pop_front()
            {
                self.duplicates.remove(&oldest);
                step.effects.push(Effect::AliasSite(oldest, None));
            }
            self.aliases.push_back((number, first));
            self.duplicates.insert(number, Duplicate { first, allocations: None });
            step.effects.push(Effect::AliasSite(number, Some(first)));
        }
    }

    /// Forgets the `sites` whose code has gone. One that is still the source or the target of an alias
    /// may get more blocks, so it is taken out of `sites` and left for the next sweep.
    pub fn release(&mut self, step: &mut Step, sites: &mut HashSet<u64>) {
        let mut in_use = HashSet::<u64>::from_iter(self.duplicates.keys().copied());
        self.aliases.retain(|&(duplicate, first)| {
            let goes = sites.contains(&first);
            if goes {
                self.duplicates.remove(&duplicate);
                step.effects.push(Effect::AliasSite(duplicate, None));
                in_use.insert(first);
            }
            !goes
        });
        self.firsts.retain(|_, first| !sites.contains(first));
        sites.retain(|it| !in_use.contains(it));
    }

    /// Adds what a retired site and its duplicates had counted to the site `sum`.
    pub fn retire(&mut self, number: u64, site: &Site, sum: u64) {
        let duplicates = self.removed.remove(&number);
        let sum = self.removed.entry(sum).or_default();
        sum.add(site);
        if let Some(Removed { site, sum_of_peaks }) = duplicates {
            sum.add(&site);
            sum.sum_of_peaks += sum_of_peaks - site.heap.peak_bytes;
        }
    }

    pub fn has_duplicates(&self) -> bool {
        !self.duplicates.is_empty()
    }

    /// Once a tick, removes the duplicates that are empty and have taken no block since the last one.
    /// Returns each with its first site.
    pub fn remove_empty(&mut self, step: &mut Step, counters: &Counters) -> Vec<(u64, u64)> {
        let is_duplicate = |(number, _): &&(u64, Site)| self.duplicates.contains_key(number);
        let counted = counters.sites.iter().filter(is_duplicate);
        let counted: HashMap<u64, &Site> = counted.map(|(number, site)| (*number, site)).collect();
        let mut gone = Vec::new();
        self.duplicates.retain(|&number, Duplicate { first, allocations }| {
            let site = counted.get(&number);
            let now = Some(site.map_or(0, |it| it.allocated.count));
            if std::mem::replace(allocations, now) != now
                || site.is_some_and(|it| it.heap.count != 0)
            {
                return true;
            }
            if let Some(site) = site {
                self.removed.entry(*first).or_default().add(site);
            }
            step.effects.push(Effect::RemoveSite(number));
            gone.push((number, *first));
            false
        });
        gone
    }
}

impl Removed {
    fn add(&mut self, other: &Site) {
        let Self { site, sum_of_peaks } = self;
        site.owner = other.owner;
        site.allocated.bytes += other.allocated.bytes;
        site.allocated.count += other.allocated.count;
        *sum_of_peaks += other.heap.peak_bytes;
        if other.heap.peak_bytes > site.heap.peak_bytes {
            site.heap = Gauge { bytes: 0, count: 0, ..other.heap };
        }
        // An empty site held nothing at any later peak of the process.
        if other.process_peak > site.process_peak {
            (site.process_peak, site.at_process_peak) = (other.process_peak, 0);
        }
        if other.process_peak == site.process_peak {
            site.at_process_peak += other.at_process_peak;
        }
    }
}

#[cfg(test)]
mod tests {
    use tracer_common::frame::FrameKind;
    use tracer_common::ledger::Flow;

    use super::*;
    use crate::model::site::Frame;
    use crate::tracing::stack::Location;

    fn stack() -> Arc<Stack> {
        Arc::new(Stack::new(true, [Location::Runtime(FrameKind::Java)].into()))
    }

    fn name(stack: &Stack, line: u32, inlined: bool) {
        let frame = Arc::new(Frame { line: Some(line), inlined, ..Frame::default() });
        stack.runtime_names[FrameKind::Java as usize].set(vec![Some(vec![frame])]).unwrap();
    }

    /// The effects of `act`, each as a site and what it is sent to.
    fn effects(act: impl FnOnce(&mut Step)) -> Vec<(u64, Option<u64>)> {
        let mut step = Step::new(Default::default(), Default::default());
        act(&mut step);
        let plain = |effect| match effect {
            Effect::AliasSite(site, first) => (site, first),
            Effect::RemoveSite(site) => (site, None),
            _ => panic!("another effect"),
        };
        step.effects.into_iter().map(plain).collect()
    }

    #[test]
    fn a_duplicate_gets_an_alias_and_goes_once_it_is_empty_and_idle() {
        let (mut sites, stacks) = (EqualSites::default(), [stack(), stack(), stack()]);
        (1..).zip(&stacks).for_each(|(number, it)| sites.on_stack(Owner::UNKNOWN, number, it));
        name(&stacks[0], 10, false);
        name(&stacks[1], 11, false);
        assert_eq!(effects(|step| sites.on_names(step)), []);
        name(&stacks[2], 10, true);
        assert_eq!(effects(|step| sites.on_names(step)), [(3, Some(1))]);

        let mut tick = |count, allocations| {
            let heap = Gauge { bytes: count * 8, count, peak_bytes: 16, peak_count: 2 };
            let allocated = Flow { bytes: allocations * 8, count: allocations };
            let site = Site { heap, allocated, ..Site::default() };
            let counters = Counters { sites: vec![(1, site), (3, site)], ..Counters::default() };
            effects(|step| _ = sites.remove_empty(step, &counters))
        };
        assert_eq!([tick(2, 5), tick(2, 5), tick(0, 6)], [[]; 3]);
        assert_eq!((tick(0, 6), tick(0, 6)), (vec![(3, None)], vec![]));
        let Removed { site, sum_of_peaks } = sites.removed[&1];
        assert_eq!((site.allocated.bytes, site.heap.peak_count, sum_of_peaks), (48, 2, 16));
    }

    #[test]
    fn endless_duplicates_take_bounded_room() {
        let (mut sites, same) = (EqualSites::default(), stack());
        name(&same, 10, false);
        for number in 0..2 * MOST_ALIASES as u64 {
            sites.on_stack(Owner::UNKNOWN, number, &same);
        }
        let effects = effects(|step| sites.on_names(step));
        let withdrawn = effects.iter().filter(|(_, first)| first.is_none()).count();
        assert_eq!(effects.len() - 2 * withdrawn, MOST_ALIASES);
        assert_eq!((sites.duplicates.len(), sites.firsts.len()), (MOST_ALIASES, 1));
    }
}
