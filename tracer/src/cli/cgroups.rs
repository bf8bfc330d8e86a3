//! The cgroups of a trace: the one that was asked for, or else those of the traced processes.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::model::snapshot::Snapshot;
use crate::process;
use crate::process::cgroup::{Hierarchies, Location, Monitor};
use crate::tracing::{Depth, Plan, Tracer};

const PERIOD: Duration = Duration::from_millis(250);
/// How long a report waits for a look at files and sockets.
const SURVEY_PATIENCE: Duration = Duration::from_secs(3);

pub struct Cgroups {
    monitors: Vec<Monitor>,
    /// The one monitor is of `--cgroup`, whose processes are all traced.
    is_target: bool,
    /// The processes that were attached, or refused, and are still in that cgroup.
    known: BTreeSet<u32>,
    plan: Plan,
    refusals: Vec<String>,
    next_reading: Instant,
}

impl Cgroups {
    /// Fails if `target` is not a cgroup.
    pub fn new(target: Option<&Path>, pids: &[u32]) -> Result<Self> {
        let mut locations: Vec<Location> = match target {
            Some(path) => vec![Hierarchies::read()?.find(path)?],
            None => Hierarchies::read().map_or(Vec::new(), |hierarchies| {
                pids.iter().filter_map(|&pid| hierarchies.of_other_process(pid)).collect()
            }),
        };
        locations.sort_by(|a, b| a.path.cmp(&b.path));
        locations.dedup();
        Ok(Self {
            monitors: locations.into_iter().map(|location| Monitor::new(location, None)).collect(),
            is_target: target.is_some(),
            known: BTreeSet::new(),
            plan: Plan::default(),
            refusals: Vec::new(),
            next_reading: Instant::now(),
        })
    }

    /// Takes the first readings, and attaches to the processes of `--cgroup`.
    pub fn begin(&mut self, tracer: &Tracer, plan: Plan) {
        self.plan = plan;
        self.attach_new(tracer);
        self.read_thoroughly(tracer);
    }

    /// The same again, if it is time to.
    pub fn poll(&mut self, tracer: &Tracer) {
        if self.monitors.is_empty() || Instant::now() < self.next_reading {
            return;
        }
        self.attach_new(tracer);
        for monitor in &mut self.monitors {
            monitor.read();
            monitor.survey_if_rested(|location| surveyed(location, tracer));
        }
        self.next_reading = Instant::now() + PERIOD;
    }

    /// The cgroup that was asked for is still there, and may get new processes.
    pub fn outlives_its_processes(&self) -> bool {
        self.is_target && !self.monitors[0].has_vanished()
    }

    /// A full snapshot of the processes, with the cgroups.
    pub fn snapshot(&mut self, tracer: &Tracer) -> Result<Snapshot> {
        self.read_thoroughly(tracer);
        let mut snapshot = tracer.snapshot(None, Depth::FULL)?;
        for monitor in &self.monitors {
            let mut cgroup = monitor.report();
            cgroup.implied = !self.is_target;
            cgroup.notices.extend(self.refusals.first().map(|first| {
                format!(
                    "Processes that could not be traced: {}. First, {first}.",
                    self.refusals.len()
                )
            }));
            if self.known.contains(&std::process::id()) {
                cgroup.notices.push("nmt-trace runs in this cgroup, and is charged to it.".into());
            }
            snapshot.cgroups.push(cgroup);
        }
        Ok(snapshot)
    }

    fn read_thoroughly(&mut self, tracer: &Tracer) {
        for monitor in &mut self.monitors {
            // The first reading says what is worth a survey; the second takes in its figures.
            monitor.read();
            monitor.survey(surveyed(&monitor.location, tracer), SURVEY_PATIENCE);
            monitor.read();
        }
    }

    fn attach_new(&mut self, tracer: &Tracer) {
        let Some(monitor) = self.monitors.first().filter(|_| self.is_target) else { return };
        let members = monitor.location.processes();
        for &pid in members.difference(&self.known).filter(|&&pid| pid != std::process::id()) {
            let is_traced = || tracer.plan(pid).is_some();
            // One that has ended meanwhile, or was followed from its parent, is no failure.
            if !is_traced()
                && let Err(error) = tracer.attach(pid, self.plan)
                && !is_traced()
                && (process::View { thread: pid }).is_alive()
            {
                self.refusals.push(format!("{error:#}"));
            }
        }
        self.known = members;
    }
}

/// Only traced processes have their descriptors looked at.
fn surveyed(location: &Location, tracer: &Tracer) -> Vec<u32> {
    let members = location.processes();
    tracer.live_pids().into_iter().filter(|pid| members.contains(pid)).collect()
}
