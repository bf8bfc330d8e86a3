//! What one thread is in the middle of, and its scratch space.
//!
//! Loop state lives here rather than on the stack: the stack is 512 bytes, and the verifier follows every
//! value that it can see there.

use tracer_common::event::{CodeEvent, StackEvent};
use tracer_common::kernel::NODE_PIVOTS;
use tracer_common::ledger::Block;
use tracer_common::owner::Owner;
use tracer_common::probe::Cookie;
use tracer_common::table::Code;
use tracer_common::unwind::{Registers, Rule};

use crate::runtime_state::python::Python;
use crate::runtime_state::{hotspot, v8};
use crate::stack_window::StackWindow;

#[repr(C)]
pub struct Thread {
    pub heap: Call,
    pub pool: Call,
    /// The block that a realloc in progress took out of the table; a weight of 0 if none.
    pub old_block: Block,
    pub new_block: Block,
    pub suspended: Suspended,
    /// The calls of malloc in uprobe sessions, and whether one has called another probed function.
    pub mallocs: u64,
    pub has_nested_malloc: u64,
    /// If set, the owner of the next block, whatever its stack.
    pub tag: Owner,
    /// The mapping system call in progress, plus one.
    pub syscall: u64,
    pub locked: Locked,
    /// Addresses around the last block that need no look at the mappings without an owner.
    pub claimed: ClaimedRange,
    pub run: PageRun,
    pub search: Search,
    pub frame: Frame,
    pub walk: Walk,
    pub window: StackWindow,
    pub nesting: NestingWalk,
    pub java: hotspot::State,
    pub v8: v8::State,
    pub event: CodeEvent,
    pub stack: StackEvent,
    pub python: Python,
}

/// The outermost probed call in progress.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Call {
    /// Where its return address lies; 0 if there is no call.
    pub slot: u64,
    pub return_address: u64,
    pub cookie: Cookie,
    /// The old block, the out-pointer or the pool.
    pub pointer: u64,
    pub size: u64,
    /// A return probe has replaced the return address.
    pub diverted: u64,
    /// The ledger and the burst in which the call began.
    pub period: u64,
}

/// The new pages that one function has written to in a row.
#[derive(Default)]
#[repr(C)]
pub struct PageRun {
    pub start: u64,
    pub end: u64,
    pub sp: u64,
    /// The time of its last fault.
    pub at: u64,
    pub faults: u64,
    /// `faults` when the tracer was last told.
    pub told: u64,
    pub site: u64,
    pub owner: Owner,
}

/// A heap call that was pending when another began outside of it.
#[repr(C)]
pub struct Suspended {
    pub call: Call,
    pub old_block: Block,
    pub new_block: Block,
    /// It was seen to be interrupted by a signal, so its end is sure to come.
    pub by_signal: u64,
}

/// A walk from a probed call up to the pending one, to see whether it runs inside that.
#[repr(C)]
pub struct NestingWalk {
    pub registers: Registers,
    /// The slot of the pending call.
    pub goal: u64,
    pub through_program: u64,
    /// One of `nesting::relation`.
    pub relation: u64,
}

/// A mapping call that holds its address space's lock for writing.
#[repr(C)]
pub struct Locked {
    pub mm: u64,
    /// The address of the saved user registers.
    pub registers: u64,
    /// Where the new mapping goes: as the call demands, or else 0 until the kernel has chosen.
    pub address: u64,
    /// One of `mmap_lock::placement`.
    pub placement: u64,
    /// What the call will return, if it has changed anything; else 0.
    pub result: u64,
    pub lookup: Lookup,
}

/// A search for an address in the kernel's tree of mappings.
#[repr(C)]
pub struct Lookup {
    pub tree: u64,
    pub address: u64,
    /// On the way down, a node. At the end, the mapping, or 0 in a gap.
    pub entry: u64,
    /// The last address of that node, mapping or gap; 0 if the tree made no sense.
    pub last: u64,
    pub at_leaf: u64,
    pub pivots: [u64; NODE_PIVOTS],
}

#[repr(C)]
pub struct ClaimedRange {
    pub table: u64,
    pub start: u64,
    pub end: u64,
}

#[repr(C)]
pub struct Search {
    pub table: u64,
    pub stride: u64,
    pub key: u64,
    pub low: u64,
    pub high: u64,
}

/// What is known about one return address.
#[repr(C)]
pub struct Frame {
    pub pc: u64,
    pub code: Code,
    pub rule: Rule,
    /// While the fresh code is searched, the generation of the next entry.
    pub generation: u64,
    /// The address less its file offset.
    pub bias: u64,
    /// Tells this process and this layout of its code from all others in the frame cache.
    pub salt: u64,
}

#[repr(C)]
pub struct Walk {
    pub registers: Registers,
    /// The `want` bits.
    pub wants: u64,
    /// The `found` bits.
    pub found: u64,
    /// The time, if it wants anything.
    pub began: u64,
    pub depth: u64,
    pub hash: u64,
    pub owner: Owner,
    /// The key of the site, or 0.
    pub site: u64,
}

pub mod want {
    pub const SITE: u64 = 1;
    pub const RULE: u64 = 1 << 1;
    /// It counts as a rule that matched.
    pub const JVM_PART: u64 = 1 << 2;
    /// Set by the walk itself, once it has the interpreter's layout.
    pub const PYTHON: u64 = 1 << 3;
}

pub mod found {
    pub const OWNER: u64 = 1;
    pub const RULE: u64 = 1 << 1;
    /// Between the system call and the owner.
    pub const ALLOCATOR: u64 = 1 << 2;
    pub const THREAD_START: u64 = 1 << 3;
    pub const FIRST_FRAME: u64 = 1 << 4;
    pub const RUNTIME_FRAME: u64 = 1 << 5;
    /// The native frames cannot be followed further.
    pub const DEAD_END: u64 = 1 << 6;
}
