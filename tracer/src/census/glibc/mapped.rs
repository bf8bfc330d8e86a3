//! Finds the chunks that have mappings of their own. malloc keeps no list of them, and the kernel
//! merges their mappings with the neighbours, so the start of each resident page is looked at.

use std::ops::Range;

use super::arenas::{FLAGS, Segment, SegmentKind};
use crate::process::memory::{Budget, Memory, PAGE, resident_runs, words};

const IS_MMAPPED: u64 = 2;
const MOST_CHUNKS: usize = 1 << 18;

/// The length of the mapping that begins with this header, if it is that of a mapped chunk.
pub fn mapping_length((previous, size): (u64, u64)) -> Option<u64> {
    let length = size & !FLAGS;
    // Newer versions leave the last 16 bytes out of the size.
    let is_whole = length != 0 && [0, PAGE - 16].contains(&(length % PAGE));
    (previous == 0 && size & FLAGS == IS_MMAPPED && is_whole && size >> 47 == 0)
        .then(|| length.next_multiple_of(PAGE))
}

/// The bytes of all mapped chunks as malloc counts them. Its parameters are found in `data` by
/// their last field, which points to the start of the main arena's memory.
pub fn counted_bytes(memory: &dyn Memory, data: Range<u64>, first_chunk: u64) -> Option<u64> {
    let bytes = memory.bytes(data.start, (data.end - data.start).min(1 << 20) as usize)?;
    let fields: Vec<u64> = words(&bytes).collect();
    fields.array_windows().find_map(|&[counts, _, now, most, base]| {
        let is_base = base <= first_chunk && first_chunk - base < 16;
        let are_sizes =
            (now | most) % PAGE == 0 && now <= most && (now == 0) == (counts as u32 == 0);
        (is_base && are_sizes && counts >> 32 != 0).then_some(now)
    })
}

/// The chunks in `ranges`, until `expected` bytes are found or the budget is spent.
pub fn find(
    memory: &dyn Memory,
    ranges: &[Range<u64>],
    expected: Option<u64>,
    budget: &Budget,
) -> Vec<Segment> {
    let (mut segments, mut found) = (Vec::new(), 0);
    for (index, range) in ranges.iter().enumerate() {
        let mut next = range.start.next_multiple_of(PAGE);
        for run in resident_runs(memory, next..range.end, budget) {
            budget.report("finding large blocks", index as u64, ranges.len() as u64);
            next = next.max(run.start);
            while next < run.end {
                if expected == Some(found) || segments.len() == MOST_CHUNKS {
                    return segments;
                }
                let mut header = [0; 16];
                memory.read(next, &mut header);
                let header = u128::from_le_bytes(header);
                let length = mapping_length((header as u64, (header >> 64) as u64));
                let length = length.filter(|length| next + length <= range.end);
                if let Some(length) = length {
                    segments
                        .push(Segment { chunks: next..next + length, kind: SegmentKind::Mapped });
                    found += length;
                }
                next += length.unwrap_or(PAGE);
            }
        }
    }
    segments
}
