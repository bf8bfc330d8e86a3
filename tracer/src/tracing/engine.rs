//! All traced processes: their coming and going, and the passing of time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tracer_common::book::{ENDED, OOM_KILLED};
use tracer_common::event::Kind;

use super::counters::{self, Counters};
use super::program::Origin;
use super::report::{self, Draft};
use super::settings::{Config, Depth, Plan};
use super::traced::Traced;
use super::workshop::Workshop;
use crate::bpf::Message;
use crate::model::snapshot::Exit;

const POLL_EVERY: Duration = Duration::from_secs(1);
/// Between timeline points, where there may be thousands of processes.
const SPARSE_POINTS_EVERY: Duration = Duration::from_secs(15);
/// Reading resident figures unasked takes at most one part in this many of the time.
const POLL_SHARE: u32 = 100;

pub struct Engine {
    pub live: BTreeMap<u32, Traced>,
    pub ended: Vec<Draft>,
    pub workshop: Workshop,
    last_tick: u64,
    last_point: Instant,
    missed_runs: u64,
}

impl Engine {
    pub fn new(config: Config) -> Result<Self> {
        let (workshop, last_point) = (Workshop::new(config)?, Instant::now());
        Ok(Self {
            live: BTreeMap::new(),
            ended: Vec::new(),
            workshop,
            last_tick: 0,
            last_point,
            missed_runs: 0,
        })
    }

    pub fn attach(&mut self, pid: u32, plan: Plan) -> Result<()> {
        self.catch_up();
        self.adopt(pid, plan, Origin::Attach, false)?;
        if plan.follow_forks {
            for child in self.live[&pid].target.children() {
                // The tracer may be a child itself, and a child may be gone by now.
                if let Err(error) = self.attach(child, plan) {
                    log::debug!("{error:#}");
                }
            }
        }
        Ok(())
    }

    pub fn adopt(&mut self, pid: u32, plan: Plan, origin: Origin, held: bool) -> Result<()> {
        if !self.live.contains_key(&pid) {
            let mut traced = Traced::open(&self.workshop, pid, plan, origin, held)?;
            traced.begin(&mut self.workshop)?;
            self.live.insert(pid, traced);
        }
        Ok(())
    }

    pub fn on_fork(&mut self, parent: u32, child: u32, shares_memory: bool) {
        let known = self.live.contains_key(&child);
        let Some(parent) = self.live.get_mut(&parent).filter(|_| !known) else { return };
        if !parent.plan.follow_forks {
            return parent.seen.children.extend((!shares_memory).then_some(child));
        }
        let adopted = Traced::open(&self.workshop, child, parent.plan, Origin::Fork, parent.held)
            .and_then(|mut traced| {
                traced.borrows_memory =
                    shares_memory && (parent.held || parent.target.shares_memory_with(child));
                traced.program.inherit(&parent.program);
                traced.begin(&mut self.workshop).map(|()| traced)
            });
        match adopted {
            Ok(mut traced) => {
                traced.program.lose("start_of_child", (!parent.held).into());
                self.live.insert(child, traced);
            }
            Err(error) => {
                log::debug!("child {child}: {error:#}");
                parent.program.lose("children_not_traced", 1);
            }
        }
    }

    pub fn set_plan(&mut self, pid: u32, plan: Plan) -> Result<()> {
        self.catch_up();
        let traced =
            self.live.get_mut(&pid).with_context(|| format!("process {pid} is not traced"))?;
        traced.set_plan(&mut self.workshop, plan)
    }

    /// Applies every event so far.
    pub fn catch_up(&mut self) {
        let mut touched = BTreeSet::new();
        for Message { event, tail } in self.workshop.kernel.inbox.take() {
            let (Some(kind), Some(traced)) = (event.kind(), self.live.get(&event.pid)) else {
                continue;
            };
            touched.insert(event.pid);
            match kind {
                Kind::Fork => self.on_fork(event.pid, event.argument as u32, event.flags != 0),
                Kind::Exit if event.argument != 0 && traced.book.read().end != 0 => {
                    self.close(event.pid)
                }
                _ => {
                    self.with(event.pid, |it, workshop| it.on_event(workshop, kind, &event, &tail))
                }
            }
        }
        touched.into_iter().for_each(|pid| self.with(pid, Traced::publish));
    }

    /// The work of one beat. News that is in a book is acted on even if its event was lost.
    pub fn beat(&mut self) {
        let news = self.live.iter().filter(|(_, traced)| traced.needs_beat());
        let books: Vec<_> = news.map(|(&pid, traced)| (pid, traced.book.read())).collect();
        self.catch_up();
        for (pid, book) in books {
            match book.end {
                0 => self.with(pid, |traced, workshop| traced.on_beat(workshop, &book)),
                _ => self.close(pid),
            }
        }
        if let Err(error) = self.pass_time() {
            log::warn!("{error:#}");
        }
    }

    pub fn drafts(&mut self, pids: Option<&[u32]>, depth: Depth) -> Result<Vec<Draft>> {
        self.catch_up();
        self.count_missed_runs();
        let wanted = |pid: &u32| pids.is_none_or(|pids| pids.contains(pid));
        for pid in self.live.keys().copied().filter(wanted).collect::<Vec<_>>() {
            self.refresh(pid, depth.resident_max_age);
        }
        let live = || self.live.iter().filter(|(pid, _)| wanted(pid)).map(|(_, traced)| traced);
        let mut drafts: Vec<Draft> =
            self.ended.iter().filter(|it| wanted(&it.process.pid)).cloned().collect();
        drafts.extend(self.draft(&live().collect::<Vec<_>>(), depth)?);
        for pid in pids.unwrap_or_default() {
            ensure!(drafts.iter().any(|it| it.process.pid == *pid), "process {pid} is not traced");
        }
        drafts.sort_by_key(|it| it.process.started_at);
        Ok(drafts)
    }

    /// Reads the process's vitals, and its resident figures if they are older than `max_age`.
    pub fn refresh(&mut self, pid: u32, max_age: Duration) {
        const TRIES: usize = 3;
        self.with(pid, |traced, workshop| {
            if traced.probes.hang_on_a_worker() {
                traced.follow_threads(workshop)?;
            }
            traced.read_jvm(workshop, max_age)
        });
        let Some(traced) = self.live.get_mut(&pid) else { return };
        match traced.target.vitals() {
            Some(vitals) => traced.vitals = vitals,
            // Its exit may have come just before its book was opened, and made no event.
            None if traced.target.has_ended() => {
                self.catch_up();
                return self.close(pid);
            }
            None => return,
        }
        let resident = traced.program.memory.resident.as_ref();
        if max_age == Duration::MAX || resident.is_some_and(|it| it.read.elapsed() < max_age) {
            return;
        }
        let began = Instant::now();
        for _ in 0..TRIES {
            let Some(before) = self.live.get(&pid).map(|traced| traced.book.read()) else { return };
            self.catch_up();
            let Some(traced) = self.live.get_mut(&pid) else { return };
            // It fails if the process is ending, whose last figures then stand.
            if traced.refresh(&before).unwrap_or(true)
                || began.elapsed() > Duration::from_millis(20)
            {
                return;
            }
        }
    }

    /// A step that fails on a process that still runs leaves its malloc books unsafe to go on with.
    fn with(&mut self, pid: u32, step: impl FnOnce(&mut Traced, &mut Workshop) -> Result<()>) {
        let Some(traced) = self.live.get_mut(&pid) else { return };
        if let Err(error) = step(traced, &mut self.workshop)
            && traced.target.view().is_some()
        {
            traced.program.lose("tracer_error", 1);
            traced.freeze(&self.workshop, format!("The level dropped to maps: {error:#}."));
        }
    }

    /// Draws up the final books of a process that has ended.
    fn close(&mut self, pid: u32) {
        self.count_missed_runs();
        self.with(pid, |traced, workshop| traced.read_jvm(workshop, Duration::ZERO));
        let Some(traced) = self.live.remove(&pid) else { return };
        let end = traced.book.read().end;
        let status = (end & ENDED != 0).then_some(end as i32);
        let exit = Exit {
            at: Timestamp::now(),
            code: status.filter(|&it| libc::WIFEXITED(it)).map(|it| libc::WEXITSTATUS(it)),
            signal: status.filter(|&it| libc::WIFSIGNALED(it)).map(|it| libc::WTERMSIG(it)),
            oom_killed: end & OOM_KILLED != 0,
        };
        match self.draft(&[&traced], Depth::FULL) {
            Ok(drafts) => self.ended.extend(drafts.into_iter().map(|mut draft| {
                (draft.process.exited, draft.process.exit) = (true, Some(exit));
                draft
            })),
            Err(error) => log::warn!("the last books of process {pid} are lost: {error:#}"),
        }
    }

    fn draft(&self, processes: &[&Traced], depth: Depth) -> Result<Vec<Draft>> {
        let (all, none) =
            (self.counters(processes, depth.sites, depth.history)?, Counters::default());
        let draft = |it: &&Traced| {
            Draft::new(it, &self.workshop, all.get(&it.ledger.number()).unwrap_or(&none), depth)
        };
        Ok(processes.iter().map(draft).collect())
    }

    fn counters(
        &self,
        processes: &[&Traced],
        sites: bool,
        cohorts: bool,
    ) -> Result<HashMap<u64, Counters>> {
        let ledgers =
            processes.iter().filter(|it| it.program.heap.is_some()).map(|it| it.ledger.number());
        let sites = sites && processes.iter().any(|it| it.has_heap_sites());
        counters::read(&self.workshop.kernel, ledgers, sites, cohorts)
    }

    /// Extends ages and floors when a tick has passed, and the timeline when a point is due.
    fn pass_time(&mut self) -> Result<()> {
        let (now, polls) = (self.workshop.kernel.tick(), self.workshop.config.poll_resident);
        let ticked = std::mem::replace(&mut self.last_tick, now) != now;
        let point =
            self.last_point.elapsed() >= if polls { POLL_EVERY } else { SPARSE_POINTS_EVERY };
        if !ticked && !point {
            return Ok(());
        }
        if point {
            self.last_point = Instant::now();
            self.poll(polls);
        }
        let (all, none) = (
            self.counters(&Vec::from_iter(self.live.values()), ticked, false)?,
            Counters::default(),
        );
        for traced in self.live.values_mut() {
            let (ledger, program) = (traced.ledger.number(), &mut traced.program);
            let counters = all.get(&ledger).unwrap_or(&none);
            if let Some(heap) =
                program.heap.as_mut().filter(|heap| ticked && heap.frozen_at.is_none())
            {
                heap.advance(&self.workshop.kernel, ledger, counters, now);
            }
            if ticked && !program.stacks.is_empty() {
                program.mapping_floors.advance(&mut program.memory.space.regions, now);
            }
            if point {
                let (categories, _) = report::books(traced, &self.workshop, counters, false);
                let values = categories.iter().map(|it| (it.name.as_str(), it.usage.committed));
                traced.program.timeline.record(Timestamp::now(), values);
            }
        }
        Ok(())
    }

    fn poll(&mut self, resident: bool) {
        // A run that was skipped may have been that of an exit.
        let missed = self.count_missed_runs();
        for pid in Vec::from_iter(self.live.keys().copied()) {
            let Some(traced) = self.live.get(&pid) else { continue };
            let took = traced.program.memory.resident.as_ref().map_or(Duration::ZERO, |it| it.took);
            if resident || missed {
                self.refresh(pid, if resident { took * POLL_SHARE } else { Duration::MAX });
            }
        }
    }

    /// The kernel does not say for which process it skipped a run, so each one has the loss.
    fn count_missed_runs(&mut self) -> bool {
        let missed_runs = self.workshop.kernel.missed_runs();
        let missed =
            missed_runs.saturating_sub(std::mem::replace(&mut self.missed_runs, missed_runs));
        if missed != 0 {
            self.live
                .values_mut()
                .for_each(|it| it.lose_events("probe_runs_skipped_on_host", missed));
        }
        missed != 0
    }
}
