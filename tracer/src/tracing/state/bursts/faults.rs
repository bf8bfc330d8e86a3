//! Page faults in the allocator's mappings, as evidence of the blocks that bursts seldom catch.

use std::collections::{HashMap, HashSet};

use tracer_common::event::Event;
use tracer_common::limits::FAULTS_PER_SAMPLE;
use tracer_common::owner::Owner;

use super::samples::{Reading, Sample, Samples};
use crate::bpf::Links;
use crate::model::address_space::{PAGE, site_number};
use crate::model::regions::Regions;
use crate::tracing::jobs::Job;
use crate::tracing::state::cost::fault_nanos;
use crate::tracing::state::step::{Effect, Step};

const WINDOW_NANOS: u64 = 2_000_000_000;
/// A run that has not grown for this long is over.
const PAUSE_NANOS: u64 = 50_000_000;
const STRETCH_BYTES: u64 = 256 << 10;
const MOST_STRETCHES: usize = 1 << 18;

#[derive(Default)]
pub struct Faults {
    state: State,
    /// The latest report of each thread's present run.
    runs: HashMap<u32, Event>,
    /// Each run is taken for one large block.
    pub samples: Samples,
    /// A sample of the other faults. These are not read again.
    pub pages: Samples,
    /// When the watching began.
    pub since: u64,
    /// The numbers of the stretches of the heap that have gained pages.
    new_stretches: HashSet<u64>,
}

#[derive(Default)]
enum State {
    #[default]
    Off,
    Starting,
    /// With the start of the present window, and what faults had cost by then.
    On(Links, u64, u64),
    Stopped(String),
}

impl Faults {
    pub fn is_on(&self) -> bool {
        matches!(self.state, State::On(..))
    }

    pub fn notice(&self) -> Option<String> {
        let State::Stopped(why) = &self.state else { return None };
        Some(format!("Page faults are not watched, so rare large blocks may be missed: {why}."))
    }

    /// They may take half of the `budget`.
    pub fn advance(&mut self, step: &mut Step, budget: f64, regions: &Regions) {
        let now = step.now.nanos;
        match &mut self.state {
            State::Off => {
                self.state = State::Starting;
                step.start(Job::WatchFaults);
            }
            State::On(_, since, before) if now - *since >= WINDOW_NANOS => {
                let cost = fault_nanos(&step.book);
                let spent = cost - std::mem::replace(before, cost);
                if spent as f64 > budget / 2.0 * (now - std::mem::replace(since, now)) as f64 {
                    self.stop(step, "there are too many for the budget".into());
                }
            }
            _ => {}
        }
        let is_over = |_: &u32, run: &mut Event| now.saturating_sub(run.at) >= PAUSE_NANOS;
        for (_, run) in Vec::from_iter(self.runs.extract_if(is_over)) {
            self.follow(&run, regions);
        }
    }

    pub fn on_started(&mut self, step: &mut Step, links: Links) {
        match self.state {
            State::Starting => {
                self.since = step.now.nanos;
                self.state = State::On(links, step.now.nanos, fault_nanos(&step.book))
            }
            _ => step.effects.push(Effect::Release(Box::new(links))),
        }
    }

    pub fn stop(&mut self, step: &mut Step, why: String) {
        let stopped = Self { state: State::Stopped(why), ..Self::default() };
        if let State::On(links, ..) = std::mem::replace(self, stopped).state {
            step.effects.push(Effect::Release(Box::new(links)));
        }
    }

    /// Whether the pages around an address were first written to during the bursts.
    pub fn is_new(&self, address: u64) -> bool {
        self.new_stretches.contains(&(address / STRETCH_BYTES))
    }

    /// `has_stack` if the frames of the event's site can be relied on.
    pub fn on_touched(&mut self, event: &Event, has_stack: bool, regions: &Regions) {
        if self.is_on() && self.new_stretches.len() < MOST_STRETCHES {
            self.new_stretches.insert(event.address / STRETCH_BYTES);
        }
        let is_heap = regions.at(event.address).is_some_and(|it| it.1.owner == Owner::ALLOCATOR);
        if !is_heap || !has_stack || !self.is_on() {
            return;
        }
        if event.length == 0 {
            let (size, copies, state) = (PAGE, FAULTS_PER_SAMPLE.into(), Reading::confirmed());
            return self.pages.add(event.address, Sample { size, copies, state, ..sample(event) });
        }
        let Some(last) = self.runs.insert(event.thread, *event) else { return };
        let has_grown = event.address <= last.address
            && event.address + event.length >= last.address + last.length;
        if !has_grown {
            self.follow(&last, regions);
        }
    }

    fn follow(&mut self, run: &Event, regions: &Regions) {
        if regions.at(run.address).is_none() {
            return;
        }
        // Pages can be new only if what lay there before was given back.
        self.samples.remove_overlapping(run.address..run.address + run.length);
        let sample = sample(run);
        let allocated = &mut self.samples.site(sample.source).allocated;
        *allocated = (allocated.0 + run.length as f64, allocated.1 + 1.0);
        self.samples.add(run.address, sample);
    }
}

fn sample(touched: &Event) -> Sample {
    Sample {
        source: (touched.owner, site_number(touched)),
        size: touched.length,
        copies: 1.0,
        weight: 1.0,
        born: touched.at,
        span: 0,
        burst: 0,
        region: Owner::ALLOCATOR,
        state: Reading::default(),
    }
}
