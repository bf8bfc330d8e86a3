//! Keeping a process's probes and the kernel side's switches in line with its plan.

use std::sync::Arc;

use tracer_common::book::flag;
use tracer_common::limits::PROBED_FILES;

use super::budget::{Budget, end_bursts};
use super::bursts::{Bursts, Faults, Moment};
use super::cost::Meter;
use super::heap::Heap;
use super::losses::Missed;
use super::probes::Probes;
use super::program::{Origin, Phase, Program};
use super::step::{Effect, Step, Switches};
use super::{loaded_files, site_stacks};
use crate::model::snapshot::Level;
use crate::tracing::jobs::{Failure, Job, Placement};
use crate::tracing::module::Module;
use crate::tracing::settings::{Config, Plan};

/// The share of a core that is worth a warning.
const COSTLY: f64 = 0.1;

/// How the files of programs that translate their guest's code begin or end. They would copy a
/// breakpoint into the translation, where it kills the process.
const TRANSLATORS: [(&str, &str, &str); 5] = [
    ("Valgrind", "", "-amd64-linux"),
    ("QEMU", "qemu-x86_64", ""),
    ("DynamoRIO", "libdynamorio.so", ""),
    ("Pin", "pinbin", ""),
    ("Pin", "libpinvm.so", ""),
];

/// What belongs to the process rather than to its program.
pub struct ProbeControl {
    pub plan: Plan,
    /// It is under ptrace, and waits for the tracer wherever something could be missed.
    pub held: bool,
    /// It runs in its parent's memory until it execs, so the heap is not its own.
    pub borrows_memory: bool,
    pub probes: Probes,
    pub meter: Meter,
    pub budget: Budget,
    /// Why the plan could not be carried out, until whoever asked for it has been told.
    pub refusal: Option<String>,
    /// The thread that the probes hung on has ended, and nothing counts until they are on another.
    moves_probes: bool,
    switches: Option<Switches>,
    has_warned_of_cost: bool,
}

impl ProbeControl {
    pub fn new(plan: Plan, held: bool, meter: Meter, budget: Budget) -> Self {
        Self {
            plan,
            held,
            borrows_memory: false,
            probes: Probes::default(),
            meter,
            budget,
            refusal: None,
            moves_probes: false,
            switches: None,
            has_warned_of_cost: false,
        }
    }

    pub fn wants_mapping_sites(&self, program: &Program) -> bool {
        self.plan.mapping_stacks || self.plan.level == Level::Detail || program.heap.has_sites()
    }

    /// Whether stacks are walked to their end, which takes every file's unwind rows.
    pub fn walks_whole_stacks(&self, program: &Program, config: &Config) -> bool {
        // A pool's calls nest through the program's own code.
        let has_pools = self.plan.level != Level::Maps && !config.rules.is_empty();
        self.wants_mapping_sites(program) || config.rules.needs_whole_stack() || has_pools
    }

    pub fn set_plan(&mut self, step: &mut Step, program: &mut Program, plan: Plan) {
        let old = std::mem::replace(&mut self.plan, plan);
        let changes_level = (old.level, old.sample_bytes) != (plan.level, plan.sample_bytes);
        let ends_stacks = old.mapping_stacks && !plan.mapping_stacks;
        if changes_level {
            program.origin = Origin::Attach;
            program.level_changed_at = Some(step.now.time);
            program.step_down = None;
        }
        if changes_level || ends_stacks && matches!(program.heap, Heap::Off) {
            program.heap = Heap::Closing;
            end_bursts(step, program);
            self.remove_probes(step);
        }
        program.runtimes.poll_all(None);
    }

    /// Removes the probes, and leaves the malloc figures as they stand.
    pub fn step_down(&mut self, step: &mut Step, program: &mut Program, why: String) {
        self.remove_probes(step);
        end_bursts(step, program);
        self.plan.level = Level::Maps;
        if program.heap.is_live() {
            step.effects.push(Effect::DiscardBlocks);
        }
        program.heap.freeze(step.now.tick);
        program.step_down = Some(why);
    }

    /// Steps down because the plan cannot be carried out.
    pub fn refuse(&mut self, step: &mut Step, program: &mut Program, why: String) {
        self.step_down(step, program, format!("The level dropped to maps: {why}."));
        self.refusal = Some(why);
    }

    /// `other_threads_ended` if the exec ended threads that the probes may have hung on.
    pub fn on_exec(&mut self, step: &mut Step, other_threads_ended: bool) {
        (self.borrows_memory, self.moves_probes) = (false, false);
        if other_threads_ended || self.probes.hang_on_a_worker() {
            self.remove_probes(step);
        } else {
            self.probes.carry_through_exec(step.now.nanos);
        }
    }

    pub fn on_probed_thread_ended(&mut self, step: &mut Step, program: &mut Program) {
        self.remove_probes(step);
        let now = self.moment(step);
        program.bursts.iter_mut().for_each(|it| it.break_off(now));
        if program.heap.is_live() {
            self.moves_probes = true;
            program.losses.add(Missed::ProbedThreadEnded, 1);
        }
    }

    /// Counts what would have been a loss, had the process lived for it to be noticed.
    pub fn on_exit(&self, program: &mut Program, main_thread_ended_early: bool) {
        if !program.heap.is_live() {
            return;
        }
        let lacks_probes =
            loaded_files::to_probe(program).iter().any(|it| !self.probes.covers(&it.0));
        let is_new = lacks_probes && program.has_unheld_code && !self.moves_probes;
        program.losses.add(Missed::StartOfAllocator, is_new.into());
        let hung_on_main = self.probes.scope().is_some_and(|it| it.thread == it.pid);
        program
            .losses
            .add(Missed::ProbedThreadEnded, (hung_on_main && main_thread_ended_early).into());
    }

    pub fn on_placed(&mut self, step: &mut Step, program: &mut Program, placement: Placement) {
        let is_new = self.probes.on_placed(step, placement).is_some() && !self.moves_probes;
        if is_new && program.heap.is_live() && program.has_unheld_code {
            program.losses.add(Missed::StartOfAllocator, 1);
        }
    }

    pub fn on_not_placed(&mut self, step: &mut Step, program: &mut Program, failure: Failure) {
        let was_wanted = match failure {
            Failure::Stalled => self.probes.on_placing_stalled(),
            _ => self.probes.on_not_placed(),
        };
        match failure {
            _ if !was_wanted => {}
            // Nothing is left to refuse, and trying again would never end.
            Failure::Gone => program.is_ending = true,
            _ => self.refuse(step, program, failure.to_string()),
        }
    }

    pub fn check_cost(&mut self, step: &mut Step, program: &mut Program) {
        let share = self.meter.recent_share(step.now.nanos, &step.book);
        if let Some(limit) = self.plan.max_overhead.filter(|&limit| share > limit) {
            if self.budget.share.is_some_and(|budget| budget <= limit) {
                return self.budget.spend_all();
            }
            let limit = limit * 100.0;
            let why = format!(
                "Tracing overhead passed {limit}% of a core, so the level dropped to maps."
            );
            step.warn(why.clone());
            self.step_down(step, program, why);
        } else if share > COSTLY
            && self.budget.share.is_none()
            && !std::mem::replace(&mut self.has_warned_of_cost, true)
        {
            step.warn(format!(
                "the probes cost over {:.0}% of a core; --budget 5% traces in bursts instead, and --level maps places none",
                COSTLY * 100.0
            ));
        }
    }

    /// Starts whatever brings the heap's state, the probes and the switches closer to the plan.
    pub fn advance(&mut self, step: &mut Step, program: &mut Program, config: &Config) {
        if matches!(program.heap, Heap::Closing) && self.probes.are_all_out() {
            step.effects.push(Effect::NewLedger);
            program.heap = Heap::Off;
            program.allocators.clear();
            program.losses.forget_blocks(&step.book);
            site_stacks::forget_unmapped(program);
        }
        if self.needs_preparing(program) && !program.preparations.is_running() {
            program.preparations.want();
            program.preparations.start();
            step.start(Job::Prepare { for_probes: self.plan.level != Level::Maps });
        }
        let now = self.moment(step);
        if self.budget.advance(step, program, now, self.probes.are_all_out()) {
            self.remove_probes(step);
        }
        if self.wants_heap(program) || program.wants_probes() {
            self.refuse_translator(step, program);
        }
        let is_ready = program.phase == Phase::Running
            && program.code.is_settled(self.walks_whole_stacks(program, config));
        let calibration = program.prepared.as_ref().and_then(|it| it.calibration);
        if let Some(calibration) = calibration.filter(|_| is_ready && self.wants_heap(program)) {
            program.heap = Heap::Starting;
            program.mappings.resend_unknown();
            self.meter.restart_window(step.now.nanos, &step.book, calibration);
            self.budget.restart(self.moment(step));
        }
        let files = if program.wants_probes() { loaded_files::to_probe(program) } else { &[] };
        let (wanted, addresses): (Vec<_>, Vec<_>) = files.iter().cloned().unzip();
        if program.wants_probes() {
            program.mappings.publish_unknown(step);
        }
        if !program.is_ending {
            self.probes.advance(step, &wanted);
        }
        if wanted.iter().all(|module| self.probes.covers(module)) {
            self.on_all_probed(step, program, &wanted);
        }
        self.set_switches(step, program, config, &addresses);
    }

    /// Whether nothing is left to do for the plan, or nothing more can be done.
    pub fn is_settled(&self, program: &Program) -> bool {
        let is_changing = matches!(program.heap, Heap::Starting | Heap::Closing)
            || self.wants_heap(program)
            || self.needs_preparing(program)
            || !self.probes.is_idle();
        !is_changing || self.probes.is_stalled() || program.preparations.is_stalled()
    }

    fn moment(&self, step: &Step) -> Moment {
        Moment { at: step.now.nanos, cost: self.meter.total(step.now.nanos, &step.book).cpu_nanos }
    }

    fn wants_heap(&self, program: &Program) -> bool {
        matches!(program.heap, Heap::Off)
            && self.plan.level != Level::Maps
            && !self.borrows_memory
            && program.phase != Phase::Untraceable
    }

    fn needs_preparing(&self, program: &Program) -> bool {
        program.is_open()
            && !program.is_ending
            && match &program.prepared {
                None => self.wants_heap(program) || self.wants_mapping_sites(program),
                Some(prepared) => self.wants_heap(program) && prepared.calibration.is_none(),
            }
    }

    fn refuse_translator(&mut self, step: &mut Step, program: &mut Program) {
        if std::mem::replace(&mut program.checked_code, program.code.version)
            == program.code.version
            && program.wants_probes()
        {
            return;
        }
        let translator = program.code.base_names().find_map(|file| {
            TRANSLATORS
                .iter()
                .find(|(_, start, end)| file.starts_with(start) && file.ends_with(end))
        });
        if let Some((name, ..)) = translator {
            let why = format!(
                "It runs under {name}, which a probe would kill, so the level dropped to maps."
            );
            step.warn(why.clone());
            self.step_down(step, program, why);
        }
    }

    fn on_all_probed(&mut self, step: &Step, program: &mut Program, probed: &[Arc<Module>]) {
        self.moves_probes = false;
        program.allocators.extend(probed.iter().filter_map(|it| it.survey.allocator.clone()));
        if matches!(program.heap, Heap::Starting) {
            program.heap = Heap::live(&self.plan, step.now, step.book.unknown_frees());
        }
        let now = self.moment(step);
        program.bursts.iter_mut().for_each(|it| it.on_all_placed(now));
        if !program.code.is_loading() {
            program.has_unheld_code = false;
        }
    }

    fn set_switches(
        &mut self,
        step: &mut Step,
        program: &Program,
        config: &Config,
        probed: &[u64],
    ) {
        // The kernel side ignores all but FORKS until `execs` matches, which needs a layout first.
        let is_published = program.code.was_ever_published();
        let has_sites = self.wants_mapping_sites(program) && program.code.has_whole_rows();
        let bursts = program.bursts.as_ref();
        let is_counting =
            program.heap.is_live() && !self.moves_probes || bursts.is_some_and(Bursts::is_counting);
        let faults = bursts.and_then(|it| it.faults.as_ref());
        let flags = [
            (flag::FORKS, self.plan.follow_forks || program.wants_probes()),
            (flag::HEAP, is_counting),
            (flag::HEAP_SITES, program.heap.has_sites()),
            (flag::MAPPING_SITES, has_sites),
            (flag::FAULTS, faults.is_some_and(Faults::is_on)),
            (flag::RULES, is_published && config.rules.needs_whole_stack()),
            (flag::HOLD, is_published && self.held),
        ];
        let flags = flags.into_iter().filter(|&(_, is_on)| is_on).map(|(flag, _)| flag);
        let last_execs = self.switches.map_or(0, |it| it.execs);
        // A burst records every block.
        let figures = program.heap.figures().filter(|_| bursts.is_none());
        let switches = Switches {
            flags: flags.sum::<u64>() | program.runtimes.flags(has_sites),
            sample_bytes: figures.and_then(|it| it.sample_bytes).unwrap_or(0),
            burst: bursts.map_or(0, Bursts::number),
            execs: if is_published { program.execs } else { last_execs },
            probed_code: std::array::from_fn::<_, PROBED_FILES, _>(|index| {
                probed.get(index).copied().unwrap_or(0)
            }),
        };
        self.switch(step, switches);
    }

    /// The counting stops first: with only some of its probes, a call would be counted by halves.
    fn remove_probes(&mut self, step: &mut Step) {
        if let Some(switches) = self.switches {
            self.switch(step, Switches { flags: switches.flags & !flag::HEAP, ..switches });
        }
        self.probes.remove_all(step);
    }

    fn switch(&mut self, step: &mut Step, switches: Switches) {
        if self.switches.replace(switches) != Some(switches) {
            step.effects.push(Effect::Switch(switches));
        }
    }
}
