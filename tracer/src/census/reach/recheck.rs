//! A later pass: walks the heap afresh, and clears each unreached block that has been freed, has
//! changed, or is pointed to now. Nothing can write to a block that is truly lost.

use std::ops::Range;

use super::graph::{ADDRESS_BITS, BATCH, Roots, read_blocks};
use super::table::Table;
use crate::census::glibc::{self, Cached, Chunk, Layout};
use crate::census::window::Window;
use crate::process::memory::{Budget, Memory, PAGE, words};

/// Set in a chunk's flags once this pass has found it as it was.
const UNCHANGED: u8 = 0x40;

pub struct Recheck<'a> {
    pub table: &'a mut Table,
    pub layout: &'a Layout,
    pub thread_caches: &'a [u64],
    /// Of the contents of each unreached block, by chunk; 0 until it is first read.
    pub digests: Vec<u32>,
}

impl Recheck<'_> {
    /// False if the pass could not be finished. `roots` is given the memory that was walked.
    pub fn run(
        &mut self,
        memory: &dyn Memory,
        roots: impl FnOnce(&[Range<u64>]) -> Option<Roots>,
        budget: &Budget,
    ) -> bool {
        let cached = Cached::collect(memory, &self.layout.arenas, self.thread_caches, budget);
        let (bounds, pages) = (self.table.bounds(), PageFilter::of_unreached(self.table, budget));
        let mut pass = Pass { bounds, pages, table: self.table, reached: Vec::new() };
        let (mut window, step) = (Window::new(memory), "checking unreachable blocks");
        let coverage = glibc::walk(memory, &self.layout.segments, budget, step, &mut |chunk| {
            if chunk.is_used && !cached.contains(chunk.address) {
                pass.visit(&chunk, &mut self.digests, &mut window, budget);
            }
        });
        let Some(roots) = roots(&coverage.walked) else { return false };
        roots.words.iter().for_each(|&word| pass.follow(word));
        for range in roots.ranges {
            Window::new(memory).scan(range, budget, |bytes| pass.scan(bytes));
        }
        pass.spread(memory, budget);
        for flags in &mut self.table.flags {
            *flags = if *flags & UNCHANGED == 0 { 0 } else { *flags & !UNCHANGED };
        }
        !(coverage.is_sampled || cached.is_partial || budget.is_spent())
    }
}

/// A bit for each page that holds an unreached block; distant pages share one. It fits the
/// processor's cache, which the table does not, and most pointers fail it.
struct PageFilter(Vec<u64>);

impl PageFilter {
    const BITS: u64 = 1 << 22;

    fn of_unreached(table: &Table, budget: &Budget) -> Self {
        let mut bits = vec![0; Self::BITS as usize / 64];
        for (index, block) in table.unreached().map(|chunk| table.block(chunk)).enumerate() {
            if index % BATCH == 0 && budget.is_spent() {
                break;
            }
            for page in (block.start / PAGE..=(block.end + 8) / PAGE).take(Self::BITS as usize) {
                bits[(page % Self::BITS / 64) as usize] |= 1 << (page % 64);
            }
        }
        Self(bits)
    }

    fn may_hold(&self, address: u64) -> bool {
        let page = address / PAGE;
        self.0[(page % Self::BITS / 64) as usize] >> (page % 64) & 1 != 0
    }
}

struct Pass<'a> {
    table: &'a mut Table,
    bounds: Range<u64>,
    pages: PageFilter,
    /// Blocks that this pass has reached, whose own pointers are still to be followed.
    reached: Vec<u32>,
}

impl Pass<'_> {
    fn visit(&mut self, chunk: &Chunk, digests: &mut [u32], window: &mut Window, budget: &Budget) {
        let mut each_piece = |visit: &mut dyn FnMut(&[u8])| {
            visit(chunk.bytes);
            let rest = chunk.address + chunk.bytes.len() as u64..chunk.address + chunk.usable;
            if !rest.is_empty() {
                window.scan(rest, budget, visit);
            }
        };
        let is_same = |&number: &u32| {
            let block = || self.table.block(number);
            self.table.is_unreached(number)
                && block() == (chunk.address..chunk.address + chunk.span() - 8)
        };
        if let Some(number) = self
            .pages
            .may_hold(chunk.address)
            .then(|| self.table.find(chunk.address))
            .flatten()
            .filter(is_same)
        {
            let mut state = 0;
            each_piece(&mut |bytes| state = words(bytes).fold(state, mix));
            let digest = (state >> 32) as u32 | 1;
            let earlier = std::mem::replace(&mut digests[number as usize], digest);
            if earlier == 0 || earlier == digest {
                self.table.flags[number as usize] |= UNCHANGED;
                return;
            }
        }
        each_piece(&mut |bytes| self.scan(bytes));
    }

    fn scan(&mut self, bytes: &[u8]) {
        for word in words(bytes).filter(|&word| word != 0) {
            self.follow(word & ADDRESS_BITS);
            // Python keeps an integer, and so an address from ctypes, in digits of 30 bits.
            if word & (3 << 30) == 0 {
                self.follow((word >> 32 << 30) | u64::from(word as u32));
            }
        }
    }

    fn follow(&mut self, address: u64) {
        if self.bounds.start <= address && address < self.bounds.end && self.pages.may_hold(address)
        {
            self.reached.extend(self.table.find(address).filter(|&it| self.table.reach(it)));
        }
    }

    fn spread(&mut self, memory: &dyn Memory, budget: &Budget) {
        let mut window = Window::new(memory);
        while !self.reached.is_empty() && !budget.is_spent() {
            let mut chunks = std::mem::take(&mut self.reached);
            chunks.sort_unstable();
            for batch in chunks.chunks(BATCH).take_while(|_| !budget.is_spent()) {
                let blocks: Vec<_> = batch.iter().map(|&chunk| self.table.block(chunk)).collect();
                read_blocks(&mut window, &blocks, budget, |index, bytes| {
                    self.scan(bytes);
                    // A thread may be emptying a fast bin, whose links are mixed with their addresses.
                    let link = words(bytes).next().unwrap_or(0) ^ (blocks[index].start >> 12);
                    self.follow(link.wrapping_add(glibc::HEADER));
                });
            }
        }
    }
}

/// Zeros leave the state alone, so it does not matter whether untouched pages are read.
fn mix(state: u64, word: u64) -> u64 {
    if word == 0 {
        state
    } else {
        (state.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}
