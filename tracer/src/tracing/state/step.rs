//! What a change of state is given, and what it asks of the outside world.

use std::sync::Arc;

use jiff::Timestamp;
use tracer_common::book::Book;
use tracer_common::frame::FrameKind;
use tracer_common::limits::PROBED_FILES;
use tracer_common::runtimes::LAYOUT_WORDS;
use tracer_common::table::SPAN_WORDS;

use crate::tracing::jobs::Job;
use crate::tracing::module::Rows;

#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// On the clock that stamps events.
    pub nanos: u64,
    pub time: Timestamp,
    /// In units of age.
    pub tick: u64,
}

pub struct Step {
    pub now: Now,
    /// As it was read just after `now`.
    pub book: Book,
    /// To be carried out in this order.
    pub effects: Vec<Effect>,
}

pub enum Effect {
    Switch(Switches),
    PublishCode(Layout),
    /// The entries of the table of mappings without an owner; none if there are no such mappings.
    PublishUnknown(Vec<[u64; 2]>),
    PublishRuntime(FrameKind, Box<[u64; LAYOUT_WORDS]>),
    /// Sends the later blocks and mappings of a site to another, or stops that.
    AliasSite(u64, Option<u64>),
    RemoveSite(u64),
    /// Starts the kernel's counters and sites afresh. No heap probe may be counting meanwhile.
    NewLedger,
    /// Gives the process's room in the block table to others. Its counters stay.
    DiscardBlocks,
    Start(Job),
    /// Drops something that may hold probes, which is slow.
    Release(Box<dyn Send>),
    Warn(String),
}

/// The controls that say what the kernel side records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Switches {
    pub flags: u64,
    pub sample_bytes: u64,
    pub burst: u64,
    pub execs: u64,
    pub probed_code: [u64; PROBED_FILES],
}

/// Where the process has which code.
pub struct Layout {
    pub spans: Vec<[u64; SPAN_WORDS as usize]>,
    /// The tables that the spans refer to.
    pub rows: Vec<Arc<Rows>>,
    /// It has all the code that was mapped up to this code generation.
    pub generation: u64,
}

impl Step {
    pub fn new(now: Now, book: Book) -> Self {
        Self { now, book, effects: Vec::new() }
    }

    pub fn start(&mut self, job: Job) {
        self.effects.push(Effect::Start(job));
    }

    pub fn warn(&mut self, warning: String) {
        self.effects.push(Effect::Warn(warning));
    }
}
