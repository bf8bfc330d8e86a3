//! All traced processes: their coming and going, and running each step of their state.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use tracer_common::book::Book;
use tracer_common::event::Kind;
use tracer_common::ledger::{Site, key};

use super::mailbox::Mailbox;
use crate::bpf::{Message, now_nanos};
use crate::tracing::effects::KernelSide;
use crate::tracing::jobs::Outcome;
use crate::tracing::settings::Plan;
use crate::tracing::shared::Shared;
use crate::tracing::state::{Now, Origin, SiteTable, Step, TraceStart, Traced};
use crate::tracing::workers::{self, Subject};

/// Budgets are checked between steps, so a backlog of events cannot keep a burst going.
const EVENTS_A_STEP: usize = 2048;

/// Unlike a pid, it is never used again.
pub type Id = u64;

/// Gets its answer once the process has settled: whether its plan could be carried out.
pub type Reply = mpsc::Sender<Result<()>>;

/// What a worker sends back: for which process and which of its programs, and the outcome.
pub type Delivery = (Id, u64, Outcome);

pub struct Processes {
    pub shared: Arc<Shared>,
    pub entries: BTreeMap<Id, Entry>,
    by_pid: BTreeMap<u32, Id>,
    last_id: Id,
    /// Those that have ended, and whose last figures can be drawn up.
    pub finished: Vec<Id>,
    /// When each process that has a budget must next be advanced.
    timers: BTreeMap<Id, u64>,
    deliver: Arc<dyn Fn(Delivery) + Send + Sync>,
}

pub struct Entry {
    pub traced: Traced,
    pub kernel: KernelSide,
    /// Until it has first settled: what a failure to start means.
    starting: Option<Starting>,
    waiting: Vec<Reply>,
}

#[derive(Clone, Copy)]
enum Starting {
    /// Someone asked for it, and gets an error in its place.
    ByRequest,
    /// It stays if it has any figures, and is a loss of this parent's if not.
    AsChildOf(Id),
}

impl Processes {
    pub fn new<T: AsMut<Self> + 'static>(shared: Arc<Shared>, mailbox: Mailbox<T>) -> Self {
        let deliver = Arc::new(move |delivery| {
            mailbox.send(|owner: &mut T| owner.as_mut().on_outcome(delivery));
        });
        let (entries, by_pid, last_id, finished, timers) = Default::default();
        Self { shared, entries, by_pid, last_id, finished, timers, deliver }
    }

    pub fn id_of(&self, pid: u32) -> Option<Id> {
        self.by_pid.get(&pid).copied()
    }

    pub fn pids(&self) -> Vec<u32> {
        self.by_pid.keys().copied().collect()
    }

    pub fn plan(&self, pid: u32) -> Option<Plan> {
        Some(self.entries[&self.id_of(pid)?].traced.plan())
    }

    /// Starts to trace a process, unless that is done already.
    pub fn attach(&mut self, pid: u32, plan: Plan, origin: Origin, reply: Reply) {
        let start = TraceStart::new(plan, origin, origin == Origin::Exec);
        match self.add(pid, start, Starting::ByRequest) {
            Ok(_) => self.reply_when_settled(pid, reply),
            Err(error) => drop(reply.send(Err(error))),
        }
    }

    /// The reply is dropped if the process is not traced.
    pub fn reply_when_settled(&mut self, pid: u32, reply: Reply) {
        let Some(id) = self.id_of(pid) else { return };
        self.entries.entry(id).and_modify(|entry| entry.waiting.push(reply));
        self.step(id, |_, _| ());
    }

    /// The reply is dropped if the process is not traced.
    pub fn set_plan(&mut self, pid: u32, plan: Plan, reply: Reply) {
        let Some(id) = self.id_of(pid) else { return };
        self.entries.entry(id).and_modify(|entry| entry.waiting.push(reply));
        self.step(id, |traced, step| traced.set_plan(step, plan));
    }

    /// For a process that is held at an exec, whose event may have been lost.
    pub fn check_for_exec(&mut self, pid: u32) {
        let Some(id) = self.id_of(pid) else { return };
        self.step(id, |traced, step| traced.on_exec(step, step.book.execs));
    }

    pub fn on_fork(&mut self, parent: u32, child: u32, shares_memory: bool) {
        let Some(parent) = self.id_of(parent).filter(|_| self.running(child).is_none()) else {
            return;
        };
        let start = self.step(parent, |traced, _| traced.on_fork(child, shares_memory)).flatten();
        if let Some(Err(error)) = start.map(|it| self.add(child, it, Starting::AsChildOf(parent))) {
            log::debug!("child {child}: {error:#}");
            self.step(parent, |traced, _| traced.on_child_not_traced());
        }
    }

    /// Applies every event so far.
    pub fn take_events(&mut self) {
        let mut messages = self.shared.kernel.inbox.take();
        let is_fork = |it: &Message| it.event.kind() == Some(Kind::Fork);
        // One step takes the events that a process has in a row.
        let runs = messages
            .make_contiguous()
            .chunk_by(|a, b| a.event.pid == b.event.pid && !is_fork(a) && !is_fork(b));
        for run in runs.flat_map(|run| run.chunks(EVENTS_A_STEP)) {
            let first = &run[0].event;
            if is_fork(&run[0]) {
                self.on_fork(first.pid, first.argument as u32, first.flags != 0);
            } else if let Some(id) = self.id_of(first.pid) {
                self.step(id, |traced, step| {
                    for Message { event, tail } in run {
                        event
                            .kind()
                            .into_iter()
                            .for_each(|it| traced.on_event(step, it, event, tail));
                    }
                });
                self.sweep_if_due(id);
                self.run_timers();
            }
        }
    }

    pub fn time_to_next_timer(&self) -> Duration {
        let next = self.timers.values().min();
        next.map_or(Duration::MAX, |at| Duration::from_nanos(at.saturating_sub(now_nanos())))
    }

    pub fn run_timers(&mut self) {
        let now = now_nanos();
        for (id, _) in Vec::from_iter(self.timers.extract_if(.., |_, at| *at <= now)) {
            self.step(id, |_, _| ());
        }
    }

    fn sweep_if_due(&mut self, id: Id) {
        if let Some(entry) = self.entries.get(&id).filter(|it| it.traced.needs_sweep()) {
            let table = LedgerSites(self.shared.clone(), entry.kernel.ledger());
            self.step(id, |traced, step| traced.sweep(step, &table));
        }
    }

    /// Gives a process an input, and carries out all that follows from it.
    pub fn step<R>(
        &mut self,
        id: Id,
        input: impl FnOnce(&mut Traced, &mut Step) -> R,
    ) -> Option<R> {
        let entry = self.entries.get_mut(&id)?;
        let mut step = new_step(&self.shared, || entry.kernel.book());
        let result = input(&mut entry.traced, &mut step);
        self.follow_up(id, step);
        Some(result)
    }

    fn follow_up(&mut self, id: Id, mut step: Step) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.traced.advance(&mut step);
        match entry.traced.due_at() {
            Some(at) => self.timers.insert(id, at),
            None => self.timers.remove(&id),
        };
        let mut error = None;
        for effect in step.effects {
            match entry.kernel.apply(&self.shared, effect) {
                Ok(None) => {}
                Ok(Some(job)) => {
                    let (traced, deliver) = (&entry.traced, self.deliver.clone());
                    let (pid, target, execs) = (traced.pid(), traced.target(), traced.execs());
                    let subject = Subject { pid, target, ledger: entry.kernel.ledger() };
                    workers::start(&self.shared, subject, job, move |it| deliver((id, execs, it)));
                }
                Err(failure) => error = Some(format!("{failure:#}")),
            }
        }
        match error {
            Some(error) => _ = self.step(id, |traced, step| traced.on_effect_failed(step, error)),
            None => self.answer(id),
        }
    }

    /// Stops tracing a process. `waiting` is dropped once its probes are out.
    pub fn remove(&mut self, id: Id, waiting: impl Send + 'static) {
        let Some(Entry { traced, kernel, waiting: replies, .. }) = self.entries.remove(&id) else {
            return;
        };
        if self.id_of(traced.pid()) == Some(id) {
            self.by_pid.remove(&traced.pid());
        }
        drop(kernel);
        replies.into_iter().for_each(|reply| drop(reply.send(Ok(()))));
        self.shared.pool.release((traced, waiting));
    }

    fn running(&self, pid: u32) -> Option<Id> {
        self.id_of(pid).filter(|id| !self.entries[id].traced.has_ended())
    }

    fn add(&mut self, pid: u32, start: TraceStart, starting: Starting) -> Result<Id> {
        if let Some(id) = self.running(pid) {
            return Ok(id);
        }
        let kernel = KernelSide::open(&self.shared, pid)?;
        // An exec that comes this moment is told by its event, like any later one.
        let step = new_step(&self.shared, Book::default);
        let traced = Traced::new(&step, pid, start, self.shared.settings.clone());
        self.last_id += 1;
        let (id, starting, waiting) = (self.last_id, Some(starting), Vec::new());
        self.entries.insert(id, Entry { traced, kernel, starting, waiting });
        self.by_pid.insert(pid, id);
        self.step(id, |_, _| ());
        Ok(id)
    }

    fn on_outcome(&mut self, (id, execs, outcome): Delivery) {
        if !self.entries.contains_key(&id) {
            return self.shared.pool.release(outcome);
        }
        self.step(id, |traced, step| traced.on_outcome(step, execs, outcome));
    }

    /// Tells those who wait for a process, if it has settled or ended.
    fn answer(&mut self, id: Id) {
        let Some(Entry { traced, starting, waiting, .. }) = self.entries.get_mut(&id) else {
            return;
        };
        if !traced.is_settled() && !traced.is_finished() {
            return;
        }
        let (pid, has_figures, starting) = (traced.pid(), traced.has_figures(), starting.take());
        let exited = || (!has_figures).then(|| format!("process {pid} has already exited"));
        let refusal = traced.take_refusal().or_else(exited);
        if let Some(why) = refusal.as_ref().filter(|_| waiting.is_empty() && has_figures) {
            log::warn!(
                "process {pid}: the level dropped to maps: {}",
                crate::model::printable(why)
            );
        }
        for reply in waiting.drain(..) {
            // Whoever waited may have given up.
            let _ = reply.send(refusal.clone().map_or(Ok(()), |why| Err(anyhow!(why))));
        }
        match starting {
            Some(Starting::ByRequest) if refusal.is_some() => self.remove(id, ()),
            Some(Starting::AsChildOf(parent)) if !has_figures => {
                self.remove(id, ());
                self.step(parent, |traced, _| traced.on_child_not_traced());
            }
            _ if traced.is_finished() && !self.finished.contains(&id) => self.finished.push(id),
            _ => {}
        }
    }
}

struct LedgerSites(Arc<Shared>, u64);

impl SiteTable for LedgerSites {
    fn get(&self, number: u64) -> Option<Site> {
        self.0.kernel.sites.get(key(self.1, number))
    }

    fn take(&self, number: u64) -> Option<Site> {
        self.0.kernel.sites.take(key(self.1, number))
    }
}

/// The book is read after the clock, so an event from before `now` is never news to it.
pub fn new_step(shared: &Shared, book: impl FnOnce() -> Book) -> Step {
    let now = Now { nanos: now_nanos(), time: Timestamp::now(), tick: shared.kernel.tick() };
    Step::new(now, book())
}
