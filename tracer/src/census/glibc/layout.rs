//! Where in a process glibc's malloc keeps its chunks.

use std::ops::Range;

use super::arenas::{Arenas, Segment, SegmentKind};
use super::mapped;
use crate::census::window::subtract;
use crate::process::Mapping;
use crate::process::memory::{Budget, Memory};

pub struct Layout {
    pub arenas: Arenas,
    /// In address order.
    pub segments: Vec<Segment>,
    /// Bytes that malloc says it has, and that were not found.
    pub missed: u64,
}

impl Layout {
    /// `data` has the variables of the files that may have malloc. `foreign` is other heaps' memory.
    pub fn find(
        memory: &dyn Memory,
        mappings: &[Mapping],
        data: &[Range<u64>],
        foreign: &[Range<u64>],
        budget: &Budget,
    ) -> Option<Self> {
        let (arenas, data) =
            data.iter().find_map(|it| Some((Arenas::find(memory, it.clone())?, it)))?;
        // In a forked process the part that grew after the fork is a mapping of its own.
        let brk = mappings.iter().filter(|it| *it.name == *b"[heap]").map(|it| it.range.clone());
        let brk = brk.reduce(|first, last| first.start..last.end);
        let (mut segments, mut missed) = arenas.segments(memory, brk);

        let main = segments.iter().find(|it| matches!(it.kind, SegmentKind::Main(_)));
        let first_chunk = main.map(|it| it.chunks.start);
        let counted = || mapped::counted_bytes(memory, data.clone(), first_chunk?);
        let expected = counted();
        // With a tunable, malloc names its mappings.
        let is_anonymous = |it: &&Mapping| it.name.is_empty() || it.name.starts_with(b"[anon:");
        let anonymous = mappings.iter().filter(is_anonymous).filter(|it| it.writable && !it.shared);
        let taken = segments.iter().map(Segment::extent).chain(foreign.iter().cloned());
        let mut ranges = subtract(anonymous.map(|it| it.range.clone()), taken);
        // The search ends when all are found, which usually spares it a runtime's huge mappings.
        ranges.sort_by_key(|range| range.end - range.start);
        let chunks = mapped::find(memory, &ranges, expected, budget);

        let found: u64 = chunks.iter().map(|it| it.chunks.end - it.chunks.start).sum();
        missed = missed.saturating_add(expected.min(counted()).unwrap_or(0).saturating_sub(found));
        segments.extend(chunks);
        segments.sort_by_key(|segment| segment.chunks.start);
        Some(Self { arenas, segments, missed })
    }

    pub fn extents(&self) -> impl Iterator<Item = Range<u64>> {
        self.segments.iter().map(Segment::extent)
    }

    /// malloc's own records, which point to chunks and not to the program's blocks.
    pub fn records(&self) -> impl Iterator<Item = Range<u64>> {
        self.arenas.0.iter().map(|arena| arena.state())
    }
}
