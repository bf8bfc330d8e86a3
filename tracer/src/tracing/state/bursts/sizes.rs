//! A check on the reading of blocks, by size class.
//!
//! A block that was freed and reused can look unchanged. But a size class gains only the blocks
//! that outlive a burst, less the older ones that the burst frees. Blocks beyond that are not alive.

use std::collections::HashMap;

use crate::model::address_space::PAGE;

/// glibc keeps flags in the low bits of the size before a block.
pub const HEADER_FLAGS: u64 = 7;

#[derive(Default)]
pub struct SizeClasses {
    /// Whether each block has glibc's header, which gives its size when it is freed.
    pub has_headers: bool,
    burst: OpenBurst,
    /// How many blocks outlived a round, and how many older ones were freed in one.
    totals: HashMap<u32, (f64, f64)>,
}

/// Its clock is the number of allocations that it has seen.
#[derive(Default)]
struct OpenBurst {
    clock: u64,
    /// Other allocators keep one size class in a page. This has those of the present round.
    by_page: HashMap<u64, u32>,
    /// The older blocks that were freed in the present round.
    freed: Vec<Freed>,
    /// The time and the class of those of the first round, once that is over.
    first_freed: Option<Vec<(u64, u32)>>,
    /// When the last round ended, and the class of each block that outlived it, by address.
    round_ended: u64,
    survivors: HashMap<u64, u32>,
}

struct Freed {
    at: u64,
    address: u64,
    header: u64,
}

/// Four to each doubling.
fn class(bytes: u64) -> u32 {
    let last = bytes.max(64) - 1;
    let doubling = last.ilog2();
    doubling * 4 + (last >> (doubling - 2) & 3) as u32
}

impl SizeClasses {
    pub fn new(has_headers: bool) -> Self {
        Self { has_headers, ..Self::default() }
    }

    /// About what a request takes of the heap.
    pub fn footprint(&self, size: u64) -> u64 {
        match self.has_headers {
            true => size.saturating_add(8 + 15).max(32) & !15,
            false => size.saturating_add(15) & !15,
        }
    }

    pub fn class_of(&self, size: u64) -> u32 {
        class(self.footprint(size))
    }

    pub fn on_allocated(&mut self, address: u64, size: u64) {
        self.burst.clock += 1;
        if !self.has_headers {
            self.burst.by_page.insert(address / PAGE, self.class_of(size));
        }
    }

    pub fn on_older_freed(&mut self, address: u64, header: u64) {
        self.burst.freed.push(Freed { at: self.burst.clock, address, header });
    }

    /// `survivors` are the addresses and sizes of the blocks that outlived the round.
    pub fn end_round(&mut self, survivors: impl Iterator<Item = (u64, u64)>) {
        let survivors = HashMap::from_iter(survivors.map(|(at, size)| (at, self.class_of(size))));
        survivors.values().for_each(|&class| self.totals.entry(class).or_default().0 += 1.0);
        let classed = |it: &Freed| Some((it.at, self.class_of_freed(it)?));
        let freed = Vec::from_iter(self.burst.freed.iter().filter_map(classed));
        freed.iter().for_each(|&(_, class)| self.totals.entry(class).or_default().1 += 1.0);
        let (clock, first_freed) = (self.burst.clock, self.burst.first_freed.take());
        self.burst = OpenBurst {
            clock,
            first_freed: first_freed.or(Some(freed)),
            round_ended: clock,
            survivors,
            ..OpenBurst::default()
        };
    }

    /// A burst sees the frees of requests that began before it, and misses those of requests that end
    /// after it. That noise would hide a slow cache of the same size. So the survivors that were freed
    /// in the tail do not count, and neither do the frees of an equally long time at the start.
    pub fn end_burst(&mut self) {
        if let Some(first_freed) = self.burst.first_freed.take() {
            let tail = self.burst.clock - self.burst.round_ended;
            for (_, class) in first_freed.into_iter().filter(|&(at, _)| at < tail) {
                self.totals.entry(class).or_default().1 -= 1.0;
            }
            for freed in std::mem::take(&mut self.burst.freed) {
                if let Some(class) = self.burst.survivors.remove(&freed.address) {
                    self.totals.entry(class).or_default().0 -= 1.0;
                } else if let Some(class) = self.class_of_freed(&freed).filter(|_| freed.at >= tail)
                {
                    self.totals.entry(class).or_default().1 += 1.0;
                }
            }
        }
        self.burst = OpenBurst::default();
    }

    /// Of `alive` blocks that seem to live in a class, how many cannot. 0 if that may be chance.
    pub fn excess(&self, class: u32, alive: f64) -> f64 {
        let (survivors, freed) = self.totals.get(&class).copied().unwrap_or_default();
        let found_dead = (survivors - alive).max(0.0);
        // If they do live, `freed` and `found_dead` are two counts of the same rate.
        let (excess, error) = (freed - found_dead, (2.0 * found_dead + 1.0).sqrt());
        if excess > 2.0 * error { excess } else { 0.0 }
    }

    fn class_of_freed(&self, freed: &Freed) -> Option<u32> {
        let by_header = self.has_headers.then(|| class(freed.header & !HEADER_FLAGS));
        by_header.or_else(|| self.burst.by_page.get(&(freed.address / PAGE)).copied())
    }
}
