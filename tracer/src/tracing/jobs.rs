//! Work that can be slow or hang, and what comes of it. `state` asks for it and `workers` does it.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tracer_common::event::Event;
use tracer_common::frame::{FrameKind, RawFrame};
use tracer_common::owner::Owner;

use super::module::{Module, Rows};
use super::settings::Calibration;
use super::stack::Stack;
use crate::bpf::{Links, Scope};
use crate::model::pages::Residency;
use crate::model::regions::Regions;
use crate::process::{Mapping, Target, Vitals};
use crate::runtimes::{Instance, Update};

/// Numbers the files of one program.
pub type FileId = u64;

pub enum Job {
    /// Finds the process, and whether it still runs in the memory of `vfork_parent`.
    Open {
        vfork_parent: Option<Target>,
    },
    ReadVitals {
        anonymous: bool,
        probed_thread: Option<u32>,
    },
    ReadMappings(MappingsRequest),
    /// Shares the resident pages of `mappings` out among their owners.
    SplitResident {
        mappings: Vec<Mapping>,
        regions: Box<Regions>,
    },
    /// With the unwind rows for `whole` stacks, or only for finding owners.
    LoadFile {
        id: FileId,
        source: FileSource,
        whole: bool,
    },
    /// What must be known before stacks are recorded and, if `for_probes`, before probes are placed.
    Prepare {
        for_probes: bool,
    },
    /// The job chooses the scope of a process's first probes.
    PlaceProbes {
        module: Arc<Module>,
        scope: Option<Scope>,
    },
    RemoveProbes(Vec<Links>),
    /// Frees forked children of the breakpoints that they inherited.
    ClearChildren {
        children: Vec<u32>,
        modules: Vec<Arc<Module>>,
        scope: Scope,
    },
    AskRuntimes(Vec<RuntimeTask>),
    /// The samples of bursts, and those of page faults.
    ReadBlocks {
        blocks: Vec<BlockToRead>,
        runs: Vec<BlockToRead>,
    },
    WatchFaults,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobKind {
    Open,
    Vitals,
    Mappings,
    Resident,
    File(FileId),
    Prepare,
    PlaceProbes,
    RemoveProbes,
    ClearChildren,
    Runtimes,
    Blocks,
    Faults,
}

impl Job {
    pub fn kind(&self) -> JobKind {
        match self {
            Self::Open { .. } => JobKind::Open,
            Self::ReadVitals { .. } => JobKind::Vitals,
            Self::ReadMappings(_) => JobKind::Mappings,
            Self::SplitResident { .. } => JobKind::Resident,
            Self::LoadFile { id, .. } => JobKind::File(*id),
            Self::Prepare { .. } => JobKind::Prepare,
            Self::PlaceProbes { .. } => JobKind::PlaceProbes,
            Self::RemoveProbes(_) => JobKind::RemoveProbes,
            Self::ClearChildren { .. } => JobKind::ClearChildren,
            Self::AskRuntimes(_) => JobKind::Runtimes,
            Self::ReadBlocks { .. } => JobKind::Blocks,
            Self::WatchFaults => JobKind::Faults,
        }
    }
}

impl JobKind {
    /// Probes belong to the process, and outlast an exec. All other work is for one program.
    pub fn is_about_probes(self) -> bool {
        matches!(self, Self::PlaceProbes | Self::RemoveProbes | Self::ClearChildren)
    }
}

pub enum Outcome {
    Opened(Opened),
    Vitals(Liveness),
    Mappings(Reading),
    Resident(Residency),
    /// None if the file is no ELF file, as with generated code.
    File(FileId, Option<Loaded>),
    Prepared(Prepared),
    Placed(Placement),
    Removed,
    ChildrenCleared,
    Runtimes(Vec<RuntimeAnswer>),
    Blocks {
        blocks: Vec<BlockContents>,
        runs: Vec<BlockContents>,
    },
    WatchingFaults(Links),
    Failed(JobKind, Failure),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The job hangs. Its outcome may still follow.
    Stalled,
    /// The process has ended, or no longer has that mapping.
    Gone,
    Error(String),
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Stalled => "there is no answer, as when a file system hangs",
            Self::Gone => "it has already exited",
            Self::Error(error) => error,
        })
    }
}

pub struct Opened {
    pub target: Target,
    pub started_at: jiff::Timestamp,
    pub vitals: Vitals,
    pub shares_memory: bool,
}

#[derive(Default)]
pub struct Liveness {
    /// None once the process is on its way out.
    pub vitals: Option<Vitals>,
    pub has_ended: bool,
    /// Resident anonymous bytes and swap, if they were asked for.
    pub anonymous: Option<u64>,
    /// The thread that was asked about, if it has ended and the process lives on.
    pub ended_thread: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MappingsRequest {
    pub resident: bool,
    /// Also look for thread stacks and allocator heaps.
    pub owners: bool,
}

#[derive(Clone, Default)]
pub struct Reading {
    pub mappings: Vec<Mapping>,
    /// Minor page faults so far, if resident figures were asked for.
    pub faults: u64,
    /// Where the program break began.
    pub heap_start: u64,
    pub owners: Vec<(Range<u64>, Owner)>,
}

pub enum FileSource {
    Mapped(Mapping),
    /// Only other unwind rows are wanted.
    Read(Arc<Module>),
}

#[derive(Clone)]
pub struct Loaded {
    pub module: Arc<Module>,
    pub rows: Option<Arc<Rows>>,
    /// Why it has no rows.
    pub rows_error: Option<String>,
}

/// Where a process's debug files and perf map are.
pub struct Root {
    pub directory: File,
    pub inner_pid: u32,
    /// The user as whom it creates files.
    pub user: u32,
}

#[derive(Clone, Default)]
pub struct Prepared {
    pub root: Option<Arc<Root>>,
    /// Measured only for probes.
    pub calibration: Option<Calibration>,
}

pub struct Placement {
    pub links: Links,
    pub scope: Scope,
}

pub struct BlockToRead {
    /// Its address and the time of its birth tell one block from all others.
    pub block: u64,
    pub born: u64,
    pub start: u64,
    pub words: usize,
}

pub struct BlockContents {
    pub block: u64,
    pub born: u64,
    /// None if they are in swap.
    pub words: Option<Box<[u64]>>,
}

/// The work that is waiting for one runtime.
pub struct RuntimeTask {
    pub index: usize,
    pub instance: Box<dyn Instance>,
    pub news: Vec<RuntimeNews>,
    pub poll: Option<PollRequest>,
}

pub enum RuntimeNews {
    Event(Event, Box<[u64]>),
    /// A new stack, and those of its frames that are this runtime's.
    Stack(Arc<Stack>, FrameKind, Vec<RawFrame>),
}

/// The part of [`crate::runtimes::Request`] that the process's state decides.
#[derive(Clone, Copy, Debug)]
pub struct PollRequest {
    pub traces_heap: bool,
    pub wants_frames: bool,
    pub samples_objects: bool,
    pub has_new_mappings: bool,
    pub figures_max_age: Option<Duration>,
}

pub struct RuntimeAnswer {
    pub index: usize,
    /// The instance, and what its poll found if it had one; or why it can be asked no more.
    pub result: Result<(Box<dyn Instance>, Option<Update>), String>,
    pub unreadable_frames: usize,
}
