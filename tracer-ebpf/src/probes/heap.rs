//! Uprobes on the allocator. A release is recorded at entry and an acquisition at return, because another
//! thread may reuse an address in between.

use aya_ebpf::macros::{uprobe, uretprobe};
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use tracer_common::book::{Book, flag};
use tracer_common::event::Kind;
use tracer_common::ledger::Block;
use tracer_common::owner::Owner;
use tracer_common::probe::Call;
use tracer_common::sampling;
use tracer_common::table::{CLAIMED, UNKNOWN_WORDS};
use tracer_common::unwind::Registers;

use super::pool;
use crate::arch::{Hit, WORD};
use crate::thread::{Settled, Thread};
use crate::{events, kernel, ledger, tables, target, walk};

/// The entry of a function that releases.
#[uprobe]
fn on_release(context: ProbeContext) -> u32 {
    let hit = Hit::new(context.regs);
    let Some(book) = target::heap_book(hit.cookie) else { return 0 };
    let (pointer, mut block) = (hit.argument(0), Block::default());
    if !hit.cookie.is(Call::Free) {
        pool::release(book, hit.cookie, pointer);
    } else if pointer != 0 && ledger::take(book, pointer, &mut block) {
        ledger::release(book, &block, false);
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

#[inline(always)]
fn begin(hit: Hit, diverted: bool) -> Option<()> {
    let book = target::heap_book(hit.cookie)?;
    let thread = target::thread(book)?;
    let is_pool = hit.cookie.is(Call::PoolAllocate);
    let call = if is_pool { &mut thread.pool } else { &mut thread.heap };
    let slot = hit.return_slot();
    if call.encloses(slot) {
        return None;
    }
    (call.slot, call.cookie, call.diverted) = (slot, hit.cookie, diverted.into());
    call.return_address = kernel::read_user(slot).unwrap_or(0);
    (call.pointer, call.size) = request(hit);
    if is_pool {
        return None;
    }
    let (pc, fp) = (thread.heap.return_address, hit.frame_pointer());
    thread.walk.registers = Registers { pc, sp: slot + WORD, fp, fp_slot: 0 };
    let has_old = thread.heap.pointer != 0 && !hit.cookie.is(Call::PosixMemalign);
    if !(has_old && ledger::take(book, thread.heap.pointer, &mut thread.old_block)) {
        thread.old_block.weight = 0;
    }
    describe_new_block(book, thread);
    Some(())
}

/// The pointer and the size that a call was given.
#[inline(always)]
fn request(hit: Hit) -> (u64, u64) {
    // A product that overflows makes the call fail; it must only not pass for a request of nothing.
    let product = |a: u64, b: u64| a.wrapping_mul(b).max(a.min(b).min(1));
    let first = hit.argument(0);
    if hit.cookie.is(Call::Malloc) {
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

#[inline(never)]
fn describe_new_block(book: &mut Book, thread: &mut Thread) {
    let (size, tag) = (thread.heap.size, core::mem::take(&mut thread.tag));
    thread.new_block.size = size;
    thread.new_block.weight = match book.controls.sample_bytes {
        0 => 1,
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
    walk::run(book, thread, if for_site { walk::want::SITE } else { 0 });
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
    if thread.heap.slot == slot {
        thread.heap.slot = 0;
        settle(book, thread, hit.result());
    }
    // Both end here if the pool's function ends with a tail call of malloc.
    if thread.pool.slot == slot {
        thread.pool.slot = 0;
        pool::acquire(book, thread, hit.result());
    }
    Some(())
}

#[inline(never)]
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
        ledger::acquire(book, address, new_block);
        claim_mapping(book, thread, address);
    }
}

/// Tells the tracer, once for each, of the mappings without an owner that the allocator hands blocks out of.
#[inline(always)]
fn claim_mapping(book: &mut Book, thread: &mut Thread, address: u64) {
    let (table, settled) = (book.controls.unknown, &thread.settled);
    if table == 0 || table == settled.table && (settled.start..settled.end).contains(&address) {
        return;
    }
    // The table covers every address: a stretch that needs no claim is marked as claimed.
    let index = tables::find(&mut thread.search, table, UNKNOWN_WORDS, address);
    let start = tables::read(table, index);
    let Some(end) = tables::word(table, index + 1) else { return };
    thread.event.head.address = address;
    if *end & CLAIMED != 0 || events::send(book, &mut thread.event.head, Kind::Claim) {
        *end |= CLAIMED;
        thread.settled = Settled { table, start, end: *end & !CLAIMED };
    }
}
