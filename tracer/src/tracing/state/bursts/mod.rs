//! Tracing malloc in bursts, for a process that allocates too fast for its budget.
//!
//! The blocks that outlive a burst are the samples. They are followed by reading the process, and
//! `estimates` turns those that stay into figures. docs/budget.md gives the method.

mod estimates;
mod faults;
mod held;
mod pacing;
mod samples;
mod scale;
mod sizes;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use tracer_common::book::Loss;
use tracer_common::event::{Event, Kind};
use tracer_common::owner::Owner;

use self::estimates::Evidence;
pub use self::faults::Faults;
pub use self::pacing::Moment;
use self::pacing::{Pacing, Round, Stage};
use self::samples::{Reading, Sample, Samples};
use self::scale::{Coverage, HeapGrowth};
use self::sizes::SizeClasses;
use super::counted::Counted;
use super::credit::Credit;
use super::mappings::Mappings;
use super::step::Step;
use crate::model::address_space::site_number;
use crate::model::estimate;
use crate::model::regions::{Regions, Source};
use crate::tracing::jobs::{BlockContents, BlockToRead, Job};
use crate::tracing::stack::Stack;

/// Of one site in one round. The rest are stood for by these.
const MOST_NEW_SAMPLES: usize = 64;
const READ_EVERY_NANOS: u64 = 250_000_000;

pub struct Bursts {
    budget: f64,
    began: (u64, Timestamp),
    first_tick: u64,
    /// How many have passed since.
    pub ticks: u64,
    pacing: Pacing,
    round: OpenRound,
    sizes: SizeClasses,
    samples: Samples,
    /// None below the detail level.
    pub faults: Option<Faults>,
    coverage: Coverage,
    growth: HeapGrowth,
    /// Jobs that read blocks and have not answered.
    readings: u32,
    read_at: u64,
    /// The time of the last `advance`.
    now: u64,
    /// The book's count of lost events: when the present burst began, and at the last `advance`.
    lost_events: (u64, u64),
}

pub struct Estimates {
    pub summary: estimate::Bursts,
    pub sites: Vec<Counted<'static>>,
}

/// What the present round has seen.
#[derive(Default)]
struct OpenRound {
    /// By address: the source and the size of each of its blocks that has not been freed.
    alive: HashMap<u64, (Source, u64)>,
    /// Bytes and calls.
    allocated: HashMap<Source, (u64, u64)>,
    threads: HashSet<u32>,
}

impl Bursts {
    /// `has_headers` if glibc serves every block.
    pub fn new(step: &Step, cost: u64, budget: f64, has_headers: bool, has_sites: bool) -> Self {
        Self {
            budget,
            began: (step.now.nanos, step.now.time),
            first_tick: step.now.tick,
            ticks: 0,
            pacing: Pacing::new(Moment { at: step.now.nanos, cost }),
            round: OpenRound::default(),
            sizes: SizeClasses::new(has_headers),
            samples: Samples::new(has_headers),
            faults: has_sites.then(Faults::default),
            coverage: Coverage::default(),
            growth: HeapGrowth::default(),
            readings: 0,
            read_at: 0,
            now: step.now.nanos,
            lost_events: (0, 0),
        }
    }

    /// Of the present or the last burst.
    pub fn number(&self) -> u64 {
        self.pacing.number
    }

    pub fn wants_probes(&self) -> bool {
        self.pacing.wants_probes()
    }

    pub fn is_counting(&self) -> bool {
        self.pacing.is_counting()
    }

    pub fn advance(
        &mut self,
        step: &mut Step,
        cost: u64,
        credit: &mut Credit,
        mappings: &Mappings,
    ) {
        let (now, regions) = (step.now.nanos, &mappings.space.regions);
        (self.now, self.lost_events.1) = (now, step.book.lost[Loss::Events as usize]);
        if !self.is_counting() {
            self.lost_events.0 = self.lost_events.1;
        }
        if let Some(round) =
            self.pacing.advance(Moment { at: now, cost }, credit, self.readings != 0)
        {
            self.end_round(now, round, regions);
            self.read(step, self.samples.born_at(now), Vec::new());
        }
        self.faults.iter_mut().for_each(|it| it.advance(step, self.budget, regions));
        self.growth.record(self.began.0, mappings);
        let has_time = match self.pacing.stage {
            Stage::Resting | Stage::Removing => true,
            // Not at the start of a burst, which is over in a moment if the process is busy.
            Stage::Counting => self.coverage.last_burst == self.pacing.number,
            Stage::Placing | Stage::Tail => false,
        };
        if has_time && self.readings == 0 && now >= self.read_at + READ_EVERY_NANOS {
            self.read_at = now;
            let blocks = self.samples.due(now, regions);
            let runs = self.faults.as_mut().map(|it| it.samples.due(now, regions));
            self.read(step, blocks, runs.unwrap_or_default());
        }
    }

    /// How soon `advance` must be called, at the latest.
    pub fn delay(&self, now: u64, credit: &Credit) -> Option<u64> {
        // The answer to a reading comes as an input of its own.
        let waits = self.pacing.stage == Stage::Resting && self.readings != 0;
        self.pacing.delay(now, credit).filter(|_| !waits)
    }

    pub fn on_all_placed(&mut self, now: Moment) {
        if self.pacing.stage == Stage::Placing {
            self.round = OpenRound::default();
            self.sizes.end_burst();
        }
        self.pacing.on_all_placed(now);
    }

    pub fn on_all_removed(&mut self, now: Moment) {
        if self.pacing.stage == Stage::Removing {
            self.sizes.end_burst();
        }
        self.pacing.on_all_removed(now);
    }

    /// The probes have gone silent.
    pub fn break_off(&mut self, now: Moment) {
        self.pacing.break_off(now);
    }

    /// An `Allocated` or a `Freed`.
    pub fn on_call(&mut self, kind: Kind, event: &Event) {
        if event.flags != self.pacing.number {
            return;
        }
        let (address, round) = (event.address, &mut self.round);
        self.samples.on_seen(address, event.at);
        if kind == Kind::Allocated {
            let source = (event.owner, site_number(event));
            round.alive.insert(address, (source, event.length));
            round.threads.insert(event.thread);
            let (bytes, calls) = round.allocated.entry(source).or_default();
            (*bytes, *calls) = (bytes.saturating_add(event.length), *calls + 1);
            self.sizes.on_allocated(address, event.length);
        } else if let Some((source, _)) = round.alive.remove(&address) {
            self.samples.site(source).frees_blocks = true;
        } else {
            self.sizes.on_older_freed(address, event.argument);
        }
    }

    pub fn on_read(&mut self, now: u64, blocks: Vec<BlockContents>, runs: Vec<BlockContents>) {
        // The job may be of bursts that a change of level has ended.
        self.readings = self.readings.saturating_sub(1);
        let is_watched = self.is_counting() && !self.has_lost_events();
        let watched = is_watched.then_some(self.pacing.number);
        self.samples.on_read(blocks, now, watched);
        if let Some(faults) = &mut self.faults {
            faults.samples.on_read(runs, now, None);
        }
    }

    pub fn on_tick(&mut self, tick: u64) {
        self.ticks = tick.saturating_sub(self.first_tick);
        self.all_samples().for_each(|it| it.on_tick(tick));
    }

    /// `heap_bytes` is the size of the allocator's mappings.
    pub fn estimates(&self, heap_bytes: u64, stacks: &HashMap<u64, Arc<Stack>>) -> Estimates {
        let (began, since) = self.began;
        let evidence = Evidence {
            samples: &self.samples,
            stacks,
            sizes: &self.sizes,
            coverage: &self.coverage,
            faults: self.faults.as_ref(),
            during: began..began + self.coverage.duration(),
            now: self.now,
            growth: self.growth.in_time(self.coverage.duration()),
            measured_share: self.growth.measured_share_of(self.coverage.duration()),
            heap_bytes,
        };
        let (sites, scaled_to_growth) = evidence.sites();
        let (count, traced_share) = (self.coverage.bursts, self.coverage.traced_share());
        let summary =
            estimate::Bursts { budget: self.budget, since, count, traced_share, scaled_to_growth };
        Estimates { summary, sites }
    }

    /// The numbers of the sites that hold samples.
    pub fn sites_in_use(&mut self) -> HashSet<u64> {
        let mut numbers = HashSet::from_iter(self.round.allocated.keys().map(|source| source.1));
        self.all_samples().for_each(|it| numbers.extend(it.site_numbers()));
        numbers
    }

    /// Drops the records of sites whose code has gone.
    pub fn forget_sites(&mut self, numbers: &HashSet<u64>) {
        self.all_samples().for_each(|it| it.forget_sites(numbers));
    }

    /// If so, a block of the present burst may have been freed unseen.
    fn has_lost_events(&self) -> bool {
        self.lost_events.0 != self.lost_events.1
    }

    fn all_samples(&mut self) -> impl Iterator<Item = &mut Samples> {
        let of_faults = self.faults.iter_mut().flat_map(|it| [&mut it.samples, &mut it.pages]);
        of_faults.chain([&mut self.samples])
    }

    fn end_round(&mut self, now: u64, round: Round, regions: &Regions) {
        let OpenRound { alive, allocated, threads } = std::mem::take(&mut self.round);
        let calls = allocated.values().map(|it| it.1).sum();
        let weight = self.coverage.add(round, self.pacing.number, calls, threads.len());
        for (source, (bytes, calls)) in allocated {
            let total = &mut self.samples.site(source).allocated;
            *total = (total.0 + bytes as f64 * weight, total.1 + calls as f64 * weight);
        }
        self.sizes.end_round(alive.iter().map(|(&address, it)| (address, it.1)));

        let mut survivors =
            Vec::from_iter(alive.into_iter().map(|(at, (site, size))| (site, size, at)));
        survivors.sort_unstable();
        for of_site in survivors.chunk_by(|a, b| a.0 == b.0) {
            // They are in order of size, so each stands for its like.
            for like in of_site.chunks(of_site.len().div_ceil(MOST_NEW_SAMPLES)) {
                let (source, size, address) = like[self.pacing.number as usize % like.len()];
                let sample = Sample {
                    source,
                    size,
                    copies: like.len() as f64,
                    weight,
                    born: now,
                    span: round.gap + round.nanos,
                    burst: self.pacing.number,
                    region: regions.at(address).map_or(Owner::ALLOCATOR, |it| it.1.owner),
                    state: Reading::default(),
                };
                self.samples.add(address, sample);
            }
        }
    }

    fn read(&mut self, step: &mut Step, blocks: Vec<BlockToRead>, runs: Vec<BlockToRead>) {
        if !blocks.is_empty() || !runs.is_empty() {
            self.readings += 1;
            step.start(Job::ReadBlocks { blocks, runs });
        }
    }
}
