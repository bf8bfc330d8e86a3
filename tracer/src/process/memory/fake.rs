//! An address space made of byte arrays, for the tests of heap walkers.

use std::collections::BTreeMap;
use std::ops::Range;

use super::read::{Memory, PAGE, push_run};

/// A page exists, and is resident, once any of it has been written. All others are unknown.
#[derive(Clone, Debug, Default)]
pub struct FakeMemory {
    pages: BTreeMap<u64, Vec<u8>>,
}

impl FakeMemory {
    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        for (at, &byte) in (address..).zip(bytes) {
            let page = self.pages.entry(at / PAGE).or_insert_with(|| vec![0; PAGE as usize]);
            page[(at % PAGE) as usize] = byte;
        }
    }

    pub fn write_words(&mut self, address: u64, words: &[u64]) {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        self.write(address, &bytes);
    }

    /// Adds zeroed pages where there are none.
    pub fn map(&mut self, range: Range<u64>) {
        for page in range.start / PAGE..range.end.div_ceil(PAGE) {
            self.pages.entry(page).or_insert_with(|| vec![0; PAGE as usize]);
        }
    }

    pub fn swap_out(&mut self, address: u64) {
        self.pages.remove(&(address / PAGE));
    }
}

impl Memory for FakeMemory {
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        let (mut done, mut unknown) = (0, 0);
        while done < bytes.len() {
            let at = address.saturating_add(done as u64);
            let offset = (at % PAGE) as usize;
            let length = (PAGE as usize - offset).min(bytes.len() - done);
            let piece = &mut bytes[done..done + length];
            if let Some(page) = self.pages.get(&(at / PAGE)) {
                piece.copy_from_slice(&page[offset..offset + length]);
            } else {
                piece.fill(0);
                unknown += length;
            }
            done += length;
        }
        unknown
    }

    fn resident_runs(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let mut runs = Vec::new();
        if !range.is_empty() {
            for (page, _) in self.pages.range(range.start / PAGE..range.end.div_ceil(PAGE)) {
                let start = page * PAGE;
                push_run(&mut runs, start.max(range.start)..(start + PAGE).min(range.end));
            }
        }
        runs
    }
}
