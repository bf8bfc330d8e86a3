//! The cgroups of the watched processes, and those that the selector names.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::model::cgroup::{Cgroup, Part};
use crate::process::cgroup::{Hierarchies, Location, Monitor};

/// Each cgroup is read at least so often in a window, which is enough for a verdict.
const READINGS: usize = 10;
/// So many cgroups are asked in each round whether their charge has moved by `DRIFT`.
const PROBES_A_ROUND: usize = 20;
const DRIFT: u64 = 1 << 20;
/// The time that reading those that moved may take in a round: a thousandth of a core.
const READING_TIME: Duration = Duration::from_millis(1);
/// Files and sockets are looked at again when the parts that they explain have moved this much.
const SURVEY_DRIFT: u64 = 4 << 20;
/// A request reads again the charges that are older than this.
const MAX_AGE: Duration = Duration::from_millis(500);
/// The least time between two reports of one cgroup's growth.
const COOLDOWN: Duration = Duration::from_secs(3600);

pub struct Cgroups {
    hierarchies: Hierarchies,
    window: Duration,
    min_growth: u64,
    /// By path.
    entries: BTreeMap<String, Entry>,
    /// The path of each watched process's cgroup.
    paths: BTreeMap<u32, String>,
    round: usize,
}

struct Entry {
    monitor: Monitor,
    /// The selector names it, so it stays when it has no process.
    is_named: bool,
    pids: BTreeSet<u32>,
    read_at: Instant,
    /// It had moved by `DRIFT` when it was last asked.
    is_moving: bool,
    /// The size of the parts outside its processes at the last survey.
    surveyed_bytes: u64,
    surveyed_in_round: usize,
    reported_at: Option<Instant>,
}

impl Entry {
    fn read(&mut self) {
        self.monitor.read();
        self.read_at = Instant::now();
    }

    fn bytes_outside_processes(&self) -> u64 {
        Part::OUTSIDE_PROCESSES
            .into_iter()
            .filter_map(|part| self.monitor.charge().part(part))
            .sum()
    }

    fn survey_drift(&self) -> u64 {
        self.bytes_outside_processes().abs_diff(self.surveyed_bytes)
    }

    fn report(&mut self, implied: bool) -> Cgroup {
        if self.read_at.elapsed() > MAX_AGE {
            self.read();
        }
        Cgroup { implied, ..self.monitor.report() }
    }
}

impl Cgroups {
    /// A part that rises steadily by `min_growth` in a `window` is reported.
    pub fn new(named: &[Location], window: Duration, min_growth: u64) -> Result<Self> {
        let (hierarchies, entries, paths) =
            (Hierarchies::read()?, BTreeMap::new(), BTreeMap::new());
        let mut cgroups = Self { hierarchies, window, min_growth, entries, paths, round: 0 };
        for location in named {
            cgroups.entry(location.clone()).is_named = true;
        }
        Ok(cgroups)
    }

    fn entry(&mut self, location: Location) -> &mut Entry {
        self.entries.entry(location.path.clone()).or_insert_with(|| {
            let mut monitor = Monitor::new(location, Some(self.window));
            monitor.read();
            Entry {
                monitor,
                is_named: false,
                pids: BTreeSet::new(),
                read_at: Instant::now(),
                is_moving: false,
                surveyed_bytes: 0,
                surveyed_in_round: 0,
                reported_at: None,
            }
        })
    }

    /// Call when a process is first watched, and when it may have moved.
    pub fn place(&mut self, pid: u32) {
        if let Some(location) = self.hierarchies.of_other_process(pid) {
            self.forget(pid);
            self.paths.insert(pid, location.path.clone());
            self.entry(location).pids.insert(pid);
        }
    }

    fn forget(&mut self, pid: u32) {
        if let Some(entry) = self.paths.remove(&pid).and_then(|path| self.entries.get_mut(&path)) {
            entry.pids.remove(&pid);
        }
    }

    /// Once a second. Returns one watched process of each cgroup that was found to leak.
    pub fn round(&mut self) -> Vec<u32> {
        self.round += 1;
        self.entries.retain(|_, entry| entry.is_named || !entry.pids.is_empty());
        self.read_those_that_move();
        self.survey_one();
        // The readings that show growth are spread over the rounds.
        let period = (self.window.as_secs() as usize / READINGS).max(1);
        let due = self.entries.values_mut().skip(self.round % period).step_by(period);
        let (window, least) = (self.window, self.min_growth);
        let grower = |entry: &mut Entry| {
            entry.read();
            let growth = entry.monitor.growth().filter(|it| it.duration() >= window * 3 / 4)?;
            let mut rises =
                Part::OUTSIDE_PROCESSES.iter().filter_map(|part| growth.parts.get(part));
            rises.find(|rise| rise.steady && rise.bytes >= least)?;
            let is_rested = entry.reported_at.is_none_or(|at| at.elapsed() > COOLDOWN);
            entry.pids.first().copied().filter(|_| is_rested)
        };
        due.filter_map(grower).collect()
    }

    /// The leak in this process's cgroup has become an incident, so it is left alone for a while.
    pub fn note_reported(&mut self, pid: u32) {
        self.of(pid).into_iter().for_each(|entry| entry.reported_at = Some(Instant::now()));
    }

    /// An OOM kill's snapshot has the last reading, so the cgroups nearest their limits come first.
    fn read_those_that_move(&mut self) {
        let turns = self.entries.len().div_ceil(PROBES_A_ROUND);
        let has_turn = |index: usize| index % turns == self.round % turns;
        let asked = self.entries.values_mut().enumerate();
        let mut asked =
            Vec::from_iter(asked.filter(|(index, it)| it.is_moving || has_turn(*index)));
        asked.sort_by_key(|(_, entry)| entry.monitor.charge().room.unwrap_or(u64::MAX));
        let began = Instant::now();
        for (_, entry) in asked {
            entry.is_moving = entry.monitor.drift().is_some_and(|drift| drift > DRIFT);
            if entry.is_moving {
                entry.read();
            }
            if began.elapsed() > READING_TIME {
                break;
            }
        }
    }

    /// A memfd or a socket goes with its process, so it must be seen before a kill.
    fn survey_one(&mut self) {
        if self.entries.values_mut().any(|entry| !entry.monitor.is_rested()) {
            return;
        }
        let is_due = |entry: &&mut Entry| {
            !entry.pids.is_empty()
                && entry.survey_drift() >= SURVEY_DRIFT.max(entry.surveyed_bytes / 10)
        };
        // In turns, or the one that grows fastest would keep all the others waiting.
        let urgency = |it: &&mut Entry| (Reverse(it.surveyed_in_round), it.survey_drift());
        if let Some(entry) = self.entries.values_mut().filter(is_due).max_by_key(urgency) {
            entry.surveyed_in_round = self.round;
            entry.surveyed_bytes = entry.bytes_outside_processes();
            entry.monitor.survey(entry.pids.iter().copied().collect(), Duration::ZERO);
        }
    }

    /// The cgroup of one process, or all.
    pub fn report(&mut self, pid: Option<u32>) -> Vec<Cgroup> {
        match pid {
            Some(pid) => Vec::from_iter(self.of(pid).map(|entry| entry.report(true))),
            None => self.entries.values_mut().map(|entry| entry.report(!entry.is_named)).collect(),
        }
    }

    /// Forgets a process that has just ended. After an OOM kill, returns its cgroup as it was then.
    pub fn note_exit(&mut self, pid: u32, was_oom_killed: bool) -> Option<Cgroup> {
        let report = self.of(pid).filter(|_| was_oom_killed).map(|it| it.monitor.report_oom_kill());
        self.forget(pid);
        report
    }

    fn of(&mut self, pid: u32) -> Option<&mut Entry> {
        self.entries.get_mut(self.paths.get(&pid)?)
    }
}
