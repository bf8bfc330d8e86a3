//! Mapping calls, seen at the system call tracepoints or at their own functions.

use core::ffi::c_void;

use aya_ebpf::helpers;
use aya_ebpf::macros::{fentry, fexit, raw_tracepoint};
use aya_ebpf::programs::{FEntryContext, FExitContext, RawTracePointContext};
use tracer_common::event::Kind;

use super::mapping::{self, changes_mappings};
use crate::arch::{Saved, syscall::*};
use crate::kernel::{self, DONE, GO_ON, repeat};
use crate::thread::Thread;
use crate::{events, target, vma_tree};

const LARGEST_ERRNO: u64 = 4095;
/// A search without the lock fails only if it crosses a change to the very nodes that it reads.
const MOST_SEARCHES: u32 = 16;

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
    if mapping::any_in_progress() && changes_mappings(registers.syscall_number()) {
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

/// A release is sent before the call, since another thread may reuse the addresses before it returns.
#[inline(always)]
fn enter(registers: Saved, number: u64) -> Option<()> {
    let book = target::book()?;
    let thread = mapping::begin(book, registers, number)?;
    mapping::send_release(book, &mut thread.event.head, number);
    Some(())
}

#[inline(always)]
fn leave(registers: Saved, result: u64) -> Option<()> {
    let book = target::book()?;
    let thread = target::known_thread(book)?;
    let number = core::mem::take(&mut thread.syscall).checked_sub(1)?;
    if result < LARGEST_ERRNO.wrapping_neg() {
        if number == SHMAT {
            measure_segment(thread, result);
        }
        mapping::report(book, thread, registers, number, result);
    } else if matches!(number, MUNMAP | MREMAP | SHMDT) {
        events::send(book, &mut thread.event.head, Kind::Undo);
    }
    mapping::end(book)
}

/// shmat does not say how much it mapped. The length stays 0 if the address space is locked and no
/// search finds the segment, as on a kernel without a tree of mappings (before Linux 6.1).
#[inline(always)]
fn measure_segment(mut thread: &mut Thread, address: u64) {
    extern "C" fn measure(_: u64, vma: u64, thread: &mut &mut Thread) -> u64 {
        let event = &mut thread.event.head;
        event.length = kernel::field(vma, |it| &it.vma_end).wrapping_sub(event.address);
        0
    }
    extern "C" fn search_tree(_: u64, thread: &mut &mut Thread) -> u64 {
        let (address, lookup) = (thread.event.head.address, &mut thread.locked.lookup);
        vma_tree::find(lookup, address);
        let vma = lookup.entry;
        if kernel::field(vma, |it| &it.vma_start) != address {
            return GO_ON;
        }
        measure(0, vma, thread);
        DONE
    }
    (thread.event.head.address, thread.event.head.length) = (address, 0);
    let state = core::ptr::from_mut(&mut thread).cast();
    // SAFETY: the helper calls `measure` with the task, its VMA and `state`, which outlives it.
    let (task, error) = unsafe {
        let task = helpers::bpf_get_current_task_btf();
        (task as u64, helpers::bpf_find_vma(task, address, measure as *mut c_void, state, 0))
    };
    // The lock may be another thread's, or that of anyone who places a uprobe in a mapped file.
    if error != 0 && kernel::offset(|it| &it.tree_root) != 0 {
        let mm = kernel::field(task, |it| &it.task_mm);
        thread.locked.lookup.tree = mm + u64::from(kernel::offset(|it| &it.mm_tree));
        repeat(MOST_SEARCHES, search_tree, &mut thread);
    }
}
