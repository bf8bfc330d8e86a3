//! Walks the chunks of a heap that may be changing, damaged, or too large for the time there is.

use std::ops::Range;
use std::time::Instant;

use super::arenas::{FLAGS, Segment, SegmentKind};
use super::mapped;
use crate::census::window::{LARGEST, Window};
use crate::process::memory::{Block, Budget, Memory, PAGE};

const PREV_INUSE: u64 = 1;
const IS_MMAPPED: u64 = 2;
const NON_MAIN_ARENA: u64 = 4;
pub const HEADER: u64 = 16;
/// The unit of sampling and of progress.
const STRETCH: u64 = 1 << 20;
/// How many headers in a row must make sense before a lost walk trusts them.
const CHAIN: usize = 4;
/// Bounds the search of one stretch that is full of false headers.
const MOST_FALSE_STARTS: u32 = 4096;
const MOST_GAPS: usize = 100_000;

#[derive(Clone, Copy, Debug)]
pub struct Chunk<'a> {
    /// As malloc returns it, after the header.
    pub address: u64,
    /// With the header.
    pub size: u64,
    pub usable: u64,
    /// Chunks in a thread's cache or a fast bin look in use.
    pub is_used: bool,
    /// The start of its usable bytes: all of them, if it is no larger than a page.
    pub bytes: &'a [u8],
    /// How many chunks it stands for: 1 unless the heap is sampled.
    pub weight: u64,
}

impl<'a> Chunk<'a> {
    /// The distance from its block to the next one, or to the end of its own mapping.
    pub fn span(&self) -> u64 {
        (self.usable + 8) / 16 * 16
    }

    pub fn block(&self) -> Block<'a> {
        let head = &self.bytes[..self.bytes.len().min(Block::HEAD)];
        Block { address: self.address, size: self.usable, head }
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// The runs of chunks that were visited, in order.
    pub walked: Vec<Range<u64>>,
    /// Bytes that were neither visited nor stood for by a sample.
    pub missed: u64,
    pub is_sampled: bool,
}

/// Visits the chunks in address order. If time is short it visits evenly spaced stretches.
pub fn walk(
    memory: &dyn Memory,
    segments: &[Segment],
    budget: &Budget,
    step: &'static str,
    visit: &mut dyn FnMut(Chunk),
) -> Coverage {
    let length = |segment: &Segment| segment.chunks.end - segment.chunks.start;
    let chained = segments.iter().filter(|it| it.kind != SegmentKind::Mapped);
    let total: u64 = chained.map(length).sum();
    let mut walker = Walker {
        window: Window::new(memory),
        coverage: Coverage::default(),
        passed_over: 0,
        visit,
    };
    let (began, mut stretches, mut done) = (Instant::now(), 0, 0);
    for segment in segments {
        if segment.kind == SegmentKind::Mapped {
            walker.mapped(segment);
            continue;
        }
        let (mut at, end) = (Position::Header(segment.chunks.start), segment.chunks.end);
        while at.address() < end {
            let passed = done + at.address() - segment.chunks.start;
            budget.report(step, passed, total);
            if budget.is_spent() || walker.coverage.walked.len() > MOST_GAPS + segments.len() {
                walker.coverage.missed += end - at.address();
                break;
            }
            let stride = budget.stride(began, stretches, (total - passed) / STRETCH);
            let weight = stride.min((end - at.address()) / STRETCH).max(1);
            at = walker.stretch(segment, at, weight);
            stretches += 1;
        }
        done += length(segment);
    }
    walker.coverage.missed += walker.passed_over;
    walker.coverage
}

#[derive(Clone, Copy)]
enum Position {
    Header(u64),
    /// After a bad header: what lies before the next good one is missed.
    Lost(u64),
    /// After what a sample stands for.
    Skipped(u64),
}

impl Position {
    fn address(self) -> u64 {
        let (Self::Header(address) | Self::Lost(address) | Self::Skipped(address)) = self;
        address
    }
}

/// A header that agrees with the one after it.
#[derive(Clone, Copy)]
struct Checked {
    size: u64,
    is_used: bool,
    is_last: bool,
}

struct Walker<'a> {
    window: Window<'a>,
    coverage: Coverage,
    /// What lay between the ends of skips and the next headers. Later samples stand for it too.
    passed_over: u64,
    visit: &'a mut dyn FnMut(Chunk),
}

impl Walker<'_> {
    fn mapped(&mut self, segment: &Segment) {
        let Range { start, end } = segment.chunks;
        self.window.load(start..start + PAGE);
        // It may have been freed since it was found, which is no gap.
        if mapped::mapping_length(self.window.two_words(start)) == Some(end - start) {
            self.emit(start, end - start, end - start - HEADER, true, 1);
        }
    }

    fn stretch(&mut self, segment: &Segment, from: Position, weight: u64) -> Position {
        let (mut at, stop) = (from, (from.address() + STRETCH).min(segment.chunks.end));
        let (mut sampled, mut false_starts, mut ahead) = (0, 0, LARGEST);
        while at.address() < stop {
            let Position::Header(header) = at else {
                at = self.search(segment, at, stop, &mut false_starts);
                continue;
            };
            if !self.window.holds(header..(header + PAGE + 2 * HEADER).min(segment.chunks.end)) {
                self.window.load(header..(header + ahead).min(segment.chunks.end));
            }
            // The copy may have been taken in the middle of a call to malloc.
            let checked = self.check(segment, header).or_else(|| {
                self.window.load(header..(header + 2 * PAGE).min(segment.chunks.end));
                self.check(segment, header)
            });
            let Some(Checked { size, is_used, is_last }) = checked else {
                self.coverage.missed += HEADER;
                false_starts += 1;
                at = Position::Lost(header + HEADER);
                continue;
            };
            // One large chunk says nothing about its neighbours.
            let room = segment.chunks.end.saturating_sub(header + sampled);
            let weight = if size > STRETCH { 1 } else { weight.min(room / size).max(1) };
            sampled += size * (weight - 1);
            self.emit(header, size, size - 8, is_used, weight);
            ahead = if size > 8 * PAGE { 2 * PAGE } else { LARGEST };
            at = Position::Header(if is_last { segment.chunks.end } else { header + size });
        }
        self.coverage.is_sampled |= sampled > 0;
        let skip = sampled.saturating_sub(self.passed_over);
        self.passed_over -= sampled - skip;
        if skip > 0 { Position::Skipped(at.address() + skip) } else { at }
    }

    fn emit(&mut self, header: u64, size: u64, usable: u64, is_used: bool, weight: u64) {
        match self.coverage.walked.last_mut() {
            Some(run) if run.end == header => run.end += size,
            // The last segment grew over this one, or a false header led here.
            Some(run) if run.end > header => return,
            _ => self.coverage.walked.push(header..header + size),
        }
        let address = header + HEADER;
        let bytes = self.window.prefix(address..address + usable);
        (self.visit)(Chunk { address, size, usable, is_used, bytes, weight });
    }

    /// The next header before `stop` that begins a believable chain.
    fn search(
        &mut self,
        segment: &Segment,
        from: Position,
        stop: u64,
        tries: &mut u32,
    ) -> Position {
        let mut header = from.address();
        while header < stop {
            if !self.window.holds(header..header + HEADER) {
                self.window.load(header..header + LARGEST);
            }
            if *tries >= MOST_FALSE_STARTS {
                header = stop;
            } else if size_of_chunk(segment, header, self.window.two_words(header).1).is_none() {
                header += HEADER;
            } else if self.begins_chain(segment, header) {
                break;
            } else {
                *tries += 1;
                header += HEADER;
            }
        }
        // A sample ends in the middle of some chunk.
        let passed = header - from.address();
        match from {
            Position::Skipped(_) => self.passed_over += passed,
            _ => self.coverage.missed += passed,
        }
        if header < stop { Position::Header(header) } else { Position::Lost(header) }
    }

    /// A number or a pointer in a block may pass for a size, and by chance lead to a true header.
    fn begins_chain(&self, segment: &Segment, mut header: u64) -> bool {
        let (previous_size, word) = self.window.two_words(header);
        let previous = header.checked_sub(previous_size).filter(|&it| it >= segment.chunks.start);
        let follows = |it| self.window.two_words(it).1 & !FLAGS == previous_size && it < header;
        if word & PREV_INUSE == 0 && !previous.is_some_and(follows) {
            return false;
        }
        for link in 0..CHAIN {
            let Some(Checked { size, is_last, .. }) = self.check(segment, header) else {
                return false;
            };
            // A long jump is likely to hit a header only among small chunks.
            let may_be_chance = link == 1 && word > PAGE && size < word / 16;
            if may_be_chance || size == HEADER && !is_last {
                return false;
            }
            if is_last {
                break;
            }
            header += size;
        }
        true
    }

    fn check(&self, segment: &Segment, header: u64) -> Option<Checked> {
        let size = size_of_chunk(segment, header, self.window.two_words(header).1)?;
        let next = header + size;
        // The top chunk reaches the end; a heap that is full ends with an empty header.
        let ends_at = |end: u64| next <= end && end - next <= HEADER;
        let is_inside = next + HEADER <= segment.chunks.end;
        if next == segment.chunks.end {
            return Some(Checked { size, is_used: false, is_last: true });
        }
        // Beyond the end there is a header only if the segment has grown.
        let end_now = || segment.kind.end(self.window.memory);
        if is_inside || end_now().is_some_and(|end| next + 2 * HEADER <= end) {
            let (previous_size, next_size) = self.window.two_words(next);
            let is_used = next_size & PREV_INUSE != 0;
            if size_of_chunk(segment, next, next_size).is_some() {
                let is_fence = size == HEADER;
                let checked = Checked { size, is_used: is_used && !is_fence, is_last: false };
                return (is_used || previous_size == size).then_some(checked);
            }
        }
        let is_last = ends_at(segment.chunks.end) || end_now().is_some_and(ends_at);
        is_last.then_some(Checked { size, is_used: false, is_last })
    }
}

/// The size in a header's second word, if a chunk of this segment could have it.
fn size_of_chunk(segment: &Segment, header: u64, word: u64) -> Option<u64> {
    /// How much the main arena may have grown since its end was read.
    const GROWTH: u64 = 1 << 30;
    let (forbidden, limit) = match segment.kind {
        SegmentKind::Heap(heap) => (IS_MMAPPED, heap + (64 << 20)),
        _ => (IS_MMAPPED | NON_MAIN_ARENA, segment.chunks.end + GROWTH),
    };
    let size = word & !FLAGS;
    let fits = size >= HEADER && size <= limit.saturating_sub(header);
    (fits && word & (forbidden | 8) == 0).then_some(size)
}

/// As `malloc_usable_size` gives it, from the word before a block.
pub fn usable_size(word: u64) -> Option<u64> {
    let size = Some(word & !FLAGS).filter(|size| (32..1 << 47).contains(size))?;
    Some(if word & IS_MMAPPED == 0 { size - 8 } else { size.next_multiple_of(PAGE) - HEADER })
}
