//! Finds malloc's arenas by their shape, since libc has no symbols for them, and the memory of each.

use std::collections::HashSet;
use std::ops::Range;

use crate::process::memory::{Memory, PAGE, words};

/// Offsets from the `top` field of a `malloc_state`. They are the same in every version.
const LAST_BIN: u64 = 2032;
const NEXT: u64 = 2064;
const SYSTEM_MEM: u64 = 2088;
const STATE_END: u64 = 2104;
/// The offset of `top` in a `malloc_state`: from glibc 2.27, before that, and without fast bins.
const TOP_OFFSETS: [u64; 3] = [96, 88, 8];
const FAST_BINS: u64 = 10;
/// What the heaps of an arena are aligned to: by default, and with huge pages.
const HEAP_ALIGNMENTS: [u64; 2] = [64 << 20, 8 << 20];
const MOST_ARENAS: usize = 8192;
const MOST_HEAPS: usize = 1 << 16;
const LARGEST_DATA: u64 = 16 << 20;

pub const FLAGS: u64 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arena {
    base: u64,
    top_field: u64,
}

/// The first is the main arena.
#[derive(Clone, Debug)]
pub struct Arenas(pub Vec<Arena>);

/// Memory that holds one chain of chunks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    /// From the first chunk's header.
    pub chunks: Range<u64>,
    pub kind: SegmentKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SegmentKind {
    /// The main arena's, which grows with `brk`.
    Main(Arena),
    /// A heap of another arena, with the address of its `heap_info`.
    Heap(u64),
    /// One chunk in a mapping of its own.
    Mapped,
}

impl Arenas {
    /// Searches the initialised data of the file that has malloc.
    pub fn find(memory: &dyn Memory, data: Range<u64>) -> Option<Self> {
        let mut bytes = vec![0; (data.end - data.start).min(LARGEST_DATA) as usize];
        memory.read(data.start, &mut bytes);
        // The last bin is never used, and an empty bin points 16 bytes before itself.
        let fields = (data.start..).step_by(8).zip(words(&bytes));
        let bins = fields.filter(|&(address, word)| word == address.wrapping_sub(16));
        let tops = bins.filter_map(|(address, _)| address.checked_sub(LAST_BIN)).take(4096);
        tops.flat_map(|top| TOP_OFFSETS.map(|offset| (top, offset)))
            .find_map(|(top, offset)| Self::ring(memory, top.checked_sub(offset)?, offset))
    }

    /// The arenas link to each other in a circle.
    fn ring(memory: &dyn Memory, main: u64, top_offset: u64) -> Option<Self> {
        let (mut arenas, mut base) = (Vec::new(), main);
        while arenas.len() < MOST_ARENAS {
            arenas.push(Arena { base, top_field: base + top_offset });
            base = memory.pointer(base + top_offset + NEXT)?;
            if base == main {
                return Some(Self(arenas));
            }
            // Any other arena follows the `heap_info` of its first heap, which points to it.
            (base % PAGE <= 64 && memory.u64(base / PAGE * PAGE)? == base).then_some(())?;
        }
        None
    }

    /// In address order, and how many bytes the arenas own beyond them. `brk` is the `[heap]` mapping.
    pub fn segments(&self, memory: &dyn Memory, brk: Option<Range<u64>>) -> (Vec<Segment>, u64) {
        let (mut segments, mut seen, mut missed) = (Vec::new(), HashSet::new(), 0u64);
        for (index, &arena) in self.0.iter().enumerate() {
            let (first, owned) = (segments.len(), arena.system_bytes(memory).unwrap_or(0));
            if index == 0 {
                segments.extend(brk.clone().and_then(|brk| arena.main_segment(memory, brk)));
            } else {
                arena.add_heaps(memory, &mut seen, &mut segments);
            }
            let found: u64 =
                segments[first..].iter().map(|it| it.extent().end - it.extent().start).sum();
            // An arena may have grown or shrunk meanwhile.
            let owned = owned.min(arena.system_bytes(memory).unwrap_or(0));
            missed = missed.saturating_add(owned.saturating_sub(found) / PAGE * PAGE);
        }
        segments.sort_by_key(|segment| segment.chunks.start);
        segments.dedup_by(|later, earlier| later.chunks.start < earlier.chunks.end);
        (segments, missed)
    }
}

impl Arena {
    /// The arena's own fields, whose pointers are not the program's.
    pub fn state(self) -> Range<u64> {
        self.base..self.top_field + STATE_END
    }

    /// The address of each fast bin, with the size of its chunks.
    pub fn fast_bins(self) -> impl Iterator<Item = (u64, u64)> {
        let count = if self.top_field - self.base > FAST_BINS * 8 { FAST_BINS } else { 0 };
        (0..count).map(move |bin| (self.top_field - (FAST_BINS - bin) * 8, 32 + bin * 16))
    }

    fn system_bytes(self, memory: &dyn Memory) -> Option<u64> {
        // Before glibc 2.23 it comes a word earlier, where later ones count their threads.
        let earlier = memory.u64(self.top_field + SYSTEM_MEM - 8)?;
        let is_old = self.top_field - self.base == 88 && earlier >= 32 << 10;
        if is_old { Some(earlier) } else { memory.u64(self.top_field + SYSTEM_MEM) }
    }

    /// The end of the top chunk, which is that of the arena's newest memory.
    fn end(self, memory: &dyn Memory) -> Option<u64> {
        let top = memory.pointer(self.top_field)?;
        top.checked_add(memory.u64(top + 8)? & !FLAGS).filter(|&end| end >> 56 == 0)
    }

    fn main_segment(self, memory: &dyn Memory, brk: Range<u64>) -> Option<Segment> {
        // A static program keeps its first thread's data below the first chunk.
        let read = || {
            let end = self.end(memory)?;
            let start = end.checked_sub(self.system_bytes(memory)?)?;
            Some(start.next_multiple_of(16)..end).filter(|_| brk.contains(&start))
        };
        // The three reads may straddle a change, so two must agree. None do if `brk` once failed.
        let twice = || read().zip(read()).filter(|(first, second)| first.start == second.start);
        let chunks = (0..16).find_map(|_| twice()).map_or(brk.clone(), |(_, second)| second);
        (!chunks.is_empty()).then_some(Segment { chunks, kind: SegmentKind::Main(self) })
    }

    /// Each heap's `heap_info` begins with its arena, the heap before it, and its size.
    fn add_heaps(self, memory: &dyn Memory, seen: &mut HashSet<u64>, segments: &mut Vec<Segment>) {
        let is_ours = |heap: &u64| memory.u64(*heap) == Some(self.base);
        let top = memory.pointer(self.top_field).unwrap_or(0);
        let mut next = HEAP_ALIGNMENTS.iter().map(|size| top / size * size).find(is_ours);
        while let Some(heap) = next.filter(|&heap| seen.len() < MOST_HEAPS && seen.insert(heap)) {
            let is_first = heap == self.base / PAGE * PAGE;
            let start = if is_first { self.state().end } else { heap + self.base % PAGE };
            let (start, kind) = (start.next_multiple_of(16), SegmentKind::Heap(heap));
            let end = kind.end(memory).filter(|&end| end > start);
            segments.extend(end.map(|end| Segment { chunks: start..end, kind }));
            next = memory.pointer(heap + 8).filter(is_ours);
        }
    }
}

impl SegmentKind {
    /// Where the segment ends now.
    pub fn end(self, memory: &dyn Memory) -> Option<u64> {
        match self {
            Self::Main(arena) => arena.end(memory),
            Self::Heap(heap) => {
                memory.u64(heap + 16).filter(|&size| size <= HEAP_ALIGNMENTS[0]).map(|it| heap + it)
            }
            Self::Mapped => None,
        }
    }
}

impl Segment {
    /// With the headers before its first chunk.
    pub fn extent(&self) -> Range<u64> {
        match self.kind {
            SegmentKind::Heap(heap) => heap..self.chunks.end,
            _ => self.chunks.clone(),
        }
    }
}
