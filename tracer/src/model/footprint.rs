//! What a process costs its host.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A process's share of the host's memory. Unlike resident sizes, these add up over processes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Footprint {
    /// PSS, the like share of swap, and hugetlb pages that no other process maps.
    pub bytes: u64,
    /// The highest `bytes` that was read.
    pub peak_bytes: u64,
    /// `bytes` at the first reading.
    pub first_bytes: u64,
    pub first_at: Timestamp,
    /// Hugetlb pages that other processes map too. The kernel does not say how many.
    pub shared_hugetlb: u64,
    /// Anonymous pages that are still shared since a fork.
    pub copy_on_write: u64,
    /// Such pages that the process has copied by writing to them, since the first reading.
    pub unshared: u64,
}
