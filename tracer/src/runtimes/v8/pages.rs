//! The pages of V8's heaps.

use std::ops::Range;

use super::version::PageOffsets;
use crate::process::Mapping;
use crate::process::memory::{Memory, PAGE};

/// The size of an ordinary page. That of a large object is longer, and starts at such a multiple too.
pub const PAGE_BYTES: u64 = 256 << 10;
const LONGEST_HEADER: u64 = 32 << 10;
const LONGEST_PAGE: u64 = 1 << 34;

pub struct Page {
    pub range: Range<u64>,
    /// The address of the `Heap` that it belongs to. Each worker thread has its own.
    pub heap: u64,
}

/// The page that starts at `start`, if one does.
pub fn page_at(memory: &dyn Memory, offsets: &PageOffsets, start: u64) -> Option<Page> {
    let record = if offsets.is_indirect { memory.pointer(start + 8)? } else { start };
    let field = |offset| memory.u64(record + offset);
    let area = field(offsets.area_start)?;
    (start + 1..start + LONGEST_HEADER).contains(&area).then_some(())?;
    let end = start + field(offsets.size).filter(|&size| size <= LONGEST_PAGE)?;
    // In a heap at a low address, a list of pointers passes for all of the above.
    let last_part = area.max(end.saturating_sub(PAGE_BYTES))..=end;
    (end.is_multiple_of(PAGE) && last_part.contains(&field(offsets.area_end)?)).then_some(())?;
    Some(Page { range: start..end, heap: field(offsets.heap)? })
}

/// The pages in a process, for as long as `go_on` agrees. Neighbours are joined.
pub fn pages_in(
    memory: &dyn Memory,
    offsets: &PageOffsets,
    mappings: &[Mapping],
    mut go_on: impl FnMut() -> bool,
) -> Vec<Range<u64>> {
    let mut found: Vec<Range<u64>> = Vec::new();
    let is_anonymous = |it: &Mapping| !it.shared && !it.is_file();
    // Guards and protections split a page among mappings that touch. It cannot reach past those.
    let touch = |a: &Mapping, b: &Mapping| {
        a.range.end == b.range.start && is_anonymous(a) && is_anonymous(b)
    };
    for run in mappings.chunk_by(touch) {
        let (mut at, end) = (0, run[run.len() - 1].range.end);
        for mapping in run.iter().filter(|it| it.accessible && is_anonymous(it)) {
            at = mapping.range.start.next_multiple_of(PAGE_BYTES).max(at);
            while at < mapping.range.end && go_on() {
                let Some(Page { range: page, .. }) = page_at(memory, offsets, at) else {
                    at += PAGE_BYTES;
                    continue;
                };
                at = page.end.next_multiple_of(PAGE_BYTES);
                let joined = found.pop_if(|last| last.end == page.start);
                found.push(joined.map_or(page.start, |it| it.start)..page.end.min(end));
            }
        }
    }
    found
}
