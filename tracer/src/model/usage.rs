//! The figures that a total, a category and a site all carry. Sizes are bytes; `None` is "not measured".

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub reserved: u64,
    pub committed: u64,
    pub malloc: Malloc,
    pub mmap: Mmap,
    /// Pool memory. It is carved from malloc or mmap memory, so it adds nothing to the sums.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arena: Option<Arena>,
}

impl Usage {
    /// Adds the current sizes, counts and running totals of `other`. Peaks do not add up.
    pub fn add_current(&mut self, other: &Self) {
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        add(&mut self.reserved, other.reserved);
        add(&mut self.committed, other.committed);
        add(&mut self.mmap.reserved, other.mmap.reserved);
        add(&mut self.mmap.committed, other.mmap.committed);
        for (sum, more) in [
            (&mut self.malloc.bytes, other.malloc.bytes),
            (&mut self.malloc.count, other.malloc.count),
            (&mut self.malloc.allocations, other.malloc.allocations),
            (&mut self.malloc.allocated_bytes, other.malloc.allocated_bytes),
        ] {
            if let Some(more) = more {
                add(sum.get_or_insert(0), more);
            }
        }
    }
}

/// Requested bytes of the blocks allocated since attach. Every field is `None` when malloc is untraced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Malloc {
    pub bytes: Option<u64>,
    pub count: Option<u64>,
    pub peak_bytes: Option<u64>,
    /// The block count at the moment of `peak_bytes`.
    pub peak_count: Option<u64>,
    pub allocations: Option<u64>,
    pub allocated_bytes: Option<u64>,
}

impl Malloc {
    /// Traced, and nothing was allocated.
    pub const ZERO: Self = Self {
        bytes: Some(0),
        count: Some(0),
        peak_bytes: Some(0),
        peak_count: Some(0),
        allocations: Some(0),
        allocated_bytes: Some(0),
    };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mmap {
    pub reserved: u64,
    pub committed: u64,
    pub peak_committed: u64,
    pub resident: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Arena {
    pub bytes: u64,
    pub count: u64,
    pub peak_bytes: u64,
    pub peak_count: u64,
}
