//! The daemon's round, once a second: bury the dead, find the new, keep resident figures fresh.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;

use super::archive::Archive;
use super::placement;
use super::selector::{Discovery, user_process_name, worth_a_look};
use super::watch::Watch;
use crate::model::snapshot::{Exit, Snapshot};
use crate::model::words::printable;

pub const PERIOD: Duration = Duration::from_secs(1);
/// With more processes than this, they take turns.
const TOTALS_A_ROUND: usize = 100;
/// Between requests, resident figures are kept only as fresh as the books of a killed process
/// need them: within this many bytes, for 0.3% of a core.
const RESIDENT_TOLERANCE: u64 = 1 << 20;
const READING_SECONDS_A_ROUND: f64 = 0.003;
const READING_SECONDS_SAVED: f64 = 0.5;
const MAX_LOGGED_REFUSALS: usize = 100;

pub struct Patrol {
    watch: Arc<Watch>,
    discovery: Discovery,
    archive: Archive,
    round: u64,
    /// Negative after a long read, which later rounds pay off.
    reading_seconds: f64,
    refused_names: HashSet<String>,
}

impl Patrol {
    /// Attaches to the processes that run now. Those named by pid must all be traceable.
    pub fn start(
        watch: Arc<Watch>,
        mut discovery: Discovery,
        archive: Archive,
        required: &[u32],
    ) -> Result<Self> {
        let (required, others): (Vec<_>, Vec<_>) =
            discovery.scan().into_iter().partition(|pid| required.contains(pid));
        for pid in required {
            watch.add(pid, 0).with_context(|| format!("cannot watch process {pid}"))?;
        }
        let mut patrol = Self {
            watch,
            discovery,
            archive,
            round: 0,
            reading_seconds: READING_SECONDS_SAVED,
            refused_names: HashSet::new(),
        };
        others.into_iter().for_each(|pid| patrol.admit(pid));
        // A process that was first read after a scrape would seem to have grown.
        patrol.watch.read_totals(&patrol.watch.pids());
        patrol.watch.read_resident(0, Duration::MAX);
        Ok(patrol)
    }

    pub fn round(&mut self) {
        self.round += 1;
        self.bury();
        for pid in self.discovery.scan() {
            self.admit(pid);
        }
        self.follow_moves();
        self.keep_fresh();
        self.watch.state().patrolled_at = Some(Instant::now());
    }

    fn admit(&mut self, pid: u32) {
        // One that left the cgroup and came back is still watched.
        if self.watch.with(pid, |_| ()).is_ok() {
            return;
        }
        // A process that ended meanwhile is no failure.
        if let Err(error) = self.watch.add(pid, self.round)
            && let Some(name) = user_process_name(pid)
        {
            self.watch.state().events.attach_failures += 1;
            if self.refused_names.len() < MAX_LOGGED_REFUSALS
                && self.refused_names.insert(name.clone())
            {
                log::warn!("{}", printable(&format!("cannot watch {name} ({pid}): {error:#}")));
            }
        }
    }

    /// Forgets the processes that ended, and keeps the books of the killed.
    pub fn bury(&mut self) {
        let mut ended = match self.watch.tracer.reap() {
            Ok(ended) => ended,
            Err(error) => {
                return log::warn!("cannot close the books of ended processes: {error:#}");
            }
        };
        let mut killed = Vec::new();
        for mut process in std::mem::take(&mut ended.processes) {
            self.discovery.forget(process.pid);
            let mut state = self.watch.state();
            process.placement = state.processes.remove(&process.pid).and_then(|w| w.placement);
            let Some(exit) = process.exit else { continue };
            let Some(cause) = cause(exit) else { continue };
            match exit.oom_killed {
                true => state.events.oom_kills += 1,
                false => state.events.signal_kills += 1,
            }
            let killer = if exit.oom_killed { "the OOM killer" } else { &cause };
            let news = format!("{} ({}) was killed by {killer}", process.comm, process.pid);
            killed.push((Snapshot { processes: vec![process], ..ended.clone() }, cause, news));
        }
        self.archive.save(killed);
    }

    /// A service manager moves a process into its cgroup only after the fork.
    fn follow_moves(&self) {
        let due: Vec<u32> = (self.watch.state().processes.iter())
            .filter(|(pid, watched)| worth_a_look(**pid, watched.first_scan, self.round))
            .map(|(pid, _)| *pid)
            .collect();
        for pid in due {
            // An exiting process is shown in the root cgroup.
            let moved = placement::read(pid).filter(|new| new.cgroup.as_deref() != Some("/"));
            if let (Some(moved), Some(watched)) =
                (moved, self.watch.state().processes.get_mut(&pid))
            {
                watched.placement = Some(moved);
            }
        }
    }

    fn keep_fresh(&mut self) {
        let mut pids = self.watch.pids();
        let turns = pids.len().div_ceil(TOTALS_A_ROUND) as u64;
        pids.retain(|&pid| (u64::from(pid) + self.round).is_multiple_of(turns));
        self.watch.read_totals(&pids);

        self.reading_seconds =
            (self.reading_seconds + READING_SECONDS_A_ROUND).min(READING_SECONDS_SAVED);
        if let Ok(allowed) = Duration::try_from_secs_f64(self.reading_seconds) {
            let start = Instant::now();
            self.watch.read_resident(RESIDENT_TOLERANCE, allowed);
            self.reading_seconds -= start.elapsed().as_secs_f64();
        }
    }
}

/// None for a process that exited by itself.
fn cause(exit: Exit) -> Option<String> {
    if exit.oom_killed {
        return Some("oom".into());
    }
    let number = exit.signal?;
    Some(Signal::try_from(number).map_or(format!("SIG{number}"), |signal| signal.to_string()))
}
