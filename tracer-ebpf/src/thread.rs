//! What one thread is in the middle of, and its scratch space.
//!
//! Loop state lives here rather than on the stack: the stack is 512 bytes, and the verifier follows every
//! value that it can see there.

use tracer_common::event::{CodeEvent, StackEvent};
use tracer_common::ledger::Block;
use tracer_common::owner::Owner;
use tracer_common::probe::Cookie;
use tracer_common::table::Code;
use tracer_common::unwind::{Registers, Rule};

use crate::kernel::read_user;

#[repr(C)]
pub struct Thread {
    pub heap: Call,
    pub pool: Call,
    /// The block that a realloc in progress took out of the table; a weight of 0 if none.
    pub old_block: Block,
    pub new_block: Block,
    /// If set, the owner of the next block, whatever its stack.
    pub tag: Owner,
    /// The mapping system call in progress, plus one.
    pub syscall: u64,
    /// Addresses around the last block that need no look at the mappings without an owner.
    pub settled: Settled,
    pub search: Search,
    pub frame: Frame,
    pub walk: Walk,
    pub event: CodeEvent,
    pub stack: StackEvent,
}

/// The outermost probed call in progress.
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
}

impl Call {
    /// Whether code whose stack reaches down to `sp` runs inside this call.
    ///
    /// An exception, a longjmp or the removal of the probes ends a call unseen; what is in its slot gives that away.
    #[inline(always)]
    pub fn encloses(&self, sp: u64) -> bool {
        if sp > self.slot {
            return false;
        }
        let found = read_user(self.slot).unwrap_or(0);
        if self.diverted != 0 {
            // The kernel's trampoline starts a page.
            return found != self.return_address && found != 0 && found.is_multiple_of(4096);
        }
        // Without a return probe a tail call cannot be told from the next call, so it takes over.
        found == self.return_address && sp != self.slot
    }
}

#[repr(C)]
pub struct Settled {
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
}

#[repr(C)]
pub struct Walk {
    pub registers: Registers,
    /// The `walk::want` bits.
    pub wants: u64,
    /// The `walk::found` bits.
    pub found: u64,
    pub depth: u64,
    pub hash: u64,
    pub owner: Owner,
    /// The key of the site, or 0.
    pub site: u64,
}
