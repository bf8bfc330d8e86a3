//! Every chunk of a heap in two bytes, and the way from an address to the chunk that holds it.

use std::ops::Range;

use crate::process::memory::PAGE;

/// Set in a chunk's flags while nothing is known to point to it.
pub const UNREACHED: u8 = 0x80;
/// Its number must fit 32 bits, and so must the number of its edges.
pub const MOST_CHUNKS: usize = 1 << 30;

/// Chunks that follow each other without a gap.
struct Span {
    /// From the first block's address. A chunk is taken to reach to the next one's block.
    range: Range<u64>,
    first_chunk: u32,
    /// Its part of `Table::pages`, which stops at the page where its last block begins.
    pages: Range<usize>,
}

/// Chunks are numbered in address order.
#[derive(Default)]
pub struct Table {
    spans: Vec<Span>,
    /// For each page, the first chunk whose block begins in it or later.
    pages: Vec<u32>,
    /// Where in its page each block begins, in units of 16 bytes.
    offsets: Vec<u8>,
    pub flags: Vec<u8>,
}

impl Table {
    /// Chunks must come in address order.
    pub fn push(&mut self, address: u64, size: u64, flags: u8) {
        let chunk = self.offsets.len() as u32;
        // A span of its own spares the pages of a large chunk their entries.
        let follows = |span: &Span| {
            let last_page = span.range.start / PAGE + span.pages.len() as u64;
            span.range.end == address && address / PAGE < last_page + 16
        };
        if !self.spans.last().is_some_and(follows) {
            let pages = self.pages.len()..self.pages.len();
            self.spans.push(Span { range: address..address, first_chunk: chunk, pages });
        }
        let Some(span) = self.spans.last_mut() else { return };
        span.range.end = address + size;
        span.pages.end = span.pages.start + (address / PAGE - span.range.start / PAGE) as usize + 1;
        self.pages.resize(span.pages.end, chunk);
        self.offsets.push((address % PAGE / 16) as u8);
        self.flags.push(flags);
    }

    pub fn len(&self) -> usize {
        self.flags.len()
    }

    pub fn own_bytes(&self) -> u64 {
        (self.len() * 2 + self.pages.len() * 4 + self.spans.len() * size_of::<Span>()) as u64
    }

    /// No address outside this is in any chunk.
    pub fn bounds(&self) -> Range<u64> {
        let ends = self.spans.first().zip(self.spans.last());
        ends.map_or(0..0, |(first, last)| first.range.start..last.range.end)
    }

    /// The chunk whose block holds `address`.
    pub fn find(&self, address: u64) -> Option<u32> {
        let index = self.spans.partition_point(|span| span.range.end <= address);
        let span = self.spans.get(index).filter(|span| span.range.start <= address)?;
        let page = span.pages.start + (address / PAGE - span.range.start / PAGE) as usize;
        let first_of = |page: usize| self.pages.get(page).map_or(self.len(), |&it| it as usize);
        if page >= span.pages.end {
            return Some(first_of(span.pages.end) as u32 - 1);
        }
        let (first, offset) = (first_of(page), (address % PAGE / 16) as u8);
        let before = self.offsets[first..first_of(page + 1)].partition_point(|&it| it <= offset);
        Some((first + before - 1) as u32)
    }

    /// The block's address, and the 8 bytes less than its chunk that it may use.
    pub fn block(&self, chunk: u32) -> Range<u64> {
        let index = self.spans.partition_point(|span| span.first_chunk <= chunk) - 1;
        let span = &self.spans[index];
        let address = |chunk: u32| {
            let page = self.pages[span.pages.clone()].partition_point(|&first| first <= chunk) - 1;
            (span.range.start / PAGE + page as u64) * PAGE
                + u64::from(self.offsets[chunk as usize]) * 16
        };
        let end_chunk =
            self.spans.get(index + 1).map_or(self.len() as u32, |next| next.first_chunk);
        let next = if chunk + 1 < end_chunk { address(chunk + 1) } else { span.range.end };
        address(chunk)..next - 8
    }

    pub fn is_unreached(&self, chunk: u32) -> bool {
        self.flags[chunk as usize] & UNREACHED != 0
    }

    /// Clears `UNREACHED`, and says whether it was set.
    pub fn reach(&mut self, chunk: u32) -> bool {
        let was_unreached = self.is_unreached(chunk);
        self.flags[chunk as usize] &= !UNREACHED;
        was_unreached
    }

    pub fn unreached(&self) -> impl Iterator<Item = u32> {
        (0..self.len() as u32).filter(|&chunk| self.is_unreached(chunk))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::model::seeded(64))]
        #[test]
        fn agrees_with_a_plain_list(
            steps in prop::collection::vec((prop_oneof![Just(0u64), Just(0), 1..600u64], prop_oneof![1..9u64, 1..9000u64]), 1..60)
        ) {
            let (mut table, mut list, mut next) = (Table::default(), Vec::new(), 0x10010);
            for (gap, size) in steps {
                let (start, size) = (next + gap * 16, size * 16);
                table.push(start, size, 0);
                list.push(start..start + size);
                next = start + size;
            }
            for (chunk, range) in list.iter().enumerate() {
                prop_assert_eq!(table.block(chunk as u32), range.start..range.end - 8);
                for address in [range.start - 1, range.start, (range.start + range.end) / 2, range.end - 1, range.end] {
                    let expected = list.iter().position(|it| it.contains(&address));
                    prop_assert_eq!(table.find(address).map(|it| it as usize), expected);
                }
            }
        }
    }
}
