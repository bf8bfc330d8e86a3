//! One reading of a cgroup's memory controller.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::scale::human;

/// From this share of its limit, a cgroup is near it.
const NEAR_LIMIT: f64 = 0.8;

/// It is empty where there is no controller.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Charge {
    pub read_at: Option<Timestamp>,
    /// The kernel's figure, to which `parts` add up.
    pub current: Option<u64>,
    /// The lowest of its own and its ancestors'.
    pub limit: Option<u64>,
    /// The ancestor that sets the limit, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit_path: Option<String>,
    /// What is left under the limit once page cache has been reclaimed.
    pub room: Option<u64>,
    /// `current` less inactive file pages, as Kubernetes counts it.
    pub working_set: Option<u64>,
    /// The highest `current` since the cgroup was made.
    pub peak: Option<u64>,
    pub parts: BTreeMap<Part, u64>,
    /// What the cgroup uses that is no part of `current`.
    pub outside: BTreeMap<Part, u64>,
    /// The page cache that is clean and not locked.
    pub reclaimable_page_cache: Option<u64>,
    /// What the kernel part is made of; on cgroup v2 only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<KernelMemory>,
    pub oom_kills: Option<u64>,
    /// How often the limit was run into: `oom` of `memory.events`, or on cgroup v1 `failcnt`.
    pub limit_hits: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// Anonymous memory.
    Processes,
    PageCache,
    /// With memfd files and shared memory.
    Tmpfs,
    Kernel,
    Sockets,
    Hugetlb,
    Swap,
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelMemory {
    /// Mostly dentries and inodes.
    pub slab_reclaimable: u64,
    pub slab_unreclaimable: u64,
    pub page_tables: u64,
    pub stacks: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OomKill {
    /// False if the host ran out, or if it cannot be told.
    pub at_limit: bool,
    pub charge: Charge,
}

impl Part {
    pub const ALL: [Self; 8] = [
        Self::Processes,
        Self::PageCache,
        Self::Tmpfs,
        Self::Kernel,
        Self::Sockets,
        Self::Hugetlb,
        Self::Swap,
        Self::Other,
    ];

    /// Those that files and sockets hold, where no look at a process's mappings finds the growth.
    pub(crate) const OUTSIDE_PROCESSES: [Self; 3] = [Self::Tmpfs, Self::Kernel, Self::Sockets];

    /// As in JSON and in labels.
    pub fn name(self) -> &'static str {
        ["processes", "page_cache", "tmpfs", "kernel", "sockets", "hugetlb", "swap", "other"]
            [self as usize]
    }

    /// As in a sentence.
    pub fn words(self) -> &'static str {
        match self {
            Self::Processes => "process memory",
            Self::PageCache => "page cache",
            Self::Tmpfs => "tmpfs and shared memory",
            Self::Kernel => "kernel memory",
            Self::Sockets => "socket buffers",
            Self::Hugetlb => "hugetlb pages",
            Self::Swap => "swap",
            Self::Other => "other memory",
        }
    }
}

impl Charge {
    /// Inside the charge or outside it.
    pub fn part(&self, part: Part) -> Option<u64> {
        self.parts.get(&part).or(self.outside.get(&part)).copied()
    }

    /// The charge without page cache, which the kernel reclaims before it kills.
    pub(crate) fn needed(&self) -> u64 {
        self.current.unwrap_or(0).saturating_sub(self.part(Part::PageCache).unwrap_or(0))
    }

    /// By the working set, or by what all the users of an ancestor's limit have left of it.
    pub(crate) fn is_near_limit(&self) -> bool {
        self.limit.is_some_and(|limit| {
            let used = self.room.map(|room| limit.saturating_sub(room)).max(self.working_set);
            used.unwrap_or(0) as f64 >= limit as f64 * NEAR_LIMIT
        })
    }

    /// The parts of the charge that are worth a mention, largest first.
    pub(crate) fn main_parts(&self) -> Vec<(Part, u64)> {
        let least = (self.current.unwrap_or(0) / 100).max(1);
        let parts = self.parts.iter().map(|(&part, &bytes)| (part, bytes));
        let mut parts = Vec::from_iter(parts.filter(|it| it.1 >= least));
        parts.sort_by_key(|it| Reverse(it.1));
        parts
    }
}

/// `page cache 12.0MB, swap 1.0MB`.
pub(crate) fn list_parts(parts: impl IntoIterator<Item = (Part, u64)>) -> String {
    let words = parts.into_iter().map(|(part, bytes)| format!("{} {}", part.words(), human(bytes)));
    Vec::from_iter(words).join(", ")
}
