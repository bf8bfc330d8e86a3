//! The one saved format, and the only thing that renderers see.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use super::builtin;
use super::census::Census;
use super::cgroup::Cgroup;
use super::estimate::Bursts;
use super::finding::Finding;
use super::history::{Ages, SizeClass, Timeline};
use super::host::HostMemory;
use super::jvm::{Classes, Jvm};
use super::pages::Footprint;
use super::site::{Region, Site};
use super::usage::Usage;

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub format: u32,
    pub host: String,
    pub taken_at: Timestamp,
    pub tracer: TracerMemory,
    pub processes: Vec<Process>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cgroups: Vec<Cgroup>,
    /// In the daemon's snapshot of all its processes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_memory: Option<HostMemory>,
}

/// The tracer's own memory, which is in no process's figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TracerMemory {
    pub resident: Option<u64>,
    pub kernel_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_pid: Option<u32>,
    pub comm: String,
    /// The start of a command line that the process rewrote. It is never served over HTTP.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    pub level: Level,
    pub exited: bool,
    pub threads: Option<u64>,
    pub started_at: Timestamp,
    pub attached_at: Timestamp,
    /// When the level or the sampling last changed, which starts the malloc figures afresh.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub level_changed_at: Option<Timestamp>,
    /// When the resident figures were read.
    pub resident_at: Option<Timestamp>,
    pub malloc_state: MallocState,
    /// Events that were missed, by reason. Any entry makes the peaks inexact too.
    pub lost: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub classes: Option<Classes>,
    /// Most important first. None in a snapshot that was saved without them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub findings: Option<Vec<Finding>>,
    pub total: Total,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub footprint: Option<Footprint>,
    /// In report order: a JVM's own categories as HotSpot lists them, the rest largest first.
    pub categories: Vec<Category>,
    /// Largest first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "super::shared_frames::sites")]
    pub sites: Option<Vec<Site>>,
    /// The address map, in address order; at detail level.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub regions: Option<Vec<Region>>,
    /// Tracing began after the program did, so earlier blocks have no owner.
    #[serde(default)]
    pub late_attach: bool,
    /// How many blocks from before attach have been freed since; unknown while sampling.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_frees: Option<u64>,
    /// By how much readings of /proc have had to correct the mappings that the events gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub corrected_bytes: Option<u64>,
    /// What the process ran before its last exec, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_programs: Vec<EarlierProgram>,
    /// The allocators whose functions are traced.
    #[serde(default)]
    pub allocators: Vec<String>,
    /// The mean gap between samples, when malloc figures are estimates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sample_bytes: Option<u64>,
    /// If the malloc figures are estimates because the process allocates too fast for its budget.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bursts: Option<Bursts>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit: Option<Exit>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,
    /// What the reader must know to trust the figures, a sentence each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeline: Option<Timeline>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jvm: Option<Jvm>,
    /// What the heaps hold, memory from before attach included.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub census: Option<Census>,
}

impl Process {
    /// The categories that have used malloc, highest peak first.
    pub fn malloc_users(&self) -> Vec<&Category> {
        let peak = |category: &Category| category.usage.malloc.peak_bytes.unwrap_or(0);
        let mut users: Vec<&Category> = self.categories.iter().filter(|c| peak(c) > 0).collect();
        users.sort_by_key(|category| std::cmp::Reverse(peak(category)));
        users
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Mappings only, with no uprobes
    Maps,
    /// Mappings, and malloc by category
    #[default]
    Summary,
    /// All that, and call stacks
    Detail,
}

impl std::fmt::Display for Level {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Maps => "maps",
            Self::Summary => "summary",
            Self::Detail => "detail",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MallocState {
    Exact,
    /// Sampled, or traced in bursts.
    Estimated,
    /// As they stood when the probes were removed.
    Frozen,
    /// Exact for the allocators that are traced, but another one serves the program too, or may.
    Partial,
    #[default]
    Untraced,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Total {
    #[serde(flatten)]
    pub usage: Usage,
    pub resident: Option<u64>,
    /// The kernel's page tables for the process. They are in no other figure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub page_tables: Option<u64>,
    /// Malloc bytes in excess of the allocator's mappings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreconciled: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reassigned: Option<Reassigned>,
}

/// Mappings from before attach that began under `Unknown` and proved to be the allocator's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reassigned {
    pub reserved: u64,
    pub committed: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Category {
    pub name: String,
    #[serde(flatten)]
    pub usage: Usage,
    /// Only the classes that were ever allocated, smallest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub size_classes: Vec<SizeClass>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ages: Option<Ages>,
}

/// What the probes cost the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub probe_hits: u64,
    pub cpu_nanos: u64,
    /// `cpu_nanos` over the time traced: 0.1 is a tenth of one core.
    pub share_of_core: f64,
}

/// A program that a process replaced with an exec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EarlierProgram {
    pub comm: String,
    pub ended_at: Timestamp,
    pub peak_committed: u64,
    pub peak_malloc_bytes: Option<u64>,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub at: Timestamp,
    pub code: Option<i32>,
    pub signal: Option<i32>,
    #[serde(default)]
    pub oom_killed: bool,
}

/// Where a process runs on its host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub cgroup: Option<String>,
    pub unit: Option<String>,
    pub container: Option<String>,
    /// The container's name, which is the same for its replicas and after its restarts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
}
