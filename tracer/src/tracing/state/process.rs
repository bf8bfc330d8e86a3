//! One traced process: every input to its state, sent on to the part that it concerns.

use std::sync::Arc;
use std::time::Duration;

use tracer_common::book::Book;
use tracer_common::event::{Event, Kind};
use tracer_common::owner::Owner;

use super::budget::Budget;
use super::cost::Meter;
use super::earlier::EarlierPrograms;
use super::heap::Heap;
use super::identity::Identity;
use super::level::ProbeControl;
use super::losses::Missed;
use super::outcomes::Receiver;
use super::program::{Inheritance, Origin, Phase, Program};
use super::readiness::{self, PendingReadings};
use super::report::{self, Subject};
use super::startup::{self, Start};
use super::step::{Effect, Step};
use super::sweep::{self, SiteTable};
use super::{events, polling, site_stacks, timeline};
use crate::model::ages::Cohort;
use crate::model::snapshot::{Exit, Level};
use crate::process::{Target, Vitals};
use crate::tracing::counters::Counters;
use crate::tracing::draft::Draft;
use crate::tracing::jobs::{Failure, Job, Outcome, PollRequest};
use crate::tracing::settings::{Depth, Plan, Settings};

pub struct Traced {
    identity: Identity,
    settings: Arc<Settings>,
    tracing: ProbeControl,
    program: Program,
    earlier: EarlierPrograms,
    /// How it ended, and the last poll of its runtimes.
    end: Option<(Exit, u64)>,
    /// Signals that the kernel side sent to hold a thread, and that have yet to reach the holder.
    holds: Vec<i32>,
    /// The count of execs that the events have reached.
    execs_told: u64,
    /// The book's count at the last exec.
    late_thread_exits: u64,
}

/// How a process comes to be traced.
pub struct TraceStart {
    plan: Plan,
    origin: Origin,
    held: bool,
    vfork_parent: Option<Target>,
    inheritance: Option<Inheritance>,
}

impl TraceStart {
    pub fn new(plan: Plan, origin: Origin, held: bool) -> Self {
        Self { plan, origin, held, vfork_parent: None, inheritance: None }
    }
}

impl Traced {
    pub fn new(step: &Step, pid: u32, start: TraceStart, settings: Arc<Settings>) -> Self {
        let TraceStart { plan, origin, held, vfork_parent, inheritance } = start;
        let mut program = Program::new(origin, step, &settings.config);
        inheritance.into_iter().for_each(|it| program.inherit(it));
        program.losses.add(Missed::StartOfChild, (origin == Origin::Fork && !held).into());
        let meter = Meter::new(step.now.nanos, settings.mapping_call_nanos);
        let (started_at, vitals) = (step.now.time, Vitals::default());
        Self {
            identity: Identity { pid, target: None, started_at, vitals, vfork_parent },
            tracing: ProbeControl::new(plan, held, meter, Budget::new(settings.budget)),
            settings,
            program,
            earlier: EarlierPrograms::default(),
            end: None,
            holds: Vec::new(),
            execs_told: step.book.execs,
            late_thread_exits: 0,
        }
    }

    /// Starts the work that is wanted and not under way. It must follow every other input.
    pub fn advance(&mut self, step: &mut Step) {
        let (program, tracing, config) =
            (&mut self.program, &mut self.tracing, &self.settings.config);
        let request = PollRequest {
            traces_heap: tracing.plan.level != Level::Maps || program.heap.figures().is_some(),
            wants_frames: tracing.wants_mapping_sites(program),
            samples_objects: tracing.plan.java_heap,
            has_new_mappings: false,
            figures_max_age: None,
        };
        if self.end.is_some() {
            return program.runtimes.advance(step, request);
        }
        let whole = tracing.walks_whole_stacks(program, config);
        let start = Start {
            vfork_parent: self.identity.vfork_parent,
            whole,
            reads_resident: config.poll_resident,
        };
        let was_running = program.phase == Phase::Running;
        loop {
            if program.mappings.is_seeded {
                program.code.advance(step, whole);
            }
            if !startup::advance(program, step, &start) {
                break;
            }
        }
        tracing.advance(step, program, config);
        if !program.is_open() {
            return;
        }
        program.mappings.advance(step);
        if program.code.was_ever_published() {
            program.runtimes.advance(step, request);
        }
        if program.phase == Phase::Running && program.runtimes.are_polled() {
            program.mappings.split_resident(step);
        }
        if program.vitals_readings.start() {
            let anonymous = std::mem::take(&mut program.wants_anonymous);
            let probed_thread = tracing.probes.scope().map(|it| it.thread);
            step.start(Job::ReadVitals { anonymous, probed_thread });
        }
        if !was_running && program.phase == Phase::Running {
            self.record_point(step, &Counters::default());
            self.advance(step);
        }
    }

    /// Any event but a fork.
    pub fn on_event(&mut self, step: &mut Step, kind: Kind, event: &Event, tail: &[u64]) {
        self.holds.extend(events::is_held(kind, event).then_some(event.argument as i32));
        let program = &mut self.program;
        // An exec's own event may have been lost.
        let is_current = self.execs_told >= program.execs || event.at >= program.attached_nanos;
        match kind {
            _ if self.end.is_some() => {}
            Kind::Exec => {
                self.execs_told = event.argument;
                self.on_exec(step, event.argument);
            }
            Kind::Exit if event.argument != 0 && step.book.end != 0 => self.finish(step),
            Kind::Exit => _ = program.vitals_readings.want(),
            // Of a program that came and went before the tracer could look.
            _ if !is_current => {}
            _ => events::apply(program, step.now.nanos, self.identity.target, (kind, event, tail)),
        }
    }

    /// Returns how to trace the child, if it is to be traced.
    pub fn on_fork(&mut self, child: u32, shares_memory: bool) -> Option<TraceStart> {
        let ProbeControl { plan, held, .. } = self.tracing;
        if !plan.follow_forks {
            self.tracing.probes.children.extend((!shares_memory).then_some(child));
            return None;
        }
        let vfork_parent = self.identity.target.filter(|_| shares_memory);
        let inheritance = self.program.mappings.is_seeded.then(|| self.program.inheritance());
        Some(TraceStart { plan, origin: Origin::Fork, held, vfork_parent, inheritance })
    }

    pub fn on_child_not_traced(&mut self) {
        self.program.losses.add(Missed::Children, 1);
    }

    /// `execs` is what [`Self::execs`] was when the job began.
    pub fn on_outcome(&mut self, step: &mut Step, execs: u64, outcome: Outcome) {
        let Self { identity, program, tracing, settings, .. } = self;
        let mut receiver = Receiver { identity, program, tracing, config: &settings.config };
        // An exit makes no event if it comes just before the book is opened.
        if receiver.take(step, execs, outcome) && self.end.is_none() {
            self.finish(step);
        }
    }

    /// Called ten times a second while [`Self::needs_poll`], with the book from before the last events.
    pub fn on_poll(&mut self, step: &mut Step, earlier: &Book) {
        match self.end {
            Some(_) => {}
            None if earlier.end != 0 => self.finish(step),
            None => {
                self.on_exec(step, earlier.execs);
                polling::run(&mut self.program, &mut self.tracing, step, earlier);
            }
        }
    }

    pub fn needs_poll(&self, book: &Book) -> bool {
        polling::is_needed(&self.program, &self.tracing, book)
    }

    /// Extends ages and floors by the ticks that have passed.
    pub fn on_tick(
        &mut self,
        tick: u64,
        counters: &Counters,
        take_cohort: impl Fn(u64, Owner) -> Option<Cohort>,
    ) {
        let program = &mut self.program;
        if self.end.is_some() {
            return;
        }
        if let Heap::Live(figures) = &mut program.heap {
            figures.history.advance(counters, tick, take_cohort);
        }
        program.bursts.iter_mut().for_each(|it| it.on_tick(tick));
        if !program.stacks.is_empty() {
            program.mapping_floors.advance(&mut program.mappings.space.regions, tick);
        }
    }

    /// Whether enough new code has come to look for sites whose code has gone.
    pub fn needs_sweep(&self) -> bool {
        self.end.is_none() && self.program.retirement.is_due()
    }

    pub fn sweep(&mut self, step: &mut Step, table: &dyn SiteTable) {
        sweep::run(&mut self.program, step, table);
    }

    /// Whether its categories' figures depend on its sites'.
    pub fn has_frame_rules(&self) -> bool {
        self.program.frame_rules.has_matches()
    }

    pub fn has_duplicate_sites(&self) -> bool {
        let figures = self.program.heap.figures();
        self.end.is_none() && figures.is_some_and(|it| it.equal_sites.has_duplicates())
    }

    /// Must follow [`Self::on_tick`], with the same counters.
    pub fn remove_duplicate_sites(&mut self, step: &mut Step, counters: &Counters) {
        site_stacks::remove_duplicates(&mut self.program, step, counters);
    }

    /// Adds a point to the timeline, and asks for the readings that are due with it.
    pub fn record_point(&mut self, step: &Step, counters: &Counters) {
        if self.program.phase != Phase::Running || self.end.is_some() {
            return;
        }
        self.program.cross_check(step.now.nanos, counters);
        let (categories, _) = report::figures(&self.subject(step), counters, false);
        let is_watched_closely = self.is_watched_closely();
        timeline::add_point(&mut self.program, step.now, &categories, is_watched_closely);
        let resident = self.program.mappings.resident.as_ref();
        let is_due = resident.is_some_and(|it| it.age(step.now.nanos) >= it.min_interval);
        if self.settings.config.poll_resident && is_due {
            self.refresh(step, Duration::ZERO);
        }
    }

    /// The kernel does not say for which process it skipped a run of a probe, so each one has the loss.
    pub fn on_runs_skipped(&mut self, count: u64) {
        self.program.losses.add(Missed::SkippedRuns, count);
        self.program.mappings.doubt_events(count);
        // The run may have been that of its exit.
        self.program.vitals_readings.want();
    }

    /// The kernel side may now have wrong tables, so its counting must not go on.
    pub fn on_effect_failed(&mut self, step: &mut Step, error: String) {
        self.program.losses.add(Missed::TracerError, 1);
        self.tracing.refuse(step, &mut self.program, error);
    }

    pub fn set_plan(&mut self, step: &mut Step, plan: Plan) {
        self.tracing.set_plan(step, &mut self.program, plan);
    }

    /// It takes effect at the next change of level.
    pub fn set_budget(&mut self, share: Option<f64>) {
        self.tracing.budget.share = share;
    }

    /// When it must next be advanced, if that cannot wait for a poll.
    pub fn due_at(&self) -> Option<u64> {
        self.tracing.budget.due_at.filter(|_| self.end.is_none())
    }

    pub fn refresh(&mut self, step: &Step, max_age: Duration) -> PendingReadings {
        readiness::refresh(&mut self.program, step.now.nanos, max_age)
    }

    pub fn is_fresh(&self, ticket: PendingReadings) -> bool {
        match self.end {
            Some(_) => self.is_finished(),
            None => readiness::is_fresh(&self.program, &self.tracing, ticket),
        }
    }

    pub fn is_settled(&self) -> bool {
        self.end.is_none()
            && readiness::is_settled(&self.program, &self.tracing, &self.settings.config)
    }

    /// Whether it has ended, and its last figures are in.
    pub fn is_finished(&self) -> bool {
        self.end.is_some_and(|(_, poll)| self.program.runtimes.runs.is_over(poll))
    }

    pub fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    /// Whether there are figures to show.
    pub fn has_figures(&self) -> bool {
        self.program.mappings.is_seeded || self.program.execs != 0 && self.identity.target.is_some()
    }

    /// Why the last plan could not be carried out. Each reason is given once.
    pub fn take_refusal(&mut self) -> Option<String> {
        let stalled = (readiness::start_hangs(&self.program) && !self.has_figures())
            .then_some(Failure::Stalled);
        self.tracing.refusal.take().or(stalled.map(|it| it.to_string()))
    }

    /// Whether the kernel side sent this signal to hold a thread. If so, it is now accounted for.
    pub fn take_hold(&mut self, signal: i32) -> bool {
        let index = self.holds.iter().position(|&sent| sent == signal);
        index.map(|index| self.holds.swap_remove(index)).is_some()
    }

    pub fn draft(&mut self, step: &Step, counters: &Counters, depth: Depth) -> Draft {
        self.program.cross_check(step.now.nanos, counters);
        report::draft(&self.subject(step), counters, depth)
    }

    pub fn pid(&self) -> u32 {
        self.identity.pid
    }

    pub fn target(&self) -> Option<Target> {
        self.identity.target
    }

    pub fn plan(&self) -> Plan {
        self.tracing.plan
    }

    /// Tells the process's present program from its others.
    pub fn execs(&self) -> u64 {
        self.program.execs
    }

    /// None if the kernel has no counters for it; else whether it has sites too.
    pub fn counters_with_sites(&self) -> Option<bool> {
        self.program.heap.figures().map(|it| it.level == Level::Detail)
    }

    /// Whether its timeline gets a point every second.
    pub fn is_watched_closely(&self) -> bool {
        self.settings.config.poll_resident || self.tracing.wants_mapping_sites(&self.program)
    }

    fn subject<'a>(&'a self, step: &'a Step) -> Subject<'a> {
        let Self { identity, tracing, program, earlier, settings, .. } = self;
        let (exit, config) = (self.end.map(|(exit, _)| exit), &settings.config);
        Subject {
            identity,
            exit,
            tracing,
            program,
            earlier,
            config,
            book: &step.book,
            now: step.now,
        }
    }

    /// Starts afresh, if the process has made this many execs and the last has not been acted on.
    pub fn on_exec(&mut self, step: &mut Step, execs: u64) {
        if execs <= self.program.execs {
            return;
        }
        let mut program = Program::new(Origin::Exec, step, &self.settings.config);
        program.mappings = self.program.mappings.after_exec();
        program.losses.add(Missed::StartOfExec, (!self.tracing.held).into());
        let last = std::mem::replace(&mut self.program, program);
        if last.phase == Phase::Running {
            self.earlier.add(step, &self.identity.vitals.comm, &last);
        }
        let late_exits =
            std::mem::replace(&mut self.late_thread_exits, step.book.late_thread_exits);
        self.tracing.on_exec(step, late_exits != step.book.late_thread_exits);
        self.identity.vfork_parent = None;
        step.effects.extend([
            Effect::PublishUnknown(Vec::new()),
            Effect::NewLedger,
            Effect::Release(Box::new(last)),
        ]);
    }

    fn finish(&mut self, step: &Step) {
        let has_late_exits = step.book.late_thread_exits != self.late_thread_exits;
        self.tracing
            .on_exit(&mut self.program, has_late_exits && step.book.execs == self.execs_told);
        self.end = Some((report::exit(step), self.program.runtimes.poll_all(Some(Duration::ZERO))));
    }
}
