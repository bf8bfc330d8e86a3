//! Fork, exec and exit. What must not be lost goes in the book; the event only wakes the tracer.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::debug;
use tracer_common::book::{ENDED, OOM_KILLED, flag};
use tracer_common::event::{Event, Kind};

use crate::kernel::{self, field};
use crate::maps::{PROCESSES, THREADS};
use crate::{atomic, events, target};

/// The whole process is on its way out.
const SIGNAL_GROUP_EXIT: u64 = 4;

#[raw_tracepoint]
fn on_fork(context: RawTracePointContext) -> u32 {
    let Some(book) = target::book() else { return 0 };
    let (parent, child): (u64, u64) = (context.arg(0), context.arg(1));
    let child_pid = kernel::pid_of(child);
    if book.controls.flags & flag::FORKS != 0 && child_pid != kernel::current_pid() {
        let shared = field(parent, |it| &it.task_mm) == field(child, |it| &it.task_mm);
        let mut event =
            Event { argument: child_pid.into(), flags: shared.into(), ..Event::default() };
        events::send(book, &mut event, Kind::Fork);
    }
    0
}

#[raw_tracepoint]
fn on_exec(context: RawTracePointContext) -> u32 {
    let Some(book) = target::book() else { return 0 };
    let execs = atomic::add(&mut book.execs, 1);
    // A thread that execs takes over the main thread's id.
    let _ = THREADS.remove(target::thread_key(book, context.arg::<u64>(1) as u32));
    events::send(book, &mut Event { argument: execs, ..Event::default() }, Kind::Exec);
    debug!(&context, "process {} runs a new program", kernel::current_pid());
    0
}

#[raw_tracepoint]
fn on_thread_exit(context: RawTracePointContext) -> u32 {
    let Some(book) = target::book() else { return 0 };
    let _ = THREADS.remove(target::thread_key(book, kernel::thread_id()));
    let (task, ids) = (kernel::current_task(), bpf_get_current_pid_tgid());
    let signal = field(task, |it| &it.task_signal);
    if field(signal, |it| &it.signal_live) as u32 == 0 {
        let status = match field(signal, |it| &it.signal_group_exit_code) as u32 {
            0 => field(task, |it| &it.task_exit_code) as u32,
            status => status,
        };
        let oom = if field(signal, |it| &it.signal_oom_mm) != 0 { OOM_KILLED } else { 0 };
        book.end = ENDED | oom | u64::from(status);
        // Before the pid can be reused.
        let _ = PROCESSES.remove(kernel::current_pid());
        let pid = kernel::current_pid();
        debug!(&context, "process {} ended with status {}", pid, status);
    } else if field(signal, |it| &it.signal_flags) & SIGNAL_GROUP_EXIT != 0 {
        return 0;
    } else if ids as u32 == (ids >> 32) as u32 || book.late_thread_exits != 0 {
        atomic::add(&mut book.late_thread_exits, 1);
    } else {
        return 0;
    }
    events::send(book, &mut Event { argument: book.end, ..Event::default() }, Kind::Exit);
    0
}
