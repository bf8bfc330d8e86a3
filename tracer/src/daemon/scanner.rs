//! Once a second: forgets the processes that ended, attaches to new ones, and reads resident figures.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::archive::{Archive, Entry};
use super::incident::{Incident, IncidentKind};
use super::selector::{Discovery, is_due_for_recheck, user_process_name};
use super::watch::Watch;
use super::{death, placement};
use crate::model::finding::FindingKind;
use crate::model::snapshot::Snapshot;
use crate::model::words::printable;

pub const PERIOD: Duration = Duration::from_secs(1);
/// With more processes than this, each round reads the totals of only some of them.
const TOTALS_A_ROUND: usize = 100;
/// A killed process's snapshot has the resident figures that were read last. So they are read
/// again, even without a request, when the process's total has moved by this many bytes.
const RESIDENT_TOLERANCE: u64 = 1 << 20;
/// The time that those reads may take: 0.3% of a core.
const READING_SECONDS_A_ROUND: f64 = 0.003;
/// The most unused time that later rounds may spend.
const READING_SECONDS_SAVED: f64 = 0.5;
const MAX_LOGGED_REFUSALS: usize = 100;

pub struct Scanner {
    watch: Arc<Watch>,
    discovery: Discovery,
    archive: Archive,
    /// A process that has grown by this much leaves a snapshot if it exits with a failure.
    min_growth: u64,
    round: u64,
    /// Negative after a long read, which later rounds pay off.
    reading_seconds: f64,
    refused_names: HashSet<String>,
}

impl Scanner {
    /// Attaches to the processes that run now. Those named by pid must all be traceable.
    pub fn start(
        watch: Arc<Watch>,
        mut discovery: Discovery,
        archive: Archive,
        required: &[u32],
        min_growth: u64,
    ) -> Result<Self> {
        let (required, others): (Vec<_>, Vec<_>) =
            discovery.scan().into_iter().partition(|pid| required.contains(pid));
        for pid in required {
            watch.add(pid, 0).with_context(|| format!("cannot watch process {pid}"))?;
        }
        let mut scanner = Self {
            watch,
            discovery,
            archive,
            min_growth,
            round: 0,
            reading_seconds: READING_SECONDS_SAVED,
            refused_names: HashSet::new(),
        };
        others.into_iter().for_each(|pid| scanner.attach(pid));
        // A process that was first read after a scrape would seem to have grown.
        scanner.watch.read_totals(&scanner.watch.pids());
        scanner.watch.read_resident(0, Duration::MAX);
        Ok(scanner)
    }

    pub fn round(&mut self) {
        self.round += 1;
        self.reap();
        for pid in self.discovery.scan() {
            self.attach(pid);
        }
        self.follow_cgroup_moves();
        self.refresh_resident();
        let leaking = self.watch.cgroups().round();
        self.archive
            .save(leaking.into_iter().filter_map(|pid| self.leak_in_cgroup_of(pid)).collect());
        self.watch.state().scanned_at = Some(Instant::now());
    }

    fn attach(&mut self, pid: u32) {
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

    /// Forgets the processes that ended, and saves a snapshot of each that was killed or failed.
    pub fn reap(&mut self) {
        let mut ended = match self.watch.tracer.reap() {
            Ok(ended) => ended,
            Err(error) => {
                return log::warn!("cannot read the last figures of ended processes: {error:#}");
            }
        };
        let mut entries = Vec::new();
        for process in std::mem::take(&mut ended.processes) {
            self.discovery.forget(process.pid);
            let watched = self.watch.state().processes.remove(&process.pid).unwrap_or_default();
            let was_oom_killed = process.exit.is_some_and(|exit| exit.oom_killed);
            let cgroups =
                Vec::from_iter(self.watch.cgroups().note_exit(process.pid, was_oom_killed));
            let snapshot = Snapshot { processes: vec![process], cgroups, ..ended.clone() };
            entries.extend(death::entry(snapshot, watched, self.min_growth));
        }
        for entry in &entries {
            match entry.incident.kind {
                IncidentKind::Oom => self.watch.state().events.oom_kills += 1,
                IncidentKind::Signal => self.watch.state().events.signal_kills += 1,
                _ => {}
            }
        }
        self.archive.save(entries);
    }

    /// The incident of a cgroup that grows outside its processes, of which `pid` is one.
    fn leak_in_cgroup_of(&self, pid: u32) -> Option<Entry> {
        let snapshot = self.watch.snapshot(Some(pid), false).ok()?;
        let leak = snapshot.cgroups.first()?.public_finding(FindingKind::Leak)?;
        let process = snapshot.processes.first()?;
        let text = format!("{} ({pid}): {}", process.comm, leak.text.trim_end_matches('.'));
        let incident = Incident {
            workload: self.watch.with(pid, |watched| watched.workload.clone()).ok()?,
            frame: leak.category,
            bytes_per_hour: leak.bytes_per_hour,
            ..Incident::new(snapshot.taken_at, IncidentKind::Leak, process, &text)
        };
        self.watch.cgroups().note_reported(pid);
        Some(Entry { snapshot, cause: "cgroup".into(), incident })
    }

    /// A service manager moves a process into its cgroup only after the fork.
    fn follow_cgroup_moves(&self) {
        let due: Vec<u32> = (self.watch.state().processes.iter())
            .filter(|(pid, watched)| is_due_for_recheck(**pid, watched.first_scan, self.round))
            .map(|(pid, _)| *pid)
            .collect();
        for pid in due {
            // An exiting process is shown in the root cgroup.
            let moved = placement::read(pid).filter(|new| new.cgroup.as_deref() != Some("/"));
            moved.into_iter().for_each(|moved| self.watch.place(pid, moved));
        }
    }

    fn refresh_resident(&mut self) {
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
