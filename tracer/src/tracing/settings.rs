//! What the caller chooses: for the tracer, for one process, and for one snapshot.

use std::time::Duration;

use tracer_common::limits;

use crate::bpf::SyscallProbes;
use crate::elf::Rules;
use crate::model::snapshot::Level;

#[derive(Clone)]
pub struct Config {
    pub max_blocks: u32,
    pub max_sites: u32,
    pub age_unit: Duration,
    pub rules: Rules,
    pub syscall_probes: SyscallProbes,
    /// Read resident figures and extend the timeline every second, unasked. For a few processes.
    pub poll_resident: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_blocks: limits::DEFAULT_BLOCKS,
            max_sites: limits::DEFAULT_SITES,
            age_unit: Duration::from_secs(1),
            rules: Rules::default(),
            syscall_probes: SyscallProbes::default(),
            poll_resident: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Plan {
    pub level: Level,
    pub sample_bytes: Option<u64>,
    /// The share of one core past which the level drops to `maps`.
    pub max_overhead: Option<f64>,
    pub follow_forks: bool,
    /// Record the sites of new mappings, whatever the level.
    pub mapping_stacks: bool,
    /// In a JVM, sample the allocation of objects. It is settled at attach.
    pub java_heap: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Depth {
    /// Resident figures older than this are read again; `Duration::MAX` never reads them.
    pub resident_max_age: Duration,
    pub sites: bool,
    /// Size classes, ages and the timeline.
    pub history: bool,
}

impl Depth {
    pub const FULL: Self = Self { resident_max_age: Duration::ZERO, sites: true, history: true };
}
