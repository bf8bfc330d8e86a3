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
    /// Resident bytes, with each shared page divided among the processes that map it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pss: Option<u64>,
    /// Resident pages that were written to, and that no other process maps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub private_dirty: Option<u64>,
    /// Swapped out, and so not resident.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub swap: Option<u64>,
    /// Given up with `MADV_FREE`: resident until the kernel needs them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lazy_free: Option<u64>,
    /// In huge pages, transparent or hugetlb.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub huge: Option<u64>,
    /// The hugetlb pages of `huge`, which the kernel leaves out of `resident` and `pss`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hugetlb: Option<u64>,
}

impl Mmap {
    /// The memory that the mappings take, wherever it is: resident, in swap or in hugetlb pages.
    pub fn in_use(&self) -> Option<u64> {
        let elsewhere = self.swap.unwrap_or(0).saturating_add(self.hugetlb.unwrap_or(0));
        Some(self.resident?.saturating_add(elsewhere))
    }

    /// No mappings, with zero for each figure that this one has measured.
    pub(crate) fn zeroed(&self) -> Self {
        let zero = |figure: Option<u64>| figure.map(|_| 0);
        Self {
            resident: zero(self.resident),
            pss: zero(self.pss),
            private_dirty: zero(self.private_dirty),
            swap: zero(self.swap),
            lazy_free: zero(self.lazy_free),
            huge: zero(self.huge),
            hugetlb: zero(self.hugetlb),
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Arena {
    pub bytes: u64,
    pub count: u64,
    pub peak_bytes: u64,
    pub peak_count: u64,
}
