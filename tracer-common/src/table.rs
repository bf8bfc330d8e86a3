//! Sorted tables that the tracer builds and the kernel searches.
//!
//! A table is a run of words, cut into pages of one map. Word 0 is the number of entries; the entries follow,
//! ordered by their first word.

use crate::owner::Owner;
use crate::unwind::Row;

/// With the kernel's header, a page fills a 2 KiB slab object.
pub const PAGE_WORDS: usize = 248;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Page(pub [u64; PAGE_WORDS]);

/// Table numbers stay below this, to fit in [`Code`]. Number 0 is no table.
pub const TABLE_LIMIT: u64 = 1 << 24;

pub const fn page_key(table: u64, page: u64) -> u64 {
    table << 32 | page
}

/// An unwind row is one word.
pub const fn row_word(row: Row) -> u64 {
    (row.file_offset as u64) << 32 | row.rule.0 as u64
}

/// A code span: start, end, address less file offset, and [`Code`].
pub const SPAN_WORDS: u64 = 4;

/// A mapping without an owner: start and end. The kernel sets [`CLAIMED`] in the end.
pub const UNKNOWN_WORDS: u64 = 2;
pub const CLAIMED: u64 = 1;

/// What a frame in some code says about who owns the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Role {
    /// The innermost such frame names the owner.
    Owner,
    /// Allocates on behalf of its caller.
    Runtime,
    /// Runtime whose mappings hold malloc blocks.
    Allocator,
    /// Runtime whose mappings are stacks.
    ThreadStart,
    /// The innermost such frame names the owner, ahead of any other.
    Rule,
    /// The part of a JVM that maps memory for one category. The innermost one names a mapping's owner.
    JvmPart,
}

/// An owner, a role and the table of unwind rows, in one word. Zero is code that no file backs.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Code(pub u64);

impl Code {
    pub const fn new(owner: Owner, role: Role, rows: u64) -> Self {
        Self(owner.0 as u64 | (role as u64) << 32 | rows << 40)
    }

    pub const fn owner(self) -> Owner {
        Owner(self.0 as u32)
    }

    pub const fn is(self, role: Role) -> bool {
        (self.0 >> 32) as u8 == role as u8
    }

    pub const fn rows(self) -> u64 {
        self.0 >> 40
    }
}
