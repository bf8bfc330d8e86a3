//! Notices which processes grow, records stacks for their mappings, and starts investigations.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::archive::Archive;
use super::growth::{READINGS, Trend};
use super::investigation::{Budget, Investigation};
use super::watch::{Watch, host_memory};
use crate::model::rate::per_hour;
use crate::process::View;

/// The most processes whose new mappings get stacks at one time. It bounds the unwind tables.
const MAX_GROWERS: usize = 16;
/// Windows without growth after which a process's new mappings no longer get stacks.
const CALM_WINDOWS: u32 = 6;
/// The least time between two investigations of one process.
const COOLDOWN: Duration = Duration::from_secs(3600);
/// How often to see whether a reading is due or an investigation is over.
pub const PERIOD: Duration = Duration::from_millis(375);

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

pub struct GrowthMonitor {
    watch: Arc<Watch>,
    archive: Archive,
    policy: Policy,
    next_reading: Instant,
    investigation: Option<Investigation>,
}

impl GrowthMonitor {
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
        for (grew_at, pid) in self.with_mapping_stacks() {
            if grew_at.elapsed() > self.policy.window * CALM_WINDOWS {
                self.set_mapping_stacks(pid, false);
            }
        }
        for &(pid, _) in &growers {
            self.record_mapping_stacks(pid);
        }
        if let (None, Some(budget)) = (&self.investigation, self.policy.budget)
            && let Some((pid, bytes)) = self.fastest_due(&growers)
        {
            let rate = per_hour(bytes, self.policy.window);
            self.investigation = Investigation::begin(&self.watch, pid, rate, budget);
        }
    }

    /// Saves what a running investigation has seen.
    pub fn finish(self) {
        if let Some(running) = self.investigation {
            running.interrupt(&self.watch, &self.archive);
        }
    }

    fn take_readings(&self) -> Vec<(u32, Trend)> {
        let pids = self.watch.pids();
        self.watch.read_totals(&pids);
        // The totals leave out swap and hugetlb pages, which take longer to read.
        let has_either =
            host_memory().is_some_and(|host| host.swap_used + host.parts["hugetlb"] != 0);
        let whole = |&pid: &u32| Some((pid, View { thread: pid }.anonymous_bytes()?));
        let wholes =
            HashMap::<u32, u64>::from_iter(pids.iter().filter(|_| has_either).filter_map(whole));
        let mut growers = Vec::new();
        for (&pid, watched) in &mut self.watch.state().processes {
            watched.growth.record(*wholes.get(&pid).unwrap_or(&watched.freshness.now.anonymous));
            let trend = watched.growth.trend(self.policy.min_growth);
            if trend != Trend::Flat {
                watched.grew_at = watched.grew_at.map(|_| Instant::now());
                growers.push((pid, trend));
            }
        }
        growers
    }

    /// The processes whose new mappings get stacks, each with when it last grew.
    fn with_mapping_stacks(&self) -> Vec<(Instant, u32)> {
        let state = self.watch.state();
        state.processes.iter().filter_map(|(&pid, watched)| Some((watched.grew_at?, pid))).collect()
    }

    /// At the limit, this takes the place of a process that has not grown for a window, if any.
    fn record_mapping_stacks(&self, pid: u32) {
        let recorded = self.with_mapping_stacks();
        if recorded.iter().any(|&(_, other)| other == pid) {
            return;
        }
        if recorded.len() >= MAX_GROWERS {
            match recorded.into_iter().min() {
                Some((at, calmest)) if at.elapsed() > self.policy.window => {
                    self.set_mapping_stacks(calmest, false)
                }
                _ => return,
            }
        }
        self.set_mapping_stacks(pid, true);
    }

    fn set_mapping_stacks(&self, pid: u32, on: bool) {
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
