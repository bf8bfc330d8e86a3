//! Whether those who wait for a process can go on: a snapshot, an attach, or a held thread.

use std::time::Duration;

use super::level::ProbeControl;
use super::program::{Phase, Program};
use crate::tracing::settings::Config;

/// The runs that a snapshot waits for.
#[derive(Clone, Copy)]
pub struct PendingReadings {
    execs: u64,
    vitals: u64,
    resident: u64,
    runtimes: u64,
    /// A snapshot that reads no resident figures must be quick, and takes a program as it finds it.
    waits_for_start: bool,
}

/// Asks for the vitals, and for resident and runtime figures unless they are younger than `max_age`.
pub fn refresh(program: &mut Program, now: u64, max_age: Duration) -> PendingReadings {
    let waits_for_start = max_age != Duration::MAX;
    let resident = program.mappings.resident.as_ref();
    let is_stale = waits_for_start && resident.is_none_or(|it| it.age(now) >= max_age);
    program.wants_anonymous |= waits_for_start;
    PendingReadings {
        execs: program.execs,
        vitals: program.vitals_readings.want(),
        resident: if is_stale { program.mappings.resident_readings.want() } else { 0 },
        runtimes: program.runtimes.poll_all(Some(max_age)),
        waits_for_start,
    }
}

/// Whether a snapshot has nothing more to wait for.
pub fn is_fresh(program: &Program, tracing: &ProbeControl, ticket: PendingReadings) -> bool {
    let Program { phase, mappings, runtimes, vitals_readings, .. } = program;
    let has_resident = |is_read: bool| is_read || mappings.readings.is_stalled();
    match phase {
        Phase::Untraceable => true,
        Phase::Running if ticket.execs == program.execs => {
            vitals_readings.is_over(ticket.vitals)
                && runtimes.runs.is_over(ticket.runtimes)
                // The probes of bursts come and go all the time, and on some kernels slowly.
                && (!ticket.waits_for_start || program.bursts.is_some() || tracing.is_settled(program))
                && has_resident(mappings.resident_readings.is_over(ticket.resident))
        }
        // The program began after the snapshot was asked for, so its first readings will do.
        Phase::Running => {
            let readings = &mappings.resident_readings;
            has_resident(!readings.is_running() || readings.is_stalled())
        }
        _ => !ticket.waits_for_start && mappings.is_seeded || start_hangs(program),
    }
}

/// Whether all that the tracer knows of has been acted on, or cannot be.
pub fn is_settled(program: &Program, tracing: &ProbeControl, config: &Config) -> bool {
    let whole = tracing.walks_whole_stacks(program, config);
    let is_done = match program.phase {
        Phase::Running => program.code.is_settled(whole) && program.runtimes.are_polled(),
        Phase::Untraceable => true,
        _ => false,
    };
    is_done && tracing.is_settled(program) || start_hangs(program)
}

pub fn start_hangs(program: &Program) -> bool {
    program.phase != Phase::Running
        && (program.is_opening_stalled || program.mappings.readings.is_stalled())
}
