//! One traced process: starting its books, and keeping the kernel side in line with its plan.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tracer_common::book::flag;

use super::cost::Meter;
use super::history::Heap;
use super::ledgers::Ledger;
use super::probes::Probes;
use super::program::{Origin, Program};
use super::settings::Plan;
use super::sites::Root;
use super::upkeep::Seen;
use super::workshop::Workshop;
use crate::bpf::{BookSlot, Scope};
use crate::model::snapshot::Level;
use crate::process::{Target, View, Vitals};

/// Far longer than a probe runs.
const PROBE_GRACE: Duration = Duration::from_millis(5);

pub struct Traced {
    pub target: Target,
    pub started_at: Timestamp,
    pub vitals: Vitals,
    pub plan: Plan,
    /// It is under ptrace, and waits for the tracer wherever something could be missed.
    pub held: bool,
    /// It runs in its parent's memory until it execs, so the heap is not its own.
    pub borrows_memory: bool,
    pub book: BookSlot,
    pub ledger: Ledger,
    pub probes: Probes,
    pub meter: Meter,
    pub program: Program,
    pub seen: Seen,
}

impl Traced {
    /// Starts the process's events. [`Traced::begin`] must follow.
    pub fn open(
        workshop: &Workshop,
        pid: u32,
        plan: Plan,
        origin: Origin,
        held: bool,
    ) -> Result<Self> {
        let (target, ledger) = (Target::open(pid)?, workshop.ledgers.open()?);
        let book = workshop.kernel.open_book(pid, ledger.number())?;
        Ok(Self {
            target,
            started_at: target.started_at(),
            vitals: Vitals::default(),
            plan,
            held,
            borrows_memory: false,
            program: Program::new(origin, &book.read(), &workshop.config),
            book,
            ledger,
            probes: Probes::default(),
            meter: Meter::new(workshop.mapping_call_nanos),
            seen: Seen::default(),
        })
    }

    pub fn view(&self) -> Result<View> {
        self.target
            .view()
            .with_context(|| format!("process {} has already exited", self.target.pid))
    }

    /// Reads what the process has now, and makes every probe live.
    pub fn begin(&mut self, workshop: &mut Workshop) -> Result<()> {
        let view = self.view()?;
        self.vitals = self.target.vitals().unwrap_or_default();
        // Owners of new mappings are found from here on, so this comes before the list of old ones.
        self.rescan_code(workshop)?;
        self.set_controls(workshop, false)?;
        let (began, resident) = (Instant::now(), workshop.config.poll_resident);
        let mappings = if resident { view.mappings_with_resident() } else { view.mappings() }?;
        let Program { memory, code, .. } = &mut self.program;
        memory.square(self.target, view, code, &mappings);
        self.follow_jvm(workshop)?;
        let memory = &mut self.program.memory;
        memory.space.regions.restart_peaks();
        if resident {
            memory.note_resident(view, &mappings, began)?;
        }
        self.start_heap(workshop)
    }

    /// Starts new books for the program that the process has just become.
    pub fn after_exec(&mut self, workshop: &mut Workshop) -> Result<()> {
        self.book.control(|it| (it.flags, it.unknown) = (0, 0));
        let book = self.book.read();
        // Keeps the files that the two programs share from being read again.
        let _last = std::mem::replace(
            &mut self.program,
            Program::new(Origin::Exec, &book, &workshop.config),
        );
        self.change_ledger(workshop)?;
        self.borrows_memory = false;
        // Probes hang on a thread, and only the one that made the exec is left.
        if std::mem::replace(&mut self.seen.late_thread_exits, book.late_thread_exits)
            != book.late_thread_exits
            || self.probes.hang_on_a_worker()
        {
            self.probes.remove();
        }
        if !self.held {
            self.program.lose("start_of_exec", 1);
        }
        ensure!(
            !self.view()?.is_32_bit(),
            "it has become a 32-bit program, which cannot be traced"
        );
        self.begin(workshop)
    }

    pub fn set_plan(&mut self, workshop: &mut Workshop, plan: Plan) -> Result<()> {
        let old = std::mem::replace(&mut self.plan, plan);
        if (old.level, old.sample_bytes) != (plan.level, plan.sample_bytes) {
            self.book.control(|it| it.flags &= !flag::HEAP);
            if self.program.heap.is_some() {
                std::thread::sleep(PROBE_GRACE);
                self.renew_ledger(workshop)?;
            }
            self.program.close_heap(&self.book.read());
            self.program.origin = Origin::Attach;
            self.program.level_changed_at = Some(Timestamp::now());
            if plan.level == Level::Maps {
                self.probes.remove();
            }
        } else if old.mapping_stacks && !plan.mapping_stacks && self.program.heap.is_none() {
            self.renew_ledger(workshop)?;
        }
        self.program.code.changed = true;
        self.start_heap(workshop).inspect_err(|_| {
            self.plan.level = Level::Maps;
            self.program.close_heap(&self.book.read());
            self.probes.remove();
        })
    }

    /// Removes the probes, and leaves the malloc figures as they stand.
    pub fn freeze(&mut self, workshop: &Workshop, why: String) {
        log::warn!("process {}: {}", self.target.pid, crate::model::printable(&why));
        self.book.control(|it| it.flags &= !flag::HEAP);
        self.probes.remove();
        // The reason may be that a probe would harm it.
        if self.held {
            self.probes.wait_for_removal();
        }
        self.plan.level = Level::Maps;
        if let Some(heap) = &mut self.program.heap {
            heap.frozen_at.get_or_insert(workshop.kernel.tick());
            self.ledger.discard_blocks();
        }
        self.program.step_down = Some(why);
    }

    pub fn traces_heap(&self) -> bool {
        self.program.heap.as_ref().is_some_and(|heap| heap.frozen_at.is_none())
    }

    pub fn has_heap_sites(&self) -> bool {
        self.program.heap.as_ref().is_some_and(|heap| heap.level == Level::Detail)
    }

    pub fn wants_mapping_sites(&self) -> bool {
        self.plan.mapping_stacks || self.plan.level == Level::Detail || self.has_heap_sites()
    }

    pub fn rescan_code(&mut self, workshop: &mut Workshop) -> Result<()> {
        let (view, program) = (self.view()?, &mut self.program);
        program.code.generation = self.book.read().code_generation;
        program.code.scan(workshop, view, &view.mappings()?)?;
        for module in program.code.iter().map(|placed| &placed.module) {
            program.names.insert(module.owner, module.survey.category.clone());
            program.matched_rules.extend(&module.survey.matched_rules);
        }
        Ok(())
    }

    /// Probes the files that have no probes yet. Returns whether there were any.
    pub fn cover_code(&mut self, workshop: &Workshop) -> Result<bool> {
        let scope = Scope { pid: self.target.pid, thread: self.view()?.thread };
        let mut added = false;
        for module in self.program.code.iter().map(|placed| &placed.module) {
            added |= self.probes.cover(&workshop.kernel, module, scope)?;
            self.program.allocators.extend(module.survey.allocator.clone());
        }
        Ok(added)
    }

    /// Gives the kernel side the tables that have changed.
    pub fn publish(&mut self, workshop: &mut Workshop) -> Result<()> {
        if self.program.code.changed {
            let whole = self.wants_mapping_sites() || workshop.config.rules.needs_whole_stack();
            self.program.code.publish(workshop, &self.book, whole)?;
        }
        if self.program.memory.unknown_changed && self.traces_heap() {
            self.program.memory.publish_unknown(&workshop.kernel, &self.book)?;
        }
        Ok(())
    }

    fn start_heap(&mut self, workshop: &mut Workshop) -> Result<()> {
        let Plan { level, sample_bytes, .. } = self.plan;
        if level != Level::Maps && !self.borrows_memory && self.program.heap.is_none() {
            self.meter.calibration = workshop.calibration()?;
            ensure!(
                !(self.meter.calibration.kills_under_seccomp && self.target.is_under_seccomp()),
                "on this kernel a return probe would kill process {}, which runs under seccomp: use --level maps, or update the kernel",
                self.target.pid
            );
            if self.meter.calibration.kills_under_seccomp {
                log::warn!(
                    "on this kernel a return probe will kill process {} if it installs a seccomp filter; --level maps is safe",
                    self.target.pid
                );
            }
            self.ledger.counts_blocks = true;
            self.program.heap = Some(Heap::new(level, sample_bytes, workshop.kernel.tick()));
            self.program.memory.unknown_changed = true;
            self.publish(workshop)?;
            self.cover_code(workshop)?;
            self.meter.restart_window(&self.book.read());
        }
        self.set_controls(workshop, self.traces_heap())
    }

    fn set_controls(&mut self, workshop: &mut Workshop, heap: bool) -> Result<()> {
        self.publish(workshop)?;
        if self.wants_mapping_sites() && self.program.root.is_none() {
            let (directory, inner_pid) = (self.view()?.root()?, self.target.inner_pid());
            self.program.root = Some(Arc::new(Root { directory, inner_pid }));
        }
        let flags = [
            (flag::HEAP, heap),
            (flag::HEAP_SITES, self.has_heap_sites()),
            (flag::MAPPING_SITES, self.wants_mapping_sites()),
            (flag::RULES, workshop.config.rules.needs_whole_stack()),
            (flag::JVM, self.program.jvm.is_some()),
            (flag::HOLD, self.held),
            (flag::FORKS, self.plan.follow_forks || heap),
        ];
        self.book.control(|it| {
            (it.sample_bytes, it.execs) = (self.plan.sample_bytes.unwrap_or(0), self.program.execs);
            it.flags = flags.into_iter().filter(|&(_, on)| on).map(|(flag, _)| flag).sum();
        });
        Ok(())
    }

    /// Frees what the kernel keeps for a program that runs on, and the stacks that nothing needs now.
    fn renew_ledger(&mut self, workshop: &Workshop) -> Result<()> {
        self.change_ledger(workshop)?;
        // The record of a call in progress was in the old ledger.
        if self.seen.is_in_a_call(&self.book.read()) {
            self.lose_events("mapping_at_level_change", 1);
        }
        self.program.forget_idle_sites();
        Ok(())
    }

    fn change_ledger(&mut self, workshop: &Workshop) -> Result<()> {
        self.ledger = workshop.ledgers.open()?;
        self.book.control(|it| it.ledger = self.ledger.number());
        self.book.clear_heap();
        Ok(())
    }
}
