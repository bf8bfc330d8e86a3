//! Taking in what a job has found.

use super::bursts::Bursts;
use super::heap::Heap;
use super::identity::Identity;
use super::level::ProbeControl;
use super::losses::Missed;
use super::program::{Phase, Program};
use super::step::{Effect, Step};
use super::{loaded_files, timeline};
use crate::tracing::jobs::{Failure, JobKind, Liveness, Opened, Outcome, RuntimeAnswer};
use crate::tracing::settings::Config;

/// The parts of a process that an outcome may change.
pub struct Receiver<'a> {
    pub identity: &'a mut Identity,
    pub program: &'a mut Program,
    pub tracing: &'a mut ProbeControl,
    pub config: &'a Config,
}

impl Receiver<'_> {
    /// `execs` is the program's count of execs when the job began. Returns whether the job found
    /// that the process has ended.
    pub fn take(&mut self, step: &mut Step, execs: u64, outcome: Outcome) -> bool {
        let Self { program, tracing, .. } = self;
        let is_for_program = execs == program.execs;
        // After an exec that has not been acted on, /proc already shows another program.
        let is_current = is_for_program && execs == step.book.execs;
        match outcome {
            Outcome::Placed(placement) => tracing.on_placed(step, program, placement),
            Outcome::ChildrenCleared | Outcome::Failed(JobKind::ClearChildren, _) => {}
            Outcome::Failed(JobKind::PlaceProbes, it) => tracing.on_not_placed(step, program, it),
            Outcome::Failed(JobKind::RemoveProbes, Failure::Stalled) => {
                tracing.probes.on_removal_stalled();
            }
            Outcome::Removed | Outcome::Failed(JobKind::RemoveProbes, _) => {
                tracing.probes.on_removed();
            }
            Outcome::Runtimes(answers) if is_for_program => self.on_answers(step, answers),
            Outcome::Failed(JobKind::Runtimes, failure) if is_for_program => {
                program.runtimes.on_no_answer(&failure);
            }
            Outcome::Opened(opened) if is_current => self.on_opened(opened),
            Outcome::Vitals(liveness) if is_current => return self.on_vitals(step, liveness),
            Outcome::Mappings(reading) if is_current => program.on_reading(step, reading),
            Outcome::Resident(pages) if is_current => {
                program.mappings.on_resident(step.now, pages);
                let mut timeline = std::mem::take(&mut program.timeline);
                timeline::record_resident(program, &mut timeline);
                program.timeline = timeline;
            }
            Outcome::File(id, loaded) if is_current => {
                loaded_files::on_loaded(program, self.identity.target, id, loaded);
            }
            Outcome::Prepared(prepared) if is_current => {
                program.preparations.finish();
                program.prepared = Some(prepared);
            }
            Outcome::Blocks { blocks, runs } if is_current => {
                if let Some(bursts) = &mut program.bursts {
                    bursts.on_read(step.now.nanos, blocks, runs);
                }
            }
            Outcome::WatchingFaults(links) if is_current && let Some(faults) = program.faults() => {
                faults.on_started(step, links);
            }
            Outcome::Failed(kind, failure) if is_current => self.on_failure(step, kind, failure),
            stale => step.effects.push(Effect::Release(Box::new(stale))),
        }
        false
    }

    fn on_answers(&mut self, step: &mut Step, answers: Vec<RuntimeAnswer>) {
        let program = &mut *self.program;
        let regions = &mut program.mappings.space.regions;
        program.names.extend(program.runtimes.on_answers(step, answers, regions));
        program.frame_rules.on_names(&self.config.rules, &mut program.files.matched_rules, regions);
        if let Heap::Live(figures) = &mut program.heap {
            figures.equal_sites.on_names(step);
        }
    }

    fn on_opened(&mut self, Opened { target, started_at, vitals, shares_memory }: Opened) {
        let Self { identity, program, tracing, .. } = self;
        if identity.target.replace(target).is_none() {
            identity.started_at = started_at;
        }
        identity.vitals = vitals;
        // A held child has not moved since the kernel said so.
        let is_certain = tracing.held && identity.vfork_parent.is_some();
        tracing.borrows_memory = shares_memory || is_certain;
        loaded_files::on_opened(program, target);
    }

    fn on_vitals(&mut self, step: &mut Step, liveness: Liveness) -> bool {
        let Self { identity, program, tracing, .. } = self;
        program.vitals_readings.finish();
        if let Some(bytes) = liveness.anonymous {
            program.anonymous = Some((bytes, step.now.nanos));
            if std::mem::take(&mut program.point_lacks_anonymous) {
                program.timeline.record_anonymous(bytes);
            }
        }
        let probed_thread = tracing.probes.scope().map(|it| it.thread);
        // When a whole process exits, its main thread may go first. The book does not count that.
        let is_exiting = probed_thread == Some(identity.pid) && step.book.late_thread_exits == 0;
        if liveness.ended_thread.is_some_and(|it| Some(it) == probed_thread) && !is_exiting {
            tracing.on_probed_thread_ended(step, program);
        }
        if let Some(vitals) = liveness.vitals {
            identity.vitals = vitals;
        }
        liveness.has_ended
    }

    fn on_failure(&mut self, step: &mut Step, kind: JobKind, failure: Failure) {
        let Self { identity, program, tracing, .. } = self;
        program.on_failure(kind, &failure);
        match (kind, &mut program.bursts) {
            _ if failure == Failure::Stalled => {}
            (JobKind::Blocks, Some(bursts)) => {
                bursts.on_read(step.now.nanos, Vec::new(), Vec::new())
            }
            (JobKind::Faults, Some(Bursts { faults: Some(faults), .. })) => {
                faults.stop(step, failure.to_string())
            }
            _ => {}
        }
        let is_first =
            kind == JobKind::Open || kind == JobKind::Mappings && !program.mappings.is_seeded;
        if is_first && failure == Failure::Stalled && tracing.held {
            // It is let go before its probes are in.
            program.losses.add(Missed::StartOfExec, 1);
        } else if is_first && failure != Failure::Stalled {
            program.phase = Phase::Untraceable;
            let why = match failure {
                // It ended just after an exec, and the figures so far are all there is to tell.
                Failure::Gone if identity.target.is_some() && program.execs != 0 => return,
                Failure::Gone => format!("process {} has already exited", identity.pid),
                _ => failure.to_string(),
            };
            tracing.refuse(step, program, why);
        } else if kind == JobKind::Prepare && failure != Failure::Gone {
            tracing.refuse(step, program, failure.to_string());
        }
    }
}
