//! Keys and values of the maps that count blocks.
//!
//! All processes share these maps, so each key has a number, its ledger, in its top 16 bits. A process
//! gets a new ledger when its malloc figures start afresh.

use crate::limits::{AGES, FLOORS, SIZE_CLASSES};
use crate::owner::Owner;

const LEDGER_SHIFT: u32 = 48;

/// The key of an address, a stack hash or an owner within a ledger.
pub const fn key(ledger: u64, item: u64) -> u64 {
    ledger << LEDGER_SHIFT | item & ((1 << LEDGER_SHIFT) - 1)
}

pub const fn ledger_of(key: u64) -> u64 {
    key >> LEDGER_SHIFT
}

pub const fn cohort_key(ledger: u64, tick: u64, owner: Owner) -> u64 {
    key(ledger, tick << 32 | owner.0 as u64)
}

/// The owner in the key of an account or a cohort.
pub const fn owner_of(key: u64) -> Owner {
    Owner(key as u32)
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Gauge {
    pub bytes: u64,
    pub count: u64,
    pub peak_bytes: u64,
    pub peak_count: u64,
}

/// A running total.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Flow {
    pub bytes: u64,
    pub count: u64,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Block {
    pub size: u64,
    /// The key of its site, or 0; for a pool's block, the key of the pool.
    pub site: u64,
    /// The tick of its birth; for a pool's block, the pool's generation.
    pub born: u32,
    pub owner: Owner,
    /// How many blocks it stands for: 1 unless sampled.
    pub weight: u64,
}

/// One category of one process.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Account {
    pub heap: Gauge,
    pub arena: Gauge,
    pub classes: [SizeClass; SIZE_CLASSES],
    /// The blocks for whose stack the site table had no room.
    pub without_stack: Site,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct SizeClass {
    pub freed: Flow,
    pub allocated: Flow,
}

/// The largest block of the first size class; each later class doubles it.
pub const SMALLEST_CLASS: u64 = 16;

#[inline(always)]
pub const fn size_class(size: u64) -> usize {
    // No branches: each would double the verifier's work.
    let mut rest = size.saturating_sub(1) / SMALLEST_CLASS;
    rest |= rest >> 1;
    rest |= rest >> 2;
    rest |= rest >> 4;
    rest |= rest >> 8;
    rest |= rest >> 16;
    rest |= rest >> 32;
    (rest & ((1 << (SIZE_CLASSES - 1)) - 1)).count_ones() as usize
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Site {
    pub heap: Gauge,
    pub allocated: Flow,
    /// Indexed by tick, modulo the length.
    pub floors: [Floor; FLOORS],
    pub owner: Owner,
    /// The stack has reached the event buffer.
    pub announced: u32,
    /// The live bytes at the moment when the process's malloc bytes reached `process_peak`.
    pub at_process_peak: u64,
    /// If the process has a higher peak by now, the site has not changed since that one.
    pub process_peak: u64,
}

/// A site's live bytes during one tick in which they changed.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Floor {
    pub tick: u64,
    pub opening: u64,
    pub lowest: u64,
}

/// The bytes that one category allocated during one tick, and at which age they were freed.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Cohort {
    pub born: u64,
    pub died: [u64; AGES],
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Pool {
    pub live: Flow,
    pub owner: Owner,
    /// Tells its blocks from those of an earlier pool at the same address.
    pub generation: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_classes_end_at_powers_of_two() {
        let classes = [0, 1, 16, 17, 32, 33, 1 << 20, (1 << 20) + 1, u64::MAX].map(size_class);
        assert_eq!(classes, [0, 0, 0, 1, 1, 2, 16, 17, SIZE_CLASSES - 1]);
    }
}
