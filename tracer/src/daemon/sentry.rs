//! Noticing which processes grow, and turning the tracer's attention to them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::archive::Archive;
use super::growth::{READINGS, Trend};
use super::investigation::{Budget, Investigation};
use super::watch::Watch;

/// So many processes have stacks on their new mappings at once; it bounds the unwind tables.
const MAX_GROWERS: usize = 16;
/// Windows without growth after which a process's new mappings no longer get stacks.
const CALM_WINDOWS: u32 = 6;
/// The least time between two investigations of one process.
const COOLDOWN: Duration = Duration::from_secs(3600);
/// How often to see whether a reading is due or an investigation is over.
pub const PERIOD: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub window: Duration,
    /// In one window.
    pub min_growth: u64,
    /// None turns investigations off.
    pub budget: Option<Budget>,
}

impl Policy {
    pub const SHORTEST_WINDOW: Duration = PERIOD.saturating_mul(READINGS as u32);
}

pub struct Sentry {
    watch: Arc<Watch>,
    archive: Archive,
    policy: Policy,
    next_reading: Instant,
    investigation: Option<Investigation>,
}

impl Sentry {
    pub fn new(watch: Arc<Watch>, archive: Archive, policy: Policy) -> Self {
        Self { watch, archive, policy, next_reading: Instant::now(), investigation: None }
    }

    pub fn round(&mut self) {
        if let Some(running) = &mut self.investigation
            && running.advance(&self.watch, &self.archive)
        {
            self.investigation = None;
        }
        let now = Instant::now();
        if now < self.next_reading {
            return;
        }
        self.next_reading = (self.next_reading + self.policy.window / READINGS as u32).max(now);
        let growers = self.take_readings();
        for (grew_at, pid) in self.holders() {
            if grew_at.elapsed() > self.policy.window * CALM_WINDOWS {
                self.switch(pid, false);
            }
        }
        for &(pid, _) in &growers {
            self.record_mapping_stacks(pid);
        }
        if let (None, Some(budget)) = (&self.investigation, self.policy.budget)
            && let Some((pid, bytes)) = self.fastest_due(&growers)
        {
            let per_hour = bytes as f64 * 3600.0 / self.policy.window.as_secs_f64();
            self.investigation = Investigation::begin(&self.watch, pid, per_hour as u64, budget);
        }
    }

    /// Saves what a running investigation has seen.
    pub fn finish(self) {
        if let Some(running) = self.investigation {
            running.interrupt(&self.watch, &self.archive);
        }
    }

    fn take_readings(&self) -> Vec<(u32, Trend)> {
        self.watch.read_totals(&self.watch.pids());
        let mut growers = Vec::new();
        for (&pid, watched) in &mut self.watch.state().processes {
            watched.growth.record(watched.freshness.now.anonymous);
            let trend = watched.growth.trend(self.policy.min_growth);
            if trend != Trend::Flat {
                watched.grew_at = watched.grew_at.map(|_| Instant::now());
                growers.push((pid, trend));
            }
        }
        growers
    }

    /// The processes whose new mappings get stacks, each with when it last grew.
    fn holders(&self) -> Vec<(Instant, u32)> {
        let state = self.watch.state();
        state.processes.iter().filter_map(|(&pid, watched)| Some((watched.grew_at?, pid))).collect()
    }

    /// When all places are taken, one goes only if its holder has stopped growing for a window.
    fn record_mapping_stacks(&self, pid: u32) {
        let holders = self.holders();
        if holders.iter().any(|&(_, holder)| holder == pid) {
            return;
        }
        if holders.len() >= MAX_GROWERS {
            match holders.into_iter().min() {
                Some((at, calmest)) if at.elapsed() > self.policy.window => {
                    self.switch(calmest, false)
                }
                _ => return,
            }
        }
        self.switch(pid, true);
    }

    fn switch(&self, pid: u32, on: bool) {
        let switched = self.watch.replan(pid, |plan, watched| {
            watched.grew_at = on.then(Instant::now);
            plan.mapping_stacks = on;
        });
        if let Err(error) = switched {
            log::debug!("cannot switch the mapping stacks of process {pid}: {error:#}");
        }
    }

    fn fastest_due(&self, growers: &[(u32, Trend)]) -> Option<(u32, u64)> {
        let state = self.watch.state();
        let due = growers.iter().filter_map(|&(pid, trend)| {
            let (Trend::Steady(bytes), Some(watched)) = (trend, state.processes.get(&pid)) else {
                return None;
            };
            let rested = watched.investigated_at.is_none_or(|at| at.elapsed() > COOLDOWN);
            (rested && watched.chosen_level.is_none()).then_some((pid, bytes))
        });
        due.max_by_key(|&(_, bytes)| bytes)
    }
}
