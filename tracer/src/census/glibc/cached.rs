//! The freed chunks in fast bins and in the threads' caches, which look in use from their headers.

use super::arenas::{Arenas, FLAGS};
use super::chunks::{Chunk, HEADER};
use crate::process::memory::{Budget, Memory, PageCache, words};

const SMALL_BINS: usize = 64;
const BATCH: usize = 4096;
/// An address may be in both lists.
const BATCH_BYTES: u64 = BATCH as u64 * 16;

/// A version of `tcache_perthread_struct`: an array of counts, then one of lists.
struct Layout {
    chunk_size: u64,
    count_bytes: usize,
    bins: usize,
    /// It counts the places left, not those taken.
    counts_down: bool,
}

/// From glibc 2.26, 2.30 and 2.42.
const LAYOUTS: [Layout; 3] = [
    Layout { chunk_size: 0x250, count_bytes: 1, bins: 64, counts_down: false },
    Layout { chunk_size: 0x290, count_bytes: 2, bins: 64, counts_down: false },
    Layout { chunk_size: 0x300, count_bytes: 2, bins: 76, counts_down: true },
];

/// The address of the lists of a thread's cache, if the chunk has the shape of one that holds something.
pub fn thread_cache_lists(chunk: &Chunk) -> Option<u64> {
    let layout = LAYOUTS.iter().find(|layout| layout.chunk_size == chunk.size)?;
    let (counts, lists) = chunk.bytes.split_at_checked(layout.bins * layout.count_bytes)?;
    let bins = counts.chunks(layout.count_bytes).zip(words(lists)).take(SMALL_BINS);
    let agrees = |(count, first): (&[u8], u64)| {
        let is_zero = count.iter().all(|&byte| byte == 0);
        let is_empty = first == 0;
        first % 16 == 0
            && if layout.counts_down { !(is_empty && is_zero) } else { is_empty == is_zero }
    };
    let is_cache = { bins }.all(agrees) && words(lists).take(SMALL_BINS).any(|first| first != 0);
    is_cache.then_some(chunk.address + counts.len() as u64)
}

/// The addresses of the cached chunks, in order.
pub struct Cached<'a> {
    pub addresses: Vec<u64>,
    /// Those of them that are in a thread's cache, and not in a fast bin.
    in_threads: Vec<u64>,
    /// Time or memory ran out.
    pub is_partial: bool,
    reserved: u64,
    budget: &'a Budget,
}

impl<'a> Cached<'a> {
    pub fn collect(
        memory: &dyn Memory,
        arenas: &Arenas,
        caches: &[u64],
        budget: &'a Budget,
    ) -> Self {
        let memory = PageCache::new(memory);
        let mut cached = Self {
            addresses: Vec::new(),
            in_threads: Vec::new(),
            is_partial: false,
            reserved: 0,
            budget,
        };
        for &lists in caches {
            for bin in 0..SMALL_BINS as u64 {
                cached.follow(&memory, lists + bin * 8, 32 + bin * 16, 0);
            }
        }
        cached.in_threads = cached.addresses.clone();
        cached.in_threads.sort_unstable();
        for (bin, size) in arenas.0.iter().flat_map(|arena| arena.fast_bins()) {
            cached.follow(&memory, bin, size, HEADER);
        }
        cached.addresses.sort_unstable();
        cached.addresses.dedup();
        cached
    }

    /// Follows a list of chunks of one size, whose links point `before` bytes before each block.
    fn follow(&mut self, memory: &dyn Memory, head: u64, size: u64, before: u64) {
        let block_at = |link: u64| {
            let is_address = link != 0 && link >> 47 == 0 && link.is_multiple_of(16);
            let block = is_address.then(|| link + before)?;
            (memory.u64(block - 8)? & !FLAGS == size).then_some(block)
        };
        let (mut next, mut length, mut landmark) = (memory.u64(head).and_then(block_at), 0usize, 0);
        while let Some(block) = next.filter(|&block| block != landmark && self.has_room()) {
            self.addresses.push(block);
            // A list that runs in a circle comes back to one of these.
            length += 1;
            if length.is_power_of_two() {
                landmark = block;
            }
            // From glibc 2.32 a link is mixed with its own address.
            let link = memory.u64(block).unwrap_or(0);
            next = block_at(link ^ (block >> 12)).or_else(|| block_at(link));
        }
    }

    fn has_room(&mut self) -> bool {
        if !self.is_partial && self.addresses.len().is_multiple_of(BATCH) {
            self.is_partial = self.budget.is_spent() || !self.budget.reserve(BATCH_BYTES);
            self.reserved += if self.is_partial { 0 } else { BATCH_BYTES };
        }
        !self.is_partial
    }

    pub fn is_in_a_thread(&self, address: u64) -> bool {
        self.in_threads.binary_search(&address).is_ok()
    }

    pub fn contains(&self, address: u64) -> bool {
        self.addresses.binary_search(&address).is_ok()
    }
}

impl Drop for Cached<'_> {
    fn drop(&mut self) {
        self.budget.release(self.reserved);
    }
}
