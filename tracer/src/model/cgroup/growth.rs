//! How a cgroup's charge changed while it was watched.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::charge::{KernelMemory, Part};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Growth {
    /// From the first reading to the last.
    pub millis: u64,
    /// The charge at the first reading.
    pub first: u64,
    /// Only the parts that grew by more than noise.
    pub parts: BTreeMap<Part, PartGrowth>,
    /// What each kind of kernel memory gained.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<KernelMemory>,
    /// Until the limit is reached at this rate, page cache aside.
    pub seconds_left: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PartGrowth {
    pub bytes: u64,
    /// It rose throughout, and was not slowing.
    pub steady: bool,
}

impl Growth {
    pub fn duration(&self) -> Duration {
        Duration::from_millis(self.millis)
    }
}
