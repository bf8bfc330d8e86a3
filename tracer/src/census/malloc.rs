//! The census of glibc's heap: one walk for its classes, and then the search for unreachable blocks.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::classes::Classes;
use super::glibc::{self, Cached, Chunk, HEADER, Layout};
use super::reach::{self, NoVerdict, Observer, Table};
use super::window::Window;
use crate::model::census::{Heap, kind};
use crate::model::scale::human;
use crate::process::memory::{Block, Budget, Memory, PAGE, PageCache, Part, resident};

/// malloc's own totals count them as in use, and so do ours.
const IN_THREAD_CACHES: &str = "freed blocks in thread caches";
const MOST_THREAD_CACHES: usize = 1 << 16;
/// A block of this size may be largely untouched.
const LARGE: u64 = 16 * PAGE;
const QUICK_WALK: Duration = Duration::from_millis(250);
const RESERVED_AT_ONCE: u64 = 1 << 20;

/// The heap's part of the census, and the resident bytes of its blocks that have only a size.
/// `observer` is why unreachable blocks are not looked for, if they are not.
pub fn take(
    memory: &dyn Memory,
    layout: &Layout,
    classes: Classes,
    observer: Result<&dyn Observer, NoVerdict>,
    budget: &Budget,
) -> (Part<'static>, u64) {
    let table = observer.as_ref().map(|_| Table::default()).map_err(NoVerdict::clone);
    let (totals, thread_caches, reserved) = Default::default();
    let mut count = Count { memory, budget, classes, totals, thread_caches, table, reserved };
    let resident = layout.extents().map(|range| resident(memory, range, budget)).sum();
    let (walking, step) = (budget.share(0.9), "reading glibc's heap");
    let began = Instant::now();
    let coverage = glibc::walk(memory, &layout.segments, &walking, step, &mut |it| count.add(&it));
    let (first_count, walk_time) = (count.totals.used, began.elapsed());
    let are_caches_read = count.free_cached(layout);
    let drift = drift(memory, layout, (first_count, walk_time), budget);
    count.adopt_buffers(&coverage.walked);

    let Count { mut classes, totals, thread_caches, table, .. } = count;
    let verdict = table.and_then(|mut table| {
        // The search reads the heap at least twice more.
        if coverage.is_sampled || !are_caches_read || budget.time_left() < walk_time * 2 {
            return Err(NoVerdict::out_of_time());
        }
        let (heap, process) = ((layout, &thread_caches[..]), (memory, observer?));
        let least = reach::search(&mut table, &coverage.walked, heap, process, &budget.share(0.9))?;
        count_unreachable(&table, memory, &mut classes, budget).map(|()| least)
    });

    let missed = layout.missed.saturating_add(coverage.missed);
    let mut notes = Vec::new();
    if coverage.is_sampled {
        notes.push(
            "glibc's heap was sampled for lack of time, so its figures are estimates.".into(),
        );
    }
    if let Some(drift) = drift {
        notes.push(format!(
            "glibc's heap changed by {} while it was read, so its figures are estimates.",
            human(drift)
        ));
    }
    if missed > 0 {
        notes.push(format!(
            "{} of glibc's heap was not counted: it was changing, swapped out or damaged, or time ran out.",
            human(missed)
        ));
    }
    if !are_caches_read {
        notes.push("Some freed blocks in glibc's fast bins are counted as in use.".into());
    }
    let is_partial = !notes.is_empty();
    notes.extend(match &verdict {
        Ok(1) => None,
        Ok(least) => Some(format!(
            "The heap kept changing, so a class with under {least} unreachable blocks is not judged."
        )),
        Err(NoVerdict(why)) => Some(format!("No block is called unreachable, because {why}.")),
    });
    let heap = Heap {
        kind: kind::GLIBC.into(),
        resident: Some(resident),
        used: Some(totals.used),
        blocks: Some(totals.blocks),
        free: Some(totals.free),
        free_resident: Some(totals.free_resident.min(resident)),
        releasable: Some(totals.releasable.min(resident)),
        missed: (missed > 0).then_some(missed),
        estimated: coverage.is_sampled || drift.is_some(),
        ..Heap::default()
    };
    let unnamed = resident.saturating_sub(totals.free_resident + totals.named_resident);
    let (classes, ranges) = (classes.finish(verdict.ok()), layout.extents().collect());
    (Part { heaps: vec![heap], classes, notes, is_partial, ranges, ..Part::default() }, unnamed)
}

/// The most by which further walks differ from the first one's bytes in use, if that matters. Blocks
/// that move between arenas during a walk are counted twice or not at all. Only a small heap can
/// change by much of its size in that time, and only there are the walks cheap.
fn drift(
    memory: &dyn Memory,
    layout: &Layout,
    (first, time): (u64, Duration),
    budget: &Budget,
) -> Option<u64> {
    let is_cheap = time < QUICK_WALK && time * 50 < budget.time_left();
    let recount = |_| {
        let mut used = 0;
        let coverage = glibc::walk(memory, &layout.segments, budget, "counting again", &mut |it| {
            used += if it.is_used { it.size } else { 0 };
        });
        (!coverage.is_sampled && !budget.is_spent()).then_some(used.abs_diff(first))
    };
    (0..if is_cheap { 2 } else { 0 }).filter_map(recount).max().filter(|&drift| drift > first / 20)
}

#[derive(Default)]
struct Totals {
    used: u64,
    blocks: u64,
    free: u64,
    free_resident: u64,
    releasable: u64,
    named_resident: u64,
}

struct Count<'a, 'c> {
    memory: &'a dyn Memory,
    budget: &'a Budget,
    classes: Classes<'c>,
    totals: Totals,
    thread_caches: Vec<u64>,
    table: Result<Table, NoVerdict>,
    /// For the table, and for searching it.
    reserved: u64,
}

impl Count<'_, '_> {
    fn add(&mut self, chunk: &Chunk) {
        self.add_to_table(chunk);
        let extent = chunk.address - HEADER..chunk.address - HEADER + chunk.size;
        if !chunk.is_used {
            self.totals.free += chunk.size * chunk.weight;
            // malloc keeps its links at the start of a free chunk.
            let pages = (extent.end / PAGE).saturating_sub((extent.start + 48).div_ceil(PAGE));
            let resident = self.resident(extent, 2 * PAGE);
            self.totals.free_resident += resident * chunk.weight;
            let in_pages = resident.saturating_sub(chunk.size - pages * PAGE);
            self.totals.releasable += in_pages * chunk.weight;
            return;
        }
        self.totals.used += chunk.size * chunk.weight;
        self.totals.blocks += chunk.weight;
        if self.classes.count(chunk.block(), chunk.weight).is_named() {
            self.totals.named_resident += self.resident(extent, LARGE) * chunk.weight;
        }
        if self.thread_caches.len() < MOST_THREAD_CACHES {
            self.thread_caches.extend(glibc::thread_cache_lists(chunk));
        }
    }

    /// A range shorter than `least` is taken to be resident, which saves a system call.
    fn resident(&self, range: Range<u64>, least: u64) -> u64 {
        let length = range.end - range.start;
        if length < least { length } else { resident(self.memory, range, self.budget) }
    }

    fn add_to_table(&mut self, chunk: &Chunk) {
        let Ok(table) = &mut self.table else { return };
        table.push(chunk.address, chunk.span(), if chunk.is_used { reach::UNREACHED } else { 0 });
        let needed = table.own_bytes() + table.len() as u64 * reach::WORKING_BYTES_A_CHUNK;
        if needed <= self.reserved {
            return;
        }
        let more = (needed - self.reserved).max(RESERVED_AT_ONCE);
        if table.len() < reach::MOST_CHUNKS && self.budget.reserve(more) {
            self.reserved += more;
        } else {
            self.budget.release(std::mem::take(&mut self.reserved));
            self.table = Err(NoVerdict("the search would take more memory than it may".into()));
        }
    }

    /// Takes the chunks in fast bins and caches out of their classes. False if some remain.
    fn free_cached(&mut self, layout: &Layout) -> bool {
        let following = self.budget.share(0.6);
        let cached = Cached::collect(self.memory, &layout.arenas, &self.thread_caches, &following);
        let memory = PageCache::new(self.memory);
        for batch in cached.addresses.chunks(reach::BATCH) {
            if self.budget.is_spent() {
                return false;
            }
            batch.iter().for_each(|&it| self.free_one(&memory, it, cached.is_in_a_thread(it)));
        }
        !cached.is_partial
    }

    fn free_one(&mut self, memory: &dyn Memory, address: u64, is_in_a_thread: bool) {
        if let Ok(table) = &mut self.table {
            // It may have been free when the walk passed it.
            if !table.find(address).is_some_and(|chunk| table.reach(chunk)) {
                return;
            }
        }
        let Some(size) = usable_size(memory, address).filter(|&size| size < PAGE) else { return };
        let mut head = [0; Block::HEAD];
        let head = &mut head[..Block::HEAD.min(size as usize)];
        memory.read(address, head);
        let class = self.classes.of(Block { address, size, head });
        let tally = self.classes.tally(class);
        let count = tally.remove(size, 1);
        let (bytes, totals) = (count * (size + 8), &mut self.totals);
        if tally.is_named() {
            totals.named_resident = totals.named_resident.saturating_sub(bytes);
        }
        if is_in_a_thread {
            totals.named_resident += bytes;
            return self.classes.named(IN_THREAD_CACHES).add(size, count);
        }
        totals.blocks -= count;
        totals.used = totals.used.saturating_sub(bytes);
        totals.free += bytes;
        totals.free_resident += bytes;
    }

    fn adopt_buffers(&mut self, walked: &[Range<u64>]) {
        let heap =
            walked.first().zip(walked.last()).map_or(0..0, |(first, last)| first.start..last.end);
        let buffers =
            self.classes.take_buffers().into_iter().filter(|it| heap.contains(&it.address));
        for buffer in buffers.take_while(|_| !self.budget.is_spent()) {
            if let Some(size) = usable_size(self.memory, buffer.address) {
                let moved = self.classes.adopt(buffer, size);
                if moved > 0 {
                    let extent = buffer.address..buffer.address + size;
                    self.totals.named_resident += self.resident(extent, 2 * PAGE) * moved;
                }
            }
        }
    }
}

fn usable_size(memory: &dyn Memory, address: u64) -> Option<u64> {
    glibc::usable_size(memory.u64(address - 8)?)
}

fn count_unreachable(
    table: &Table,
    memory: &dyn Memory,
    classes: &mut Classes,
    budget: &Budget,
) -> Result<(), NoVerdict> {
    let (mut window, mut chunks) = (Window::new(memory), table.unreached().peekable());
    while chunks.peek().is_some() {
        if budget.is_spent() {
            return Err(NoVerdict::out_of_time());
        }
        let blocks = chunks.by_ref().take(reach::BATCH).map(|chunk| table.block(chunk));
        let heads = blocks.map(|it| it.start - 8..it.end.min(it.start + Block::HEAD as u64));
        let heads: Vec<_> = heads.collect();
        reach::read_blocks(&mut window, &heads, budget, |index, bytes| {
            let Some((word, head)) = bytes.split_first_chunk() else { return };
            let Some(size) = glibc::usable_size(u64::from_le_bytes(*word)) else { return };
            let class = classes.of(Block { address: heads[index].start + 8, size, head });
            classes.tally(class).unreachable_count += 1;
            classes.tally(class).unreachable_bytes += size;
        });
    }
    Ok(())
}
