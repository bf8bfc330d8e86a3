//! Everything outside malloc's blocks that may point into them.

use std::ops::Range;

use super::graph::Roots;
use crate::census::glibc::HEADER;
use crate::census::window::subtract;
use crate::process::Mapping;

/// A function may keep data this far below its stack pointer.
const RED_ZONE: u64 = 128;
/// A larger read-only part of a file holds constants, not data that was protected once it was set.
const LARGEST_PROTECTED: u64 = 256 << 10;

/// What the process holds at one moment, apart from the contents of its memory.
#[derive(Clone, Default)]
pub struct Holdings {
    pub mappings: Vec<Mapping>,
    pub stack_pointers: Vec<u64>,
    /// The general registers of all threads.
    pub registers: Vec<u64>,
    /// What the process asked epoll to hand back with each event.
    pub epoll_data: Vec<u64>,
}

impl Holdings {
    /// `heap` is the memory that is known as chunks or as malloc's records.
    pub fn roots(self, heap: impl Iterator<Item = Range<u64>>) -> Roots {
        let searched = self.mappings.iter().filter(|it| may_hold_pointers(it));
        let ranges = subtract(searched.map(|it| it.range.clone()), heap.chain(self.dead_stacks()));
        // Inside malloc and free, a register points to a chunk's header.
        let registers = self.registers.iter().flat_map(|&it| [it, it.wrapping_add(HEADER)]);
        Roots { ranges, words: registers.chain(self.epoll_data).collect() }
    }

    /// What lies below each stack pointer is left over from calls that have returned.
    fn dead_stacks(&self) -> Vec<Range<u64>> {
        let mut pointers = self.stack_pointers.clone();
        pointers.sort_unstable();
        let index_of = |&pointer: &u64| self.mappings.partition_point(|it| it.range.end <= pointer);
        let dead = |pointers: &[u64]| {
            let index = index_of(&pointers[0]);
            let mapping = self.mappings.get(index).filter(|it| it.range.contains(&pointers[0]))?;
            // Without a guard below it, the stack may be a part of something larger.
            let below = index.checked_sub(1).map(|index| &self.mappings[index]);
            let is_guarded =
                below.is_some_and(|it| !it.accessible && it.range.end == mapping.range.start);
            let is_stack = *mapping.name == *b"[stack]" || (is_guarded && pointers.len() == 1);
            is_stack.then(|| mapping.range.start..pointers[0].saturating_sub(RED_ZONE) / 8 * 8)
        };
        pointers.chunk_by(|a, b| index_of(a) == index_of(b)).filter_map(dead).collect()
    }
}

fn may_hold_pointers(mapping: &Mapping) -> bool {
    let is_small = mapping.range.end - mapping.range.start <= LARGEST_PROTECTED;
    let was_writable = !mapping.shared && (!mapping.is_file() || (is_small && !mapping.executable));
    let is_kernels = mapping.name.starts_with(b"[v") || mapping.is_device();
    mapping.accessible && !is_kernels && (mapping.writable || was_writable)
}
