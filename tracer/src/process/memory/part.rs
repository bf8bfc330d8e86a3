//! What one runtime contributes to a census.

use std::ops::Range;

use crate::model::census::{Class, Heap, Holder, ProfileSite};

/// The lists may be in any order and of any length: the census sorts and shortens them, and works
/// out every `growth`.
#[derive(Default)]
pub struct Part<'a> {
    pub heaps: Vec<Heap>,
    pub classes: Vec<Class>,
    pub holders: Vec<Holder>,
    pub sites: Vec<ProfileSite>,
    /// What the reader must know, a sentence each.
    pub notes: Vec<String>,
    /// Something was missed or estimated, and a note says what.
    pub is_partial: bool,
    /// The memory that the runtime mapped for its heaps. It is not searched for malloc's blocks,
    /// but pointers in it keep those blocks reachable, as pointers in any other mapping do.
    pub ranges: Vec<Range<u64>>,
    /// The runtime's name, as in "a JVM", if it may keep pointers in a form that a scan would
    /// miss. No block is then called unreachable.
    pub hides_pointers: Option<&'static str>,
    pub namer: Option<Box<dyn BlockNamer + 'a>>,
}

/// A block of malloc's that is in use.
#[derive(Clone, Copy, Debug)]
pub struct Block<'a> {
    /// As malloc returned it.
    pub address: u64,
    /// The usable size, which may be a little more than was asked for.
    pub size: u64,
    /// Its first bytes, up to [`Block::HEAD`].
    pub head: &'a [u8],
}

impl Block<'_> {
    pub const HEAD: usize = 128;
}

/// Knows which of malloc's blocks are a runtime's objects, or belong to them.
pub trait BlockNamer {
    /// The name of the block's class. It is asked about every block, so it must refuse quickly,
    /// and may be asked about one twice, so it must not count.
    fn name(&mut self, block: Block) -> Option<&str>;
}
