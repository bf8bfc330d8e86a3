//! The record of one traced process, in memory that the kernel and the tracer share.

use crate::ledger::Gauge;
use crate::limits::{FRESH_CODE, PROBED_FILES, WORK_STRIPES};
use crate::owner::Owner;

/// The settings, the counters and the exit status of one traced process.
///
/// The fields that every malloc writes share no cache line with those that every probe reads.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Book {
    pub controls: Controls,
    /// All live malloc blocks.
    pub heap: Gauge,
    pub arena: Gauge,
    /// Indexed by CPU, modulo the length.
    pub work: [Work; WORK_STRIPES],
    /// Mapping system calls. While the two differ, /proc may be ahead of the events.
    pub calls_started: u64,
    pub calls_finished: u64,
    pub execs: u64,
    /// Threads that ended with or after the main thread, while the process lived on.
    pub late_thread_exits: u64,
    /// [`ENDED`], [`OOM_KILLED`] and the wait status.
    pub end: u64,
    pub lost: [u64; Loss::ALL.len()],
    /// Counts the executable file mappings made.
    pub code_generation: u64,
    pub fresh_code: [FreshCode; FRESH_CODE],
}

impl Book {
    pub fn unknown_frees(&self) -> u64 {
        self.work.iter().map(|it| it.unknown_frees).sum()
    }
}

/// What the uprobes have done on some of the CPUs.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct Work {
    /// Hits of probes on instructions that the kernel emulates, and of return probes.
    pub quick_hits: u64,
    pub stepped_hits: u64,
    /// Time spent walking whole stacks.
    pub walk_nanos: u64,
    /// Frees of blocks that are not in the table.
    pub unknown_frees: u64,
    /// Page faults that were looked at.
    pub faults: u64,
}

pub const ENDED: u64 = 1 << 32;
pub const OOM_KILLED: u64 = 1 << 33;

/// The part that only the tracer writes.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Controls {
    /// The top 16 bits of this process's keys.
    pub ledger: u64,
    /// 0 records every block.
    pub sample_bytes: u64,
    /// The table of code spans.
    pub layout: u64,
    /// The table of mappings without an owner, or 0.
    pub unknown: u64,
    /// `layout` knows the code mappings up to this [`Book::code_generation`].
    pub code_generation: u64,
    /// Differs for every layout there has been, so that cached frames do not outlive theirs.
    pub epoch: u64,
    /// The controls are for the program that ran at this [`Book::execs`].
    pub execs: u64,
    /// The top 16 bits of the keys that outlast a change of `ledger`: threads and runtime layouts.
    pub process: u64,
    pub flags: u64,
    /// An address in each file that has probes, or 0. The tracer must know at once if one is unmapped.
    pub probed_code: [u64; PROBED_FILES],
    /// The number of the present burst, or 0 if malloc is traced without a break.
    pub burst: u64,
}

/// Bits of [`Controls::flags`].
pub mod flag {
    /// Every heap probe is in place.
    pub const HEAP: u64 = 1;
    pub const HEAP_SITES: u64 = 1 << 1;
    pub const MAPPING_SITES: u64 = 1 << 2;
    /// A frame beyond the owner's may match a rule.
    pub const RULES: u64 = 1 << 3;
    /// The process is under ptrace: signal a thread that maps code, so that it waits for the tracer.
    pub const HOLD: u64 = 1 << 4;
    pub const FORKS: u64 = 1 << 5;
    /// A frame beyond the owner's may tell what a JVM maps memory for.
    pub const JVM: u64 = 1 << 6;
    /// Report runs of page faults.
    pub const FAULTS: u64 = 1 << 7;
}

/// An executable file mapping that the layout may not know yet.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct FreshCode {
    pub start: u64,
    pub end: u64,
    pub owner: Owner,
    pub is_runtime: u32,
    /// An address less its file offset.
    pub bias: u64,
    /// See [`crate::event::file_identity`].
    pub identity: u64,
}

/// Each way in which the kernel side can miss something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Loss {
    Blocks,
    Sites,
    Events,
    Threads,
    Accounts,
    Pools,
    Frees,
    Cohorts,
    JavaSamples,
    SignalHandler,
}

impl Loss {
    pub const ALL: [Self; 10] = [
        Self::Blocks,
        Self::Sites,
        Self::Events,
        Self::Threads,
        Self::Accounts,
        Self::Pools,
        Self::Frees,
        Self::Cohorts,
        Self::JavaSamples,
        Self::SignalHandler,
    ];

    /// The key in a snapshot's `lost`.
    pub const fn reason(self) -> &'static str {
        match self {
            Self::Blocks => "block_table_full",
            Self::Sites => "site_table_full",
            Self::Events => "event_buffer_full",
            Self::Threads => "thread_table_full",
            Self::Accounts => "category_table_full",
            Self::Pools => "pool_table_full",
            Self::Frees => "free_not_seen",
            Self::Cohorts => "age_table_full",
            Self::JavaSamples => "java_heap_samples",
            Self::SignalHandler => "allocation_in_signal_handler",
        }
    }
}
