//! Counting blocks: live bytes, peaks, size classes, ages and floors.

use aya_ebpf::bindings::BPF_NOEXIST;
use tracer_common::book::{Book, Loss, flag};
use tracer_common::ledger::{
    Account, Block, Floor, Flow, Gauge, Site, cohort_key, key, size_class,
};
use tracer_common::limits::FLOORS;
use tracer_common::owner::Owner;

use crate::maps::{ACCOUNTS, COHORTS, SITE_ALIASES, SITES, entry, entry_or_zeros};
use crate::{atomic, blocks, kernel, target};

/// Takes a block out of the table, without counting its release. Returns whether it was there.
#[inline(always)]
pub fn take(book: &Book, address: u64, block: &mut Block) -> bool {
    blocks::take(key(book.controls.ledger, address), block)
}

/// Puts a block in the table, without counting it. Returns whether there was room.
#[inline(always)]
pub fn put(book: &mut Book, address: u64, block: &Block) -> bool {
    let stored = blocks::insert(key(book.controls.ledger, address), block, 0);
    if !stored {
        target::lose(book, Loss::Blocks);
    }
    stored
}

#[inline(always)]
pub fn account(book: &mut Book, owner: Owner) -> Option<&'static mut Account> {
    let account = entry_or_zeros(&ACCOUNTS, key(book.controls.ledger, owner.0.into()));
    if account.is_none() {
        target::lose(book, Loss::Accounts);
    }
    account
}

/// Stores and counts a new block.
#[inline(never)]
pub fn acquire(book: &mut Book, address: u64, block: &mut Block) {
    let Some(account) = account(book, block.owner) else { return };
    let tick = kernel::tick();
    block.born = tick as u32;
    let block = &*block;
    if !blocks::insert(key(book.controls.ledger, address), block, BPF_NOEXIST.into()) {
        let mut stale = Block::default();
        if take(book, address, &mut stale) {
            target::lose(book, Loss::Frees);
            release(book, &stale, false);
        }
        if !put(book, address, block) {
            return;
        }
    }
    let (flow, process_peak) = (flow_of(block), atomic::load(&book.heap.peak_bytes));
    grow(&mut book.heap, flow.bytes, flow.count);
    grow(&mut account.heap, flow.bytes, flow.count);
    if let Some(class) = account.classes.get_mut(class_of(block)) {
        count(&mut class.allocated, flow);
    }
    match entry_or_zeros(&COHORTS, cohort_key(book.controls.ledger, tick, block.owner)) {
        Some(cohort) => _ = atomic::add(&mut cohort.born, flow.bytes),
        None => target::lose(book, Loss::Cohorts),
    }
    if let Some(site) = site_of(book, account, block) {
        let floor = floor_of(site, tick);
        remember_peak(site, process_peak);
        count(&mut site.allocated, flow);
        let live = grow(&mut site.heap, flow.bytes, flow.count);
        floor.lowest = floor.lowest.min(live);
    }
}

/// Counts the release of a block that is out of the table.
///
/// If it is `replaced` at once by a block of the same site, the moment between the two is no floor.
#[inline(never)]
pub fn release(book: &mut Book, block: &Block, replaced: bool) {
    let ledger = book.controls.ledger;
    let Some(account) = entry(&ACCOUNTS, key(ledger, block.owner.0.into())) else { return };
    let (flow, tick) = (flow_of(block), kernel::tick());
    shrink(&mut book.heap, flow);
    shrink(&mut account.heap, flow);
    if let Some(class) = account.classes.get_mut(class_of(block)) {
        count(&mut class.freed, flow);
    }
    let age = core::hint::black_box(u64::from((tick as u32).wrapping_sub(block.born)));
    if let Some(cohort) = entry(&COHORTS, cohort_key(ledger, block.born.into(), block.owner))
        && let Some(died) = cohort.died.get_mut(age as usize)
    {
        atomic::add(died, flow.bytes);
    }
    if let Some(site) = site_of(book, account, block) {
        let floor = floor_of(site, tick);
        remember_peak(site, book.heap.peak_bytes);
        let live = shrink(&mut site.heap, flow);
        if !replaced {
            floor.lowest = floor.lowest.min(live);
        }
    }
}

/// Counts pool memory, which is carved from memory that is counted already.
#[inline(always)]
pub fn grow_arena(book: &mut Book, owner: Owner, flow: Flow) {
    if let Some(account) = account(book, owner) {
        grow(&mut account.arena, flow.bytes, flow.count);
        grow(&mut book.arena, flow.bytes, flow.count);
    }
}

#[inline(always)]
pub fn shrink_arena(book: &mut Book, owner: Owner, flow: Flow) {
    if let Some(account) = entry(&ACCOUNTS, key(book.controls.ledger, owner.0.into())) {
        shrink(&mut account.arena, flow);
        shrink(&mut book.arena, flow);
    }
}

#[inline(always)]
pub fn count(total: &mut Flow, flow: Flow) {
    atomic::add(&mut total.bytes, flow.bytes);
    atomic::add(&mut total.count, flow.count);
}

/// Returns the live bytes.
#[inline(always)]
fn grow(gauge: &mut Gauge, bytes: u64, count: u64) -> u64 {
    let count = atomic::add(&mut gauge.count, count);
    let bytes = atomic::add(&mut gauge.bytes, bytes);
    if atomic::raise(&mut gauge.peak_bytes, bytes) {
        gauge.peak_count = count;
    }
    bytes
}

#[inline(always)]
fn shrink(gauge: &mut Gauge, flow: Flow) -> u64 {
    atomic::subtract(&mut gauge.count, flow.count);
    atomic::subtract(&mut gauge.bytes, flow.bytes)
}

#[inline(always)]
fn flow_of(block: &Block) -> Flow {
    Flow { bytes: block.size.wrapping_mul(block.weight), count: block.weight }
}

#[inline(always)]
fn class_of(block: &Block) -> usize {
    // Hidden from the compiler, which would drop the bounds check that the verifier wants.
    core::hint::black_box(size_class(block.size))
}

#[inline(always)]
fn site_of<'a>(book: &Book, account: &'a mut Account, block: &Block) -> Option<&'a mut Site> {
    match block.site {
        0 if book.controls.flags & flag::HEAP_SITES != 0 => Some(&mut account.without_stack),
        0 => None,
        // A site may have been removed as a duplicate while the block's call was in progress.
        site => entry(&SITES, site).or_else(|| entry(&SITES, *entry(&SITE_ALIASES, site)?)),
    }
}

/// At a site's first change after a peak of the process, its live bytes are still those of that peak.
#[inline(always)]
fn remember_peak(site: &mut Site, process_peak: u64) {
    if site.process_peak != process_peak {
        (site.at_process_peak, site.process_peak) = (site.heap.bytes, process_peak);
    }
}

/// The site's record of this tick, begun if this is its first change.
#[inline(always)]
fn floor_of(site: &mut Site, tick: u64) -> &'static mut Floor {
    let live = site.heap.bytes;
    // SAFETY: the site is a map value, which outlives the program, and nothing else borrows this field.
    let floor = unsafe { &mut *core::ptr::from_mut(&mut site.floors[tick as usize % FLOORS]) };
    if floor.tick != tick {
        *floor = Floor { tick, opening: live, lowest: live };
    }
    floor
}
