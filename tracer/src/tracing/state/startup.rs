//! The steps from the first sight of a program to its being traced.

use super::program::{Phase, Program};
use super::step::Step;
use crate::process::Target;
use crate::tracing::jobs::Job;

pub struct Start {
    /// A parent in whose memory the process may still be running.
    pub vfork_parent: Option<Target>,
    /// Whether whole stacks will be walked.
    pub whole: bool,
    pub reads_resident: bool,
}

/// Moves on to the next phase, if the program has finished the present one. Returns whether it did.
pub fn advance(program: &mut Program, step: &mut Step, start: &Start) -> bool {
    let Program { mappings, code, runtimes, .. } = program;
    program.phase = match program.phase {
        Phase::New => {
            step.start(Job::Open { vfork_parent: start.vfork_parent });
            Phase::Opening
        }
        Phase::Opened => {
            if start.reads_resident {
                mappings.resident_readings.want();
            }
            Phase::Reading(mappings.want_owners())
        }
        Phase::Reading(run) if mappings.readings.is_over(run) => Phase::LoadingFiles,
        Phase::LoadingFiles if code.is_settled(start.whole) => {
            match mappings.has_changed_since_reading(&step.book) {
                true => Phase::ReadingAgain(mappings.want_owners()),
                false => Phase::AskingRuntimes(runtimes.poll_all(None)),
            }
        }
        Phase::ReadingAgain(run) if mappings.readings.is_over(run) => {
            Phase::AskingRuntimes(runtimes.poll_all(None))
        }
        Phase::AskingRuntimes(run) if runtimes.runs.is_over(run) => {
            // Until now, mappings were still changing owners.
            mappings.space.regions.restart_peaks();
            program.first_committed = program.peak_without_binaries();
            Phase::Running
        }
        _ => return false,
    };
    true
}
