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
    /// Other allocators keep one size class in a page. This has those of the present round.
    by_page: HashMap<u64, u32>,
    /// The address and the header of each older block that was freed in the present round.
    freed: Vec<(u64, u64)>,
    /// How many blocks outlived a round, and how many older ones were freed in one.
    totals: HashMap<u32, (f64, f64)>,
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
        if !self.has_headers {
            self.by_page.insert(address / PAGE, self.class_of(size));
        }
    }

    pub fn on_older_freed(&mut self, address: u64, header: u64) {
        self.freed.push((address, header));
    }

    /// `survivors` are the sizes of the blocks that outlived the round.
    pub fn end_round(&mut self, survivors: impl Iterator<Item = u64>) {
        for size in survivors {
            self.totals.entry(self.class_of(size)).or_default().0 += 1.0;
        }
        for &(address, header) in &self.freed {
            let by_header = self.has_headers.then(|| class(header & !HEADER_FLAGS));
            if let Some(class) = by_header.or_else(|| self.by_page.get(&(address / PAGE)).copied())
            {
                self.totals.entry(class).or_default().1 += 1.0;
            }
        }
        self.discard_round();
    }

    pub fn discard_round(&mut self) {
        self.by_page.clear();
        self.freed.clear();
    }

    /// Of `alive` blocks that seem to live in a class, how many cannot. 0 if that may be chance.
    pub fn excess(&self, class: u32, alive: f64) -> f64 {
        let (survivors, freed) = self.totals.get(&class).copied().unwrap_or_default();
        let found_dead = survivors - alive;
        let excess = freed - found_dead;
        if excess > 2.0 * (freed + found_dead).sqrt() { excess } else { 0.0 }
    }
}
