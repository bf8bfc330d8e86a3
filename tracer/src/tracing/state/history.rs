//! What is kept of the past, in bounded space: the floors of sites and the survival of cohorts.

use std::collections::HashMap;

use tracer_common::ledger::Site;
use tracer_common::limits::AGES;
use tracer_common::owner::Owner;

use crate::model::ages::{Cohort, Survival};
use crate::model::regions::{Regions, Source};
use crate::model::verdict::Floors;
use crate::tracing::counters::Counters;

/// The past of the blocks in one ledger.
pub struct HeapHistory {
    pub survival: HashMap<Owner, Survival>,
    /// By site number.
    pub floors: HashMap<u64, Floors>,
    /// The first tick that has not been recorded.
    next_tick: u64,
}

impl HeapHistory {
    pub fn starting_at(tick: u64) -> Self {
        Self { survival: HashMap::new(), floors: HashMap::new(), next_tick: tick }
    }

    /// Records the ticks before `now`. `take_cohort` removes an owner's cohort of a tick from the kernel.
    pub fn advance(
        &mut self,
        counters: &Counters,
        now: u64,
        take_cohort: impl Fn(u64, Owner) -> Option<Cohort>,
    ) {
        for tick in self.next_tick..now {
            for (number, site) in &counters.sites {
                let (floor, live) = during(site, tick);
                self.floors
                    .entry(*number)
                    .or_insert_with(|| Floors::starting_at(tick))
                    .push(floor, live);
            }
            // The kernel side no longer counts deaths in a cohort this old.
            let Some(oldest) = tick.checked_sub(AGES as u64) else { continue };
            for &owner in counters.accounts.keys() {
                if let Some(cohort) = take_cohort(oldest, owner) {
                    self.survival.entry(owner).or_default().retire(&cohort);
                }
            }
        }
        self.next_tick = self.next_tick.max(now);
    }

    /// Makes the past of one site a part of another's.
    pub fn move_floors(&mut self, from: u64, to: u64) {
        let Some(moved) = self.floors.remove(&from) else { return };
        let both = Vec::from_iter(self.floors.get(&to).into_iter().chain([&moved]));
        let sum = Floors::sum(&both);
        self.floors.extend(sum.map(|sum| (to, sum)));
    }
}

/// A site's lowest live bytes during a past tick, and those at its end.
fn during(site: &Site, tick: u64) -> (u64, u64) {
    let later = site.floors.iter().filter(|it| it.tick > tick).min_by_key(|it| it.tick);
    let live = later.map_or(site.heap.bytes, |it| it.opening);
    let own = site.floors.iter().find(|it| it.tick == tick);
    (own.map_or(live, |it| it.lowest.min(live)), live)
}

/// The floors of the sites that map.
#[derive(Default)]
pub struct MappingFloors {
    pub floors: HashMap<Source, Floors>,
    last_tick: u64,
}

impl MappingFloors {
    pub fn advance(&mut self, regions: &mut Regions, now: u64) {
        for (source, floor, live) in regions.take_floors() {
            let ticks = if self.floors.contains_key(&source) { now - self.last_tick } else { 1 };
            let floors = self.floors.entry(source).or_insert_with(|| Floors::starting_at(now - 1));
            (0..ticks).for_each(|_| floors.push(floor, live));
        }
        self.last_tick = now;
    }
}

#[cfg(test)]
mod tests {
    use tracer_common::ledger::{Floor, Gauge};

    use super::*;

    #[test]
    fn a_tick_without_changes_keeps_the_bytes_that_the_next_change_found() {
        let floor = |tick, opening, lowest| Floor { tick, opening, lowest };
        let floors = [floor(8, 70, 65), floor(5, 10, 4), Floor::default(), Floor::default()];
        let site =
            Site { heap: Gauge { bytes: 90, ..Gauge::default() }, floors, ..Site::default() };
        assert_eq!(
            [5, 6, 8, 9].map(|tick| during(&site, tick)),
            [(4, 70), (70, 70), (65, 90), (90, 90)]
        );
    }
}
