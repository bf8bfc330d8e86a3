//! The one thread that owns the state of all traced processes. It never waits for any of them.

mod mailbox;
mod processes;

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tracer_common::ledger::cohort_key;

use super::counters::{self, Counters};
use super::draft::Draft;
use super::settings::Depth;
use super::shared::Shared;
use super::state::PendingReadings;
pub use mailbox::Mailbox;
use processes::{Id, Processes, new_step};

/// How often budgets are checked and lost wake-ups made good.
const POLL_EVERY: Duration = Duration::from_millis(100);
const POINTS_EVERY: Duration = Duration::from_secs(1);
/// Where there may be thousands of processes, most get a timeline point only this often.
const SECONDS_BETWEEN_SPARSE_POINTS: u64 = 15;
/// How long a snapshot that reads no resident figures, such as a scrape, waits for anything.
const QUICK_SNAPSHOT: Duration = Duration::from_millis(500);

pub struct Engine {
    pub processes: Processes,
    /// The last figures of the processes that have ended.
    pub ended: Vec<Draft>,
    snapshots: Vec<PendingSnapshot>,
    last_tick: u64,
    last_point: Instant,
    points: u64,
    missed_runs: u64,
    pub is_stopping: bool,
}

struct PendingSnapshot {
    pids: Option<Vec<u32>>,
    depth: Depth,
    tickets: Vec<(Id, PendingReadings)>,
    deadline: Option<Instant>,
    reply: mpsc::Sender<Result<Vec<Draft>>>,
}

impl AsMut<Processes> for Engine {
    fn as_mut(&mut self) -> &mut Processes {
        &mut self.processes
    }
}

impl Engine {
    pub fn spawn(shared: Arc<Shared>) -> Result<(Mailbox<Self>, JoinHandle<()>)> {
        let (mailbox, commands) = Mailbox::new(shared.kernel.inbox.clone());
        let engine = Self {
            processes: Processes::new(shared, mailbox.clone()),
            ended: Vec::new(),
            snapshots: Vec::new(),
            last_tick: 0,
            last_point: Instant::now(),
            points: 0,
            missed_runs: 0,
            is_stopping: false,
        };
        let thread = std::thread::Builder::new().name("nmt-engine".into());
        Ok((mailbox, thread.spawn(move || engine.run(commands))?))
    }

    /// Of some processes or of all, with those that have ended and were not reaped.
    pub fn snapshot(
        &mut self,
        pids: Option<Vec<u32>>,
        depth: Depth,
        reply: mpsc::Sender<Result<Vec<Draft>>>,
    ) {
        self.count_missed_runs();
        let max_age = depth.resident_max_age;
        let tickets = self.ids(pids.as_deref()).into_iter().filter_map(|id| {
            Some((id, self.processes.step(id, |traced, step| traced.refresh(step, max_age))?))
        });
        let tickets = tickets.collect();
        let deadline = (max_age == Duration::MAX).then(|| Instant::now() + QUICK_SNAPSHOT);
        self.snapshots.push(PendingSnapshot { pids, depth, tickets, deadline, reply });
    }

    fn run(mut self, commands: mpsc::Receiver<mailbox::Command<Self>>) {
        let (shared, mut last_poll) = (self.processes.shared.clone(), Instant::now());
        while !self.is_stopping {
            let to_poll = POLL_EVERY.saturating_sub(last_poll.elapsed());
            shared.kernel.inbox.wait(to_poll.min(self.processes.time_to_next_timer()));
            // Taken first, so that each comes after all the events that happened before it.
            let due = Vec::from_iter(commands.try_iter());
            if last_poll.elapsed() < POLL_EVERY {
                self.processes.take_events();
            } else {
                last_poll = Instant::now();
                self.poll();
            }
            due.into_iter().for_each(|command| command(&mut self));
            self.processes.run_timers();
            self.close_finished();
            self.answer_snapshots();
        }
        self.ids(None).into_iter().for_each(|id| self.processes.remove(id, ()));
    }

    fn poll(&mut self) {
        let entries = self.processes.entries.iter_mut();
        let books = Vec::from_iter(entries.filter_map(|(&id, entry)| {
            entry.kernel.drop_superseded();
            let book = entry.kernel.book();
            entry.traced.needs_poll(&book).then_some((id, book))
        }));
        self.processes.take_events();
        for (id, earlier) in books {
            self.processes.step(id, |traced, step| traced.on_poll(step, &earlier));
        }
        self.processes.shared.pool.supervise();
        if let Err(error) = self.pass_time() {
            log::warn!("{error:#}");
        }
    }

    /// Extends ages and floors when a tick has passed, and the timelines when a point is due.
    fn pass_time(&mut self) -> Result<()> {
        let shared = self.processes.shared.clone();
        let tick = shared.kernel.tick();
        let has_ticked = std::mem::replace(&mut self.last_tick, tick) != tick;
        let is_point_due = self.last_point.elapsed() >= POINTS_EVERY;
        if !has_ticked && !is_point_due {
            return Ok(());
        }
        let (all, none) = (self.counters(&self.ids(None), has_ticked, false)?, Counters::default());
        for entry in self.processes.entries.values_mut().filter(|_| has_ticked) {
            let ledger = entry.kernel.ledger();
            entry.traced.on_tick(tick, all.get(&ledger).unwrap_or(&none), |tick, owner| {
                let counted = shared.kernel.cohorts.take(cohort_key(ledger, tick, owner))?;
                Some(counters::cohort(tick, &counted))
            });
        }
        let entries = self.processes.entries.iter();
        let untidy = entries.filter(|(_, it)| has_ticked && it.traced.has_duplicate_sites());
        for (id, ledger) in Vec::from_iter(untidy.map(|(&id, it)| (id, it.kernel.ledger()))) {
            let counters = all.get(&ledger).unwrap_or(&none);
            self.processes.step(id, |traced, step| traced.remove_duplicate_sites(step, counters));
        }
        if !is_point_due {
            return Ok(());
        }
        (self.last_point, self.points) = (Instant::now(), self.points + 1);
        let is_for_all = self.points.is_multiple_of(SECONDS_BETWEEN_SPARSE_POINTS);
        let entries = self.processes.entries.iter();
        let due = entries.filter(|(_, it)| is_for_all || it.traced.is_watched_closely());
        for (id, ledger) in Vec::from_iter(due.map(|(&id, it)| (id, it.kernel.ledger()))) {
            let counters = all.get(&ledger).unwrap_or(&none);
            self.processes.step(id, |traced, step| traced.record_point(step, counters));
        }
        self.count_missed_runs();
        let unused = shared.modules.take_unused();
        if !unused.is_empty() {
            shared.pool.submit(Default::default(), || drop(unused), drop);
        }
        Ok(())
    }

    fn count_missed_runs(&mut self) {
        let missed_runs = self.processes.shared.kernel.missed_runs();
        let missed =
            missed_runs.saturating_sub(std::mem::replace(&mut self.missed_runs, missed_runs));
        for id in if missed == 0 { Vec::new() } else { self.ids(None) } {
            self.processes.step(id, |traced, _| traced.on_runs_skipped(missed));
        }
    }

    fn close_finished(&mut self) {
        if self.processes.finished.is_empty() {
            return;
        }
        self.count_missed_runs();
        let finished = std::mem::take(&mut self.processes.finished);
        match self.drafts(&finished, Depth::FULL) {
            Ok(drafts) => self.ended.extend(drafts),
            Err(error) => log::warn!("the last figures of a process are lost: {error:#}"),
        }
        finished.into_iter().for_each(|id| self.processes.remove(id, ()));
    }

    fn answer_snapshots(&mut self) {
        for mut pending in std::mem::take(&mut self.snapshots) {
            let entries = &self.processes.entries;
            while let Some(&(id, ticket)) = pending.tickets.last()
                && entries.get(&id).is_none_or(|it| it.traced.is_fresh(ticket))
            {
                pending.tickets.pop();
            }
            if pending.tickets.is_empty() || pending.deadline.is_some_and(|it| it < Instant::now())
            {
                // Whoever asked may have given up.
                let _ = pending.reply.send(self.draw_up(pending.pids.as_deref(), pending.depth));
            } else {
                self.snapshots.push(pending);
            }
        }
    }

    fn draw_up(&mut self, pids: Option<&[u32]>, depth: Depth) -> Result<Vec<Draft>> {
        let is_wanted = |it: &&Draft| pids.is_none_or(|pids| pids.contains(&it.process.pid));
        let mut drafts = Vec::from_iter(self.ended.iter().filter(is_wanted).cloned());
        drafts.extend(self.drafts(&self.ids(pids), depth)?);
        for pid in pids.unwrap_or_default() {
            ensure!(drafts.iter().any(|it| it.process.pid == *pid), "process {pid} is not traced");
        }
        drafts.sort_by_key(|it| it.process.started_at);
        Ok(drafts)
    }

    fn drafts(&mut self, ids: &[Id], depth: Depth) -> Result<Vec<Draft>> {
        let (all, none) = (self.counters(ids, depth.sites, depth.history)?, Counters::default());
        let Processes { entries, shared, .. } = &mut self.processes;
        let draft = |id| {
            let entry = entries.get_mut(id).filter(|it| it.traced.has_figures())?;
            let counters = all.get(&entry.kernel.ledger()).unwrap_or(&none);
            Some(entry.traced.draft(&new_step(shared, || entry.kernel.book()), counters, depth))
        };
        Ok(ids.iter().filter_map(draft).collect())
    }

    fn counters(&self, ids: &[Id], sites: bool, cohorts: bool) -> Result<HashMap<u64, Counters>> {
        let entries = ids.iter().filter_map(|id| self.processes.entries.get(id));
        let sites = sites || entries.clone().any(|it| it.traced.has_frame_rules());
        let counted =
            entries.filter_map(|it| Some((it.kernel.ledger(), it.traced.counters_with_sites()?)));
        let (ledgers, have_sites): (Vec<u64>, Vec<bool>) = counted.unzip();
        let sites = sites && have_sites.contains(&true);
        counters::read(&self.processes.shared.kernel, ledgers.into_iter(), sites, cohorts)
    }

    fn ids(&self, pids: Option<&[u32]>) -> Vec<Id> {
        match pids {
            Some(pids) => pids.iter().filter_map(|&pid| self.processes.id_of(pid)).collect(),
            None => self.processes.entries.keys().copied().collect(),
        }
    }
}
