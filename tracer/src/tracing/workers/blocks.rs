//! The job that reads the first words of sampled blocks, to see whether they are still the same ones.

use std::io;

use crate::process::memory::{LiveMemory, Memory, words};
use crate::process::{Mapping, View};
use crate::tracing::jobs::{BlockContents, BlockToRead};

pub fn open(view: View) -> io::Result<LiveMemory> {
    // The blocks are known to lie in a heap, so the process's mappings need not be listed.
    let heap = Mapping { range: 0..1 << 56, accessible: true, ..Mapping::default() };
    LiveMemory::open(view, vec![heap])
}

pub fn read(memory: &LiveMemory, blocks: Vec<BlockToRead>) -> Vec<BlockContents> {
    let read = |BlockToRead { block, born, start, words: count }| {
        let words = memory.bytes(start, 8 * count).map(|bytes| words(&bytes).collect());
        BlockContents { block, born, words }
    };
    blocks.into_iter().map(read).collect()
}
