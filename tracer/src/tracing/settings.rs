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

/// What a probe hit costs on this machine.
#[derive(Clone, Copy, Debug, Default)]
pub struct Calibration {
    /// A third of a malloc and a free: two entries that the kernel emulates, and a return.
    pub quick_nanos: f64,
    /// A probe on an instruction that the kernel single-steps.
    pub stepped_nanos: f64,
    /// On this kernel a return probe kills a process whose seccomp filter does not expect it.
    pub kills_under_seccomp: bool,
}

/// A return probe kills a process whose signal handler allocates on an alternate stack that lies
/// above the thread's own. Uprobe sessions prevent that, but only while no other process has a
/// return probe on the same function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RiskyReturnProbes {
    /// Use them, with a warning where they are not safe.
    Warn,
    /// Probe each function's exits instead, which costs more.
    Avoid,
}

/// All that stays the same while a tracer runs.
pub(super) struct Settings {
    pub config: Config,
    pub risky_return_probes: RiskyReturnProbes,
    /// The share of one core that each process's probes may cost, unless it is given another.
    pub budget: Option<f64>,
    /// What the probes add to a system call that changes mappings.
    pub mapping_call_nanos: f64,
}
