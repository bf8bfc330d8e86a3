//! What the tracer asks of a language runtime.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tracer_common::event::{Event, Kind};
use tracer_common::frame::{FrameKind, RawFrame};
use tracer_common::owner::Owner;
use tracer_common::runtimes::LAYOUT_WORDS;

use crate::bpf::{Kernel, Point};
use crate::elf::ElfFile;
use crate::model::regions::Regions;
use crate::model::site::Frame;
use crate::model::snapshot::{Category, Process, Total};
use crate::process::{Target, View};

/// What is known of a runtime from its file, whichever process maps that.
///
/// These methods run on the engine's thread, so they must not read a file or a process.
pub trait Runtime: Send + Sync {
    fn attach(&self, attachment: Attachment) -> Box<dyn Instance>;

    /// The kind of the frames that the kernel side records for it.
    fn frame_kind(&self) -> Option<FrameKind> {
        None
    }

    /// Bits of `Controls::flags` to set in a process that runs it.
    fn flags(&self) -> u64 {
        0
    }

    /// Within these file offsets and in order, the functions whose mappings have an owner of their own.
    fn mapping_owners(&self, _offsets: &Range<u64>) -> Vec<(Range<u64>, Owner)> {
        Vec::new()
    }

    /// Whether the code at this file offset only passes on a call that compiled code makes directly.
    /// Its frames do not tell sites apart.
    fn passes_calls_on(&self, _offset: u64) -> bool {
        false
    }

    /// A kernel program and its points in the file, to be in place while malloc is traced.
    fn heap_probes(&self) -> Option<(&'static str, Vec<Point>)> {
        None
    }

    /// Sees a mapping event before the regions do; `file` is the owner that the runtime's file is.
    /// Returns whether the runtime may be able to name the new mapping at its next poll.
    fn before_mapping(&self, _: Kind, _: &Event, _file: Owner, _: &mut Regions) -> bool {
        false
    }
}

/// Where a runtime is in one process.
pub struct Attachment {
    pub target: Target,
    pub elf: Arc<ElfFile>,
    /// A process address less the ELF address of the same byte.
    pub bias: u64,
    /// The owner that the runtime's file is.
    pub owner: Owner,
}

/// A runtime in one process. These methods run on a worker thread, one at a time, and only read the
/// process. An error or a panic ends the polling with a notice.
pub trait Instance: Send {
    /// Called once the file is mapped, when the level changes, before each snapshot, and ten times
    /// a second for as long as it asks for that.
    fn poll(&mut self, request: &Request) -> Result<Update>;

    /// A [`Kind::Runtime`] event and the words after it, in order with the calls of `name_frames`.
    fn receive(&mut self, _: &Event, _tail: &[u64]) {}

    /// Called as soon as a site is first seen. For each raw frame its calls, inlined ones first;
    /// None if what it points to fails a check.
    fn name_frames(&mut self, frames: &[RawFrame]) -> Vec<Option<Vec<Arc<Frame>>>> {
        vec![None; frames.len()]
    }
}

pub struct Request<'a> {
    /// The process may have ended.
    pub view: View,
    pub kernel: &'a Kernel,
    pub ledger: u64,
    pub traces_heap: bool,
    /// Stacks are recorded, so a layout is wanted.
    pub wants_frames: bool,
    pub samples_objects: bool,
    /// [`Runtime::before_mapping`] has returned true since the last poll.
    pub has_new_mappings: bool,
    /// Set before a snapshot: figures that are older than this, or quick to read, are wanted anew.
    pub figures_max_age: Option<Duration>,
}

/// Gives regions their owners. It runs on the engine's thread, after any events that came meanwhile.
pub type Claims = Box<dyn FnOnce(&mut Regions) + Send>;

/// What a poll found. A part that is None stays as it was.
#[derive(Default)]
pub struct Update {
    /// The names of categories.
    pub names: Vec<(Owner, String)>,
    pub claims: Vec<Claims>,
    /// For the kernel side's walk of this runtime's frames, which begins once there is one.
    pub layout: Option<[u64; LAYOUT_WORDS]>,
    pub figures: Option<Arc<dyn Figures>>,
    /// All that the reader must know, a sentence each.
    pub notices: Option<Vec<String>>,
    pub poll_again: bool,
}

/// A runtime's own figures, as they were last read.
pub trait Figures: Send + Sync {
    /// Moves bytes between categories to where the runtime's own tools have them.
    fn regroup(&self, _categories: &mut Vec<Category>, _total: &mut Total) {}

    fn add_to(&self, process: &mut Process, regions: &Regions);
}
