//! Makes many small reads cheap.

use std::cell::RefCell;
use std::ops::Range;

use super::read::{Memory, PAGE};

/// 4 MB of pages.
const SLOTS: usize = 1024;

/// Keeps the pages that small reads touched, so it may give old values: make a new one to read afresh.
pub struct PageCache<'a> {
    memory: &'a dyn Memory,
    slots: RefCell<Vec<Option<Box<Page>>>>,
}

struct Page {
    address: u64,
    is_known: bool,
    bytes: [u8; PAGE as usize],
}

impl<'a> PageCache<'a> {
    pub fn new(memory: &'a dyn Memory) -> Self {
        Self::with_slots(memory, SLOTS)
    }

    /// A cache for only a few reads is quicker to make and to drop if it is small.
    pub fn with_slots(memory: &'a dyn Memory, slots: usize) -> Self {
        Self { memory, slots: RefCell::new((0..slots).map(|_| None).collect()) }
    }
}

impl Memory for PageCache<'_> {
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        let offset = (address % PAGE) as usize;
        if offset + bytes.len() > PAGE as usize {
            return self.memory.read(address, bytes);
        }
        let start = address - offset as u64;
        let mut slots = self.slots.borrow_mut();
        // No page has an odd address.
        let empty = || Box::new(Page { address: 1, is_known: false, bytes: [0; PAGE as usize] });
        let index = (start / PAGE) as usize % slots.len();
        let page = slots[index].get_or_insert_with(empty);
        if page.address != start {
            page.address = start;
            page.is_known = self.memory.read(start, &mut page.bytes) == 0;
        }
        bytes.copy_from_slice(&page.bytes[offset..offset + bytes.len()]);
        if page.is_known { 0 } else { bytes.len() }
    }

    fn resident_runs(&self, range: Range<u64>) -> Vec<Range<u64>> {
        self.memory.resident_runs(range)
    }
}
