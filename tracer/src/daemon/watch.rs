//! The watched processes: what the servers, the scanner and the growth monitor share.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::cgroups::Cgroups;
use super::growth::Growth;
use super::incident::{Incident, Incidents};
use super::metrics::Events;
use super::recent::Recent;
use super::resident::{Freshness, Totals};
use super::series::label;
use super::{placement, workload};
use crate::model::finding::Finding;
use crate::model::host::HostMemory;
use crate::model::snapshot::{Level, Placement, Snapshot};
use crate::tracing::{Depth, Plan, Tracer};

/// For reading resident figures before an answer about every process; the others come from cache.
const OVERVIEW_READING_TIME: Duration = Duration::from_millis(300);
const STALL: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub struct NotWatched(pub u32);

impl fmt::Display for NotWatched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the daemon does not watch process {}", self.0)
    }
}

impl std::error::Error for NotWatched {}

#[derive(Default)]
pub struct Watched {
    pub placement: Option<Placement>,
    pub workload: Option<String>,
    pub extent: Option<Extent>,
    pub last_investigation: Option<Conclusion>,
    pub first_scan: u64,
    pub freshness: Freshness,
    pub growth: Growth,
    /// When it was last seen to grow; its new mappings have stacks while this is set.
    pub grew_at: Option<Instant>,
    pub investigated_at: Option<Instant>,
    /// Set by hand, and then left alone by investigations.
    pub chosen_level: Option<Level>,
    baseline: Option<Box<Snapshot>>,
}

impl Watched {
    /// With the container's workload, as a snapshot has it.
    pub fn named_placement(&self) -> Option<Placement> {
        Some(Placement { workload: self.workload.clone(), ..self.placement.clone()? })
    }
}

/// How far a process's anonymous memory has ranged.
#[derive(Clone, Copy)]
pub struct Extent {
    pub since: Instant,
    lowest: u64,
    /// The most that it has been above an earlier low.
    pub rise: u64,
}

/// What an investigation found.
pub struct Conclusion {
    pub at: jiff::Timestamp,
    pub outcome: String,
    pub leaks: Vec<Finding>,
}

#[derive(Default)]
pub struct State {
    pub incidents: Incidents,
    pub processes: BTreeMap<u32, Watched>,
    pub events: Events,
    pub scanned_at: Option<Instant>,
    host_baseline: Option<Snapshot>,
}

pub struct Watch {
    pub tracer: Tracer,
    /// How a process is traced unless something asks for more.
    pub plan: Plan,
    state: Mutex<State>,
    cgroups: Mutex<Cgroups>,
    replanning: Mutex<()>,
}

impl Watch {
    pub fn new(tracer: Tracer, plan: Plan, cgroups: Cgroups) -> Self {
        let cgroups = Mutex::new(cgroups);
        Self { tracer, plan, state: Mutex::default(), cgroups, replanning: Mutex::default() }
    }

    /// Files are read while this is held, so never take it while holding `state`.
    pub fn cgroups(&self) -> MutexGuard<'_, Cgroups> {
        self.cgroups.lock().expect("no panic holds the cgroups")
    }

    /// Never hold this across a call to the tracer: `/healthz` takes it on the servers' thread.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds the daemon's state")
    }

    pub fn with<T>(&self, pid: u32, f: impl FnOnce(&mut Watched) -> T) -> Result<T> {
        Ok(f(self.state().processes.get_mut(&pid).ok_or(NotWatched(pid))?))
    }

    pub fn pids(&self) -> Vec<u32> {
        self.state().processes.keys().copied().collect()
    }

    pub fn events(&self) -> Events {
        self.state().events
    }

    /// Newest first.
    pub fn incidents(&self) -> Vec<Incident> {
        let incidents = self.state().incidents.clone();
        incidents.into_list()
    }

    /// The last day's incidents, and the workloads of the services in `snapshot`.
    pub fn recent(&self, snapshot: &Snapshot) -> Recent {
        let running = snapshot.processes.iter().map(|it| (it.pid, placement::service(it)));
        let state = self.state();
        let mut recent = Recent::of(&state.incidents, &running.collect(), snapshot.taken_at);
        recent.workloads.extend(snapshot.processes.iter().filter_map(|process| {
            let workload = state.processes.get(&process.pid)?.workload.as_ref()?;
            Some((label(placement::service(process)), label(workload)))
        }));
        recent
    }

    /// Notes the cgroup that a process is in now, and its container's workload.
    pub fn place(&self, pid: u32, placement: Placement) {
        let is_known = |watched: &mut Watched| {
            watched.workload.is_some() && watched.placement.as_ref() == Some(&placement)
        };
        if self
            .with(pid, |watched| watched.placement.as_ref() != Some(&placement))
            .is_ok_and(|moved| moved)
        {
            self.cgroups().place(pid);
        }
        if self.with(pid, is_known).is_ok_and(|known| !known) {
            let workload = placement.container.as_deref().and_then(workload::of);
            let _ = self.with(pid, |it| (it.placement, it.workload) = (Some(placement), workload));
        }
    }

    pub fn is_stalled(&self) -> bool {
        self.state().scanned_at.is_some_and(|at| at.elapsed() > STALL)
    }

    pub fn add(&self, pid: u32, scan: u64) -> Result<()> {
        let placement = placement::read(pid);
        self.tracer.attach(pid, self.plan)?;
        let workload = placement.as_ref().and_then(|it| workload::of(it.container.as_ref()?));
        let watched = Watched { placement, workload, first_scan: scan, ..Watched::default() };
        self.cgroups().place(pid);
        self.state().processes.insert(pid, watched);
        Ok(())
    }

    /// Changes the plan that is in force, with no other change in between.
    pub fn replan(&self, pid: u32, change: impl FnOnce(&mut Plan, &mut Watched)) -> Result<()> {
        let _alone = self.replanning.lock().expect("no panic holds a plan");
        let mut plan = self.tracer.plan(pid).ok_or(NotWatched(pid))?;
        let old = plan;
        self.with(pid, |watched| change(&mut plan, watched))?;
        if plan == old { Ok(()) } else { self.tracer.set_plan(pid, plan) }
    }

    pub fn set_level(&self, pid: u32, level: Level) -> Result<()> {
        let mut former = None;
        let result = self.replan(pid, |plan, watched| {
            former = watched.chosen_level.replace(level);
            self.tracer.set_budget(pid, None);
            *plan = Plan { level, mapping_stacks: plan.mapping_stacks, ..self.plan };
        });
        match &result {
            Ok(()) => log::info!("process {pid} is now at level {level}"),
            Err(_) => self.with(pid, |watched| watched.chosen_level = former)?,
        }
        result
    }

    /// Of one process, or of all. Only the former has history and an address map.
    pub fn snapshot(&self, pid: Option<u32>, sites: bool) -> Result<Snapshot> {
        let mut snapshot = match pid {
            Some(pid) => {
                self.read_totals(&[pid]);
                let resident_max_age =
                    self.with(pid, |watched| watched.freshness.min_interval())?;
                let depth = Depth { resident_max_age, sites, ..Depth::FULL };
                // It may be reaped at any moment.
                self.tracer.snapshot(Some(&[pid]), depth).map_err(|error| {
                    match self.tracer.plan(pid) {
                        Some(_) => error,
                        None => NotWatched(pid).into(),
                    }
                })?
            }
            None => {
                self.read_totals(&self.pids());
                self.read_resident(0, OVERVIEW_READING_TIME);
                let depth = Depth { resident_max_age: Duration::MAX, sites, history: false };
                let mut snapshot = self.tracer.snapshot(None, depth)?;
                // One that is still being attached would not yet know the owners of new mappings.
                let ready = HashSet::<u32>::from_iter(self.pids());
                snapshot.processes.retain(|it| !it.exited && ready.contains(&it.pid));
                snapshot.processes.iter_mut().for_each(|process| process.regions = None);
                Snapshot { host_memory: host_memory(), ..snapshot }
            }
        };
        snapshot.cgroups = self.cgroups().report(pid);
        let state = self.state();
        for process in &mut snapshot.processes {
            process.placement =
                state.processes.get(&process.pid).and_then(Watched::named_placement);
        }
        Ok(snapshot)
    }

    pub fn set_baseline(&self, pid: Option<u32>) -> Result<()> {
        let mut snapshot = self.snapshot(pid, pid.is_some())?;
        snapshot.processes.iter_mut().for_each(|process| process.regions = None);
        match pid {
            Some(pid) => self.with(pid, |watched| watched.baseline = Some(Box::new(snapshot)))?,
            None => self.state().host_baseline = Some(snapshot),
        }
        Ok(())
    }

    pub fn baseline(&self, pid: Option<u32>) -> Result<Snapshot> {
        let (baseline, whose) = match pid {
            Some(pid) => (self.with(pid, |w| w.baseline.as_deref().cloned())?, format!("{pid} ")),
            None => (self.state().host_baseline.clone(), String::new()),
        };
        baseline.with_context(|| format!("no baseline yet: run `nmt-trace query {whose}baseline`"))
    }

    pub fn read_totals(&self, pids: &[u32]) {
        for &pid in pids {
            if let Some(totals) = Totals::read(pid)
                && let Some(watched) = self.state().processes.get_mut(&pid)
            {
                watched.freshness.now = totals;
                let (since, now) = (Instant::now(), totals.anonymous);
                let extent = watched.extent.get_or_insert(Extent { since, lowest: now, rise: 0 });
                extent.lowest = extent.lowest.min(now);
                extent.rise = extent.rise.max(now - extent.lowest);
            }
        }
    }

    /// Reads the resident figures that are off by more than `tolerance` bytes, the worst first,
    /// until the time is up.
    pub fn read_resident(&self, tolerance: u64, time: Duration) {
        let start = Instant::now();
        let mut stale: Vec<_> = (self.state().processes.iter())
            .filter_map(|(&pid, watched)| {
                Some((Reverse(watched.freshness.urgency(tolerance)?), pid))
            })
            .collect();
        stale.sort_unstable();
        let depth = Depth { resident_max_age: Duration::ZERO, sites: false, history: false };
        for (_, pid) in stale.into_iter().take_while(|_| start.elapsed() < time) {
            // Either fails only for a process that has just ended.
            let _ = self.with(pid, |watched| watched.freshness.mark_read());
            let _ = self.tracer.snapshot(Some(&[pid]), depth);
        }
    }
}

pub fn host_memory() -> Option<HostMemory> {
    HostMemory::from_meminfo(&std::fs::read_to_string("/proc/meminfo").ok()?)
}
