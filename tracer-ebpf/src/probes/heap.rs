//! Uprobes on the allocator. A release is recorded at entry and an acquisition at return, because another
//! thread may reuse an address in between.

use aya_ebpf::macros::{uprobe, uretprobe};
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use tracer_common::book::{Book, Loss, flag};
use tracer_common::event::Kind;
use tracer_common::ledger::{Block, key};
use tracer_common::owner::Owner;
use tracer_common::probe::Call;
use tracer_common::sampling;
use tracer_common::table::{CLAIMED, UNKNOWN_WORDS};
use tracer_common::unwind::Registers;

use super::{burst, pool, string};
use crate::arch::{Hit, WORD};
use crate::nesting::{self, relation};
use crate::thread::{ClaimedRange, Thread, want};
use crate::{atomic, events, kernel, ledger, tables, target, walk};

/// So many of a thread's mallocs are followed to their end, to see whether they call others.
const MALLOCS_FOLLOWED_FIRST: u64 = 16;

/// The entry of a function that releases.
#[uprobe]
fn on_release(context: ProbeContext) -> u32 {
    let hit = Hit::new(context.regs);
    let Some(book) = target::heap_book(hit.cookie) else { return 0 };
    let (pointer, mut block) = (hit.argument(0), Block::default());
    if burst::is_on(book) {
        if let Some(thread) =
            target::thread(book).filter(|_| hit.cookie.is(Call::Free) && pointer != 0)
        {
            burst::freed(book, thread, pointer);
        }
    } else if !hit.cookie.is(Call::Free) {
        pool::release(book, hit.cookie, pointer);
    } else if pointer != 0 && ledger::take(book, pointer, &mut block) {
        ledger::release(book, &block, false);
    } else if pointer != 0 {
        atomic::add(&mut target::work(book).unknown_frees, 1);
    }
    0
}

/// The entry of a function that allocates, and has a return probe.
#[uprobe]
fn on_call(context: ProbeContext) -> u32 {
    begin(Hit::new(context.regs), true);
    0
}

/// The entry of a function that allocates, and has a probe on each exit.
#[uprobe]
fn on_throwing_call(context: ProbeContext) -> u32 {
    begin(Hit::new(context.regs), false);
    0
}

/// The entry and the return of a function that allocates, in a uprobe session. At the entry, a
/// result of 1 tells the kernel to leave the return address alone.
///
/// aya's `uprobe` attribute would throw that result away.
// SAFETY: no other program has this name, and the section is the one that aya reads uprobes from.
#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe")]
fn on_call_or_return(context: *mut core::ffi::c_void) -> u32 {
    let hit = Hit::new(ProbeContext::new(context).regs);
    if hit.is_return() {
        finish(hit);
        return 0;
    }
    let Some(thread) = begin(hit, true) else { return 1 };
    (hit.cookie.is(Call::Malloc) && leave_if_unsampled(thread)).into()
}

/// Spares a malloc that is not sampled the trap at its return. Returns whether it has.
#[inline(always)]
fn leave_if_unsampled(thread: &mut Thread) -> bool {
    thread.mallocs += 1;
    // A call inside one that is left would pass for a new one, and get a second chance.
    let is_left = thread.new_block.weight == 0
        && thread.suspended.call.slot == 0
        && thread.mallocs > MALLOCS_FOLLOWED_FIRST
        && thread.has_nested_malloc == 0;
    if is_left {
        thread.heap.slot = 0;
    }
    is_left
}

#[uretprobe]
fn on_return(context: RetProbeContext) -> u32 {
    finish(Hit::new(context.regs));
    0
}

#[uprobe]
fn on_exit(context: ProbeContext) -> u32 {
    finish(Hit::new(context.regs));
    0
}

/// Does nothing: the least that a probe can cost.
#[uprobe]
fn on_nothing(_: ProbeContext) -> u32 {
    0
}

#[uretprobe]
fn on_no_return(_: RetProbeContext) -> u32 {
    0
}

/// None if the call is not followed to its end.
#[inline(always)]
fn begin(hit: Hit, diverted: bool) -> Option<&'static mut Thread> {
    let book = target::heap_book(hit.cookie)?;
    let thread = target::thread(book)?;
    let is_pool = hit.cookie.is(Call::PoolAllocate);
    if is_pool && burst::is_on(book) {
        return None;
    }
    let slot = hit.return_slot();
    let pc = kernel::read_user(slot).unwrap_or(0);
    thread.walk.registers = Registers { pc, sp: slot + WORD, fp: hit.frame_pointer(), fp_slot: 0 };
    let pending = if is_pool { thread.pool.slot } else { thread.heap.slot };
    if pending != 0 && !handle_pending_call(book, thread, slot, is_pool, diverted) {
        return None;
    }
    let call = if is_pool { &mut thread.pool } else { &mut thread.heap };
    (call.slot, call.cookie, call.diverted) = (slot, hit.cookie, diverted.into());
    (call.return_address, call.period) = (pc, period(book));
    (call.pointer, call.size) = request(hit);
    if is_pool {
        return Some(thread);
    }
    let has_old = thread.heap.pointer != 0 && !hit.cookie.is(Call::PosixMemalign);
    if has_old && burst::is_on(book) {
        thread.old_block.weight = 0;
        burst::freed(book, thread, thread.heap.pointer);
    } else if !(has_old && ledger::take(book, thread.heap.pointer, &mut thread.old_block)) {
        thread.old_block.weight = 0;
    } else if thread.heap.size == 0 {
        // It cannot fail, and may leave through `free`, where no exit is probed.
        release_old_block(book, thread);
    }
    describe_new_block(book, thread);
    Some(thread)
}

/// A call that is pending from another period ended while the probes were out.
#[inline(always)]
fn period(book: &Book) -> u64 {
    key(book.controls.ledger, book.controls.burst)
}

/// Deals with the pending call, for a new one at `slot`. Returns whether the new one is to be counted.
#[inline(always)]
fn handle_pending_call(
    book: &mut Book,
    thread: &mut Thread,
    slot: u64,
    is_pool: bool,
    diverted: bool,
) -> bool {
    let pending = if is_pool { &thread.pool } else { &thread.heap };
    if pending.period != period(book) {
        thread.suspended.call.slot = 0;
        return true;
    }
    let relation = nesting::relate(book, thread, slot, is_pool);
    if relation == relation::NESTED {
        let outer = &thread.heap;
        thread.has_nested_malloc |= outer.diverted & u64::from(outer.cookie.is(Call::Malloc));
        return false;
    }
    if !is_pool {
        return suspend_pending_call(book, thread, slot, relation, diverted);
    }
    if relation == relation::INTERRUPTED {
        target::lose(book, Loss::SignalHandler);
    }
    true
}

/// Keeps the pending heap call for later, unless it is over. False if the new call must be skipped.
#[inline(never)]
fn suspend_pending_call(
    book: &mut Book,
    thread: &mut Thread,
    slot: u64,
    relation: u64,
    diverted: bool,
) -> bool {
    let Thread { heap, suspended, .. } = &mut *thread;
    let suspended_waits = nesting::waits_below(&suspended.call, slot);
    let heap_waits = relation == relation::INTERRUPTED && heap.slot < slot;
    if diverted
        && (heap_waits && heap.diverted != 0 || suspended_waits && suspended.call.diverted != 0)
    {
        // The kernel takes a return probe higher up for proof that those below it are over, and
        // kills the process when one of them fires after all.
        target::lose(book, Loss::SignalHandler);
        return false;
    }
    if suspended.call.slot <= slot && !suspended_waits {
        suspended.call.slot = 0;
    }
    if relation == relation::OVER {
        release_old_block(book, thread);
        return true;
    }
    if suspended.call.slot != 0 && suspended.by_signal != 0 {
        target::lose(book, Loss::SignalHandler);
    }
    let Thread { heap, suspended, old_block, new_block, .. } = thread;
    (suspended.call, suspended.old_block, suspended.new_block) = (*heap, *old_block, *new_block);
    suspended.by_signal = (relation == relation::INTERRUPTED || heap.diverted != 0).into();
    true
}

/// Makes the suspended call the pending one again.
#[inline(never)]
fn resume(thread: &mut Thread) {
    let Thread { heap, suspended, old_block, new_block, .. } = thread;
    (*heap, *old_block, *new_block) = (suspended.call, suspended.old_block, suspended.new_block);
    suspended.call.slot = 0;
}

#[inline(always)]
fn release_old_block(book: &mut Book, thread: &mut Thread) {
    if thread.old_block.weight != 0 {
        ledger::release(book, &thread.old_block, false);
        thread.old_block.weight = 0;
    }
}

/// The pointer and the size that a call was given.
#[inline(always)]
fn request(hit: Hit) -> (u64, u64) {
    // A product that overflows makes the call fail; it must only not pass for a request of nothing.
    let product = |a: u64, b: u64| a.wrapping_mul(b).max(a.min(b).min(1));
    let first = hit.argument(0);
    if hit.cookie.is(Call::Malloc) || hit.cookie.is(Call::Strdup) {
        return (0, first);
    }
    let second = hit.argument(1);
    if hit.cookie.is(Call::Calloc) {
        (0, product(first, second))
    } else if hit.cookie.is(Call::ReallocArray) {
        (first, product(second, hit.argument(2)))
    } else if hit.cookie.is(Call::PoolAllocate) {
        (second, first)
    } else {
        (first, second)
    }
}

#[inline(always)]
fn describe_new_block(book: &mut Book, thread: &mut Thread) {
    let (size, tag) = (thread.heap.size, core::mem::take(&mut thread.tag));
    thread.new_block.size = size;
    thread.new_block.weight = match book.controls.sample_bytes {
        0 => 1,
        // Its size is not known yet, so it is always recorded.
        _ if thread.heap.cookie.is(Call::Strdup) => 1,
        interval => sampling::weight(size, interval, kernel::random()),
    };
    if thread.new_block.weight == 0 {
        return;
    }
    let for_site = book.controls.flags & flag::HEAP_SITES != 0;
    if tag != Owner::UNKNOWN && !for_site {
        (thread.new_block.owner, thread.new_block.site) = (tag, 0);
        return;
    }
    walk::run(book, thread, if for_site { want::SITE } else { 0 });
    if tag != Owner::UNKNOWN {
        thread.walk.owner = tag;
    }
    if for_site {
        walk::register_site(book, thread);
    }
    (thread.new_block.owner, thread.new_block.site) = (thread.walk.owner, thread.walk.site);
}

#[inline(always)]
fn finish(hit: Hit) -> Option<()> {
    // A return probe shares its cookie with the entry, but is never single-stepped.
    let cost = if hit.cookie.at_ret() { hit.cookie } else { tracer_common::probe::Cookie(0) };
    let book = target::heap_book(cost).filter(|_| hit.leaves())?;
    let thread = target::known_thread(book)?;
    let slot = hit.spent_return_slot();
    if thread.suspended.call.slot == slot {
        resume(thread);
    }
    if thread.heap.slot == slot {
        thread.heap.slot = 0;
        if thread.heap.period == period(book) {
            settle(book, thread, hit.result());
        }
        if thread.suspended.call.slot != 0 {
            resume(thread);
        }
    }
    // Both end here if the pool's function ends with a tail call of malloc.
    if thread.pool.slot == slot {
        thread.pool.slot = 0;
        pool::acquire(book, thread, hit.result());
    }
    Some(())
}

#[inline(always)]
fn settle(book: &mut Book, thread: &mut Thread, result: u64) {
    let Thread { heap: call, old_block, new_block, .. } = thread;
    let address = if call.cookie.is(Call::PosixMemalign) {
        if result as u32 == 0 { kernel::read_user(call.pointer).unwrap_or(0) } else { 0 }
    } else if call.cookie.is(Call::ResizeInPlace) {
        if result >= call.size { call.pointer } else { 0 }
    } else {
        result
    };
    let acquired = address != 0 && new_block.weight != 0;
    if old_block.weight != 0 {
        let failed = address == 0 && call.size != 0;
        if !(failed && ledger::put(book, call.pointer, old_block)) {
            ledger::release(book, old_block, acquired && old_block.site == new_block.site);
        }
    }
    if acquired {
        if call.cookie.is(Call::Strdup) {
            string::measure(address, &mut new_block.size);
        }
        match burst::is_on(book) {
            true => burst::allocated(book, thread, address),
            false => ledger::acquire(book, address, new_block),
        }
        claim_mapping(book, thread, address);
    }
}

/// Tells the tracer, once for each, of the mappings without an owner that the allocator hands blocks out of.
#[inline(always)]
fn claim_mapping(book: &mut Book, thread: &mut Thread, address: u64) {
    let (table, claimed) = (book.controls.unknown, &thread.claimed);
    if table == 0 || table == claimed.table && (claimed.start..claimed.end).contains(&address) {
        return;
    }
    // The table covers every address: a stretch that needs no claim is marked as claimed.
    let index = tables::find(&mut thread.search, table, UNKNOWN_WORDS, address);
    let start = tables::read(table, index);
    let Some(end) = tables::word(table, index + 1) else { return };
    thread.event.head.address = address;
    if *end & CLAIMED != 0 || events::send(book, &mut thread.event.head, Kind::Claim) {
        *end |= CLAIMED;
        thread.claimed = ClaimedRange { table, start, end: *end & !CLAIMED };
    }
}
