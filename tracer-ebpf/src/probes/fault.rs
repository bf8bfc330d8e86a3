//! Large blocks, found without a uprobe: one function writes to many new pages in a row.
//!
//! Single faults say less, since a small leak takes the holes that other blocks left, and those then
//! touch the new pages. Only a sample of them is reported.

use aya_ebpf::helpers;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use tracer_common::book::flag;
use tracer_common::event::Kind;
use tracer_common::limits::{FAULTS_PER_SAMPLE, PAGES_IN_A_RUN};

use crate::arch::{PAGE, Saved, fault};
use crate::thread::{PageRun, want};
use crate::{atomic, events, kernel, target, walk};

/// The longest time between two faults of one run.
const GAP_NANOS: u64 = 200_000;

/// For both `page_fault_user` and `page_fault_kernel`. Every fault on the host passes its first test.
#[raw_tracepoint]
fn on_page_fault(context: RawTracePointContext) -> u32 {
    let code: u64 = context.arg(2);
    if fault::is_first_write(code) {
        note(context.arg(0), fault::is_in_user_mode(code));
    }
    0
}

#[inline(always)]
fn note(address: u64, is_in_user_mode: bool) -> Option<()> {
    let book = target::book().filter(|book| target::flags(book) & flag::FAULTS != 0)?;
    atomic::add(&mut target::work(book).faults, 1);
    // SAFETY: both helpers only return addresses.
    let saved =
        Saved(unsafe { helpers::bpf_task_pt_regs(helpers::bpf_get_current_task_btf()) } as u64);
    // No other program of ours can be running in such a call, and using the thread's scratch space.
    if !is_in_user_mode && !saved.is_in_a_read() {
        return None;
    }
    let thread = target::thread(book)?;
    let (page, registers, now) = (address & !(PAGE - 1), saved.frame(), kernel::now());
    let run = &mut thread.run;
    // `memset` and `memcpy` may work backwards, or begin a page ahead.
    let is_near = page + 2 * PAGE >= run.start && page <= run.end + PAGE;
    if !is_near || run.sp != registers.sp || now.wrapping_sub(run.at) > GAP_NANOS {
        *run = PageRun { start: page, end: page, sp: registers.sp, ..PageRun::default() };
    }
    (run.start, run.end) = (run.start.min(page), run.end.max(page + PAGE));
    (run.at, run.faults) = (now, run.faults + 1);
    let is_sample =
        run.faults < PAGES_IN_A_RUN && kernel::random().is_multiple_of(FAULTS_PER_SAMPLE);
    if is_sample || run.faults == PAGES_IN_A_RUN {
        // The walk takes each address for a return address, and looks one byte before it.
        thread.walk.registers = registers;
        thread.walk.registers.pc += u64::from(is_in_user_mode);
        walk::run(book, thread, want::SITE);
        walk::register_site(book, thread);
        let run = &mut thread.run;
        (run.owner, run.site, run.at) = (thread.walk.owner, thread.walk.site, kernel::now());
    }
    let (run, event) = (&mut thread.run, &mut thread.event.head);
    (event.address, event.length) = (page, 0);
    // A long run is told of each time that it has grown by a sixteenth.
    if run.faults >= PAGES_IN_A_RUN.max(run.told + run.told / 16) {
        (event.address, event.length, run.told) = (run.start, run.end - run.start, run.faults);
    } else if !is_sample {
        return None;
    }
    (event.owner, event.site) = (run.owner, run.site);
    events::send(book, event, Kind::Touched).then_some(())
}
