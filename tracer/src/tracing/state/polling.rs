//! What is checked ten times a second, because no event may tell of it.

use tracer_common::book::Book;

use super::level::ProbeControl;
use super::program::{Phase, Program};
use super::step::Step;

/// False for an idle process at `maps`, of which there may be thousands.
pub fn is_needed(program: &Program, tracing: &ProbeControl, book: &Book) -> bool {
    let has_news = (book.end, book.execs) != (0, program.execs)
        || program.code.is_behind(book.code_generation)
        || program.mappings.lacks_events(book);
    let is_probed =
        program.heap.wants_probes() || program.bursts.is_some() || !tracing.probes.are_all_out();
    has_news || is_probed || program.runtimes.need_polling()
}

/// `earlier` is the book as it was before the last events were taken, so whatever it shows and they
/// did not is news whose event was lost.
pub fn run(program: &mut Program, tracing: &mut ProbeControl, step: &mut Step, earlier: &Book) {
    let lacks_code = program.code.is_behind(earlier.code_generation);
    if program.phase == Phase::Running && (lacks_code || program.mappings.lacks_events(earlier)) {
        program.has_unheld_code |= lacks_code;
        program.mappings.readings.want();
    }
    let probes = &mut tracing.probes;
    if probes.scope().is_some() && earlier.late_thread_exits != 0 || probes.hang_on_a_worker() {
        program.vitals_readings.want();
    }
    probes.clear_children(step);
    program.runtimes.poll_those_that_asked();
    if program.heap.is_live() {
        tracing.check_cost(step, program);
    }
}
