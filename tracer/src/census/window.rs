//! Reads an address space in large pieces.

use std::ops::Range;

use crate::process::memory::{Budget, Memory, pieces, resident_runs};

/// Large enough to hide the cost of a system call, and small enough to stay in the processor's cache.
pub const LARGEST: u64 = 256 << 10;

/// A copy of a part of memory. What could not be read is zero.
pub struct Window<'a> {
    pub memory: &'a dyn Memory,
    start: u64,
    bytes: Vec<u8>,
}

impl<'a> Window<'a> {
    pub fn new(memory: &'a dyn Memory) -> Self {
        Self { memory, start: 0, bytes: Vec::new() }
    }

    /// Reads `range` afresh, or its first `LARGEST` bytes.
    pub fn load(&mut self, range: Range<u64>) {
        self.start = range.start;
        self.bytes.resize(range.end.saturating_sub(range.start).min(LARGEST) as usize, 0);
        self.memory.read(range.start, &mut self.bytes);
    }

    pub fn holds(&self, range: Range<u64>) -> bool {
        self.start <= range.start && range.end <= self.start + self.bytes.len() as u64
    }

    /// As much of the start of `range` as the window holds.
    pub fn prefix(&self, range: Range<u64>) -> &[u8] {
        let rest = self.bytes.get(range.start.wrapping_sub(self.start) as usize..).unwrap_or(&[]);
        &rest[..rest.len().min((range.end - range.start) as usize)]
    }

    /// From the window if it is there, else from memory.
    pub fn two_words(&self, address: u64) -> (u64, u64) {
        let bytes = self.prefix(address..address + 16).first_chunk().copied();
        let both = u128::from_le_bytes(bytes.unwrap_or_else(|| {
            let mut bytes = [0; 16];
            self.memory.read(address, &mut bytes);
            bytes
        }));
        (both as u64, (both >> 64) as u64)
    }

    /// Calls `visit` with the pieces of `range`, or only the resident ones if it is large. It gives
    /// up when the budget is spent.
    pub fn scan(&mut self, range: Range<u64>, budget: &Budget, mut visit: impl FnMut(&[u8])) {
        if self.holds(range.clone()) {
            return visit(self.prefix(range));
        }
        for run in resident_runs(self.memory, range, budget) {
            for piece in pieces(run, LARGEST) {
                self.load(piece);
                visit(&self.bytes);
            }
        }
    }
}

/// What is left of `ranges` without `holes`, in order.
pub fn subtract(
    ranges: impl IntoIterator<Item = Range<u64>>,
    holes: impl IntoIterator<Item = Range<u64>>,
) -> Vec<Range<u64>> {
    let mut left: rangemap::RangeSet<u64> =
        ranges.into_iter().filter(|it| !it.is_empty()).collect();
    holes.into_iter().filter(|hole| !hole.is_empty()).for_each(|hole| left.remove(hole));
    left.into_iter().collect()
}
