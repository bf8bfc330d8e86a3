//! The system calls that change the address space, seen at the tracepoints or at their own functions.

use core::ffi::c_void;

use aya_ebpf::helpers;
use aya_ebpf::macros::{fentry, fexit, raw_tracepoint};
use aya_ebpf::programs::{FEntryContext, FExitContext, RawTracePointContext};
use tracer_common::book::{Book, flag};
use tracer_common::event::{Event, IN_MEMORY_FILE, Kind};
use tracer_common::owner::Owner;

use super::library;
use crate::arch::{Saved, syscall::*};
use crate::maps::{CALLS_IN_PROGRESS, element};
use crate::thread::{Thread, found, want};
use crate::{atomic, events, kernel, nesting, target, walk};

const PROT_EXEC: u64 = 4;
const MAP_ANONYMOUS: u64 = 0x20;
const LARGEST_ERRNO: u64 = 4095;

#[inline(always)]
fn changes_mappings(number: u64) -> bool {
    matches!(number, MMAP | MPROTECT | MUNMAP | BRK | MREMAP | SHMAT | SHMDT | PKEY_MPROTECT)
}

/// Every system call on the host passes the first test here, and that of `on_sys_exit`.
#[raw_tracepoint]
fn on_sys_enter(context: RawTracePointContext) -> u32 {
    let number: u64 = context.arg(1);
    if changes_mappings(number) {
        enter(Saved(context.arg(0)), number);
    }
    0
}

#[raw_tracepoint]
fn on_sys_exit(context: RawTracePointContext) -> u32 {
    let registers = Saved(context.arg(0));
    let awaited = element(&CALLS_IN_PROGRESS, 0).is_some_and(|calls| *calls != 0);
    if awaited && changes_mappings(registers.syscall_number()) {
        leave(registers, context.arg(1));
    }
    0
}

/// Loaded once for each system call's function, whose one argument is the saved registers.
#[fentry]
fn on_syscall_begin(context: FEntryContext) -> u32 {
    let registers = Saved(context.arg(0));
    let number = registers.syscall_number();
    if changes_mappings(number) {
        enter(registers, number);
    }
    0
}

#[fexit]
fn on_syscall_end(context: FExitContext) -> u32 {
    leave(Saved(context.arg(0)), context.arg(1));
    0
}

#[inline(always)]
fn enter(registers: Saved, number: u64) -> Option<()> {
    let book = target::book().filter(|_| registers.is_64_bit())?;
    let thread = target::thread(book)?;
    thread.syscall = number + 1;
    atomic::add(element(&CALLS_IN_PROGRESS, 0)?, 1);
    atomic::add(&mut book.calls_started, 1);
    let event = &mut thread.event.head;
    (event.address, event.length) = (registers.syscall_argument(0), registers.syscall_argument(1));
    (event.argument, event.flags) = (registers.syscall_argument(2), registers.syscall_argument(3));
    (event.owner, event.site) = (Owner::UNKNOWN, 0);
    let release = match number {
        MUNMAP => Kind::Unmap,
        MREMAP => Kind::RemapBegin,
        SHMDT => Kind::ShmDetach,
        _ => return None,
    };
    events::send(book, event, release).then_some(())
}

#[inline(always)]
fn leave(registers: Saved, result: u64) -> Option<()> {
    let book = target::book()?;
    let thread = target::known_thread(book)?;
    let number = core::mem::take(&mut thread.syscall).checked_sub(1)?;
    report(book, thread, registers, number, result);
    atomic::add(&mut book.calls_finished, 1);
    atomic::subtract(element(&CALLS_IN_PROGRESS, 0)?, 1);
    Some(())
}

#[inline(always)]
fn report(book: &mut Book, thread: &mut Thread, registers: Saved, number: u64, result: u64) {
    let failed = result >= LARGEST_ERRNO.wrapping_neg();
    let event = &mut thread.event.head;
    let kind = match number {
        MUNMAP | MREMAP | SHMDT if failed => Kind::Undo,
        _ if failed => return,
        MUNMAP => return library::note_unmapping(book, event),
        MPROTECT | PKEY_MPROTECT => Kind::Protect,
        MMAP => Kind::Map,
        BRK => Kind::Brk,
        MREMAP => {
            event.length = event.argument;
            Kind::RemapEnd
        }
        SHMAT => {
            measure_segment(event, result);
            Kind::ShmAttach
        }
        _ => return,
    };
    event.kind = kind as u32;
    if !matches!(kind, Kind::Undo | Kind::Protect) {
        event.address = result;
        thread.walk.registers = registers.frame();
        find_owner(book, thread);
    }
    let event = &mut thread.event.head;
    let mut dentry = 0;
    if kind == Kind::Map && event.flags & MAP_ANONYMOUS == 0 {
        dentry = library::dentry_of(registers.syscall_argument(4) as u32);
        event.flags |= if library::is_in_memory(dentry) { IN_MEMORY_FILE } else { 0 };
    }
    events::send(book, event, kind);
    if dentry != 0 && event.argument & PROT_EXEC != 0 {
        library::announce(book, thread, dentry, registers.syscall_argument(5));
    }
}

#[inline(never)]
fn find_owner(book: &mut Book, thread: &mut Thread) {
    let in_heap_call = nesting::encloses(&thread.heap, thread.walk.registers.sp);
    let flags = target::flags(book);
    let wanted = |flag, want| if flags & flag != 0 { want } else { 0 };
    let wants = wanted(flag::MAPPING_SITES, want::SITE) | wanted(flag::JVM, want::JVM_PART);
    walk::run(book, thread, wants);
    if in_heap_call || thread.walk.found & found::ALLOCATOR != 0 {
        thread.walk.owner = Owner::ALLOCATOR;
    } else if thread.walk.found & found::THREAD_START != 0 {
        thread.walk.owner = Owner::THREAD;
    }
    if wants & want::SITE != 0 {
        walk::register_site(book, thread);
    }
    (thread.event.head.owner, thread.event.head.site) = (thread.walk.owner, thread.walk.site);
}

/// shmat does not say how much it mapped. The length stays 0 if the address space is locked.
#[inline(always)]
fn measure_segment(mut event: &mut Event, address: u64) {
    extern "C" fn measure(_: u64, vma: u64, event: &mut &mut Event) -> u64 {
        event.length = kernel::field(vma, |it| &it.vma_end).wrapping_sub(event.address);
        0
    }
    (event.address, event.length) = (address, 0);
    let state = core::ptr::from_mut(&mut event).cast();
    // SAFETY: the helper calls `measure` with the task, its VMA and `state`, which outlives it.
    unsafe {
        let task = helpers::bpf_get_current_task_btf();
        helpers::bpf_find_vma(task, address, measure as *mut c_void, state, 0);
    }
}
