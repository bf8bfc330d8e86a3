//! Sorted tables for the kernel side to search.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use tracer_common::table::{PAGE_WORDS, Page, TABLE_LIMIT, page_key};

use super::map::Map;

pub struct Tables {
    pages: Map<u64, Page>,
    /// The last number given out, and those in use.
    numbers: Mutex<(u64, HashSet<u64>)>,
}

/// Withdrawn from the kernel when dropped.
pub struct Table {
    tables: Arc<Tables>,
    number: u64,
    pages: u64,
}

impl Tables {
    pub(super) fn new(pages: Map<u64, Page>) -> Arc<Self> {
        Arc::new(Self { pages, numbers: Mutex::default() })
    }

    pub fn publish<const WORDS: usize>(
        self: &Arc<Self>,
        entries: impl ExactSizeIterator<Item = [u64; WORDS]>,
    ) -> Result<Table> {
        let mut table = Table { tables: self.clone(), number: self.new_number(), pages: 0 };
        let mut words = std::iter::once(entries.len() as u64).chain(entries.flatten()).peekable();
        while words.peek().is_some() {
            let page = Page(std::array::from_fn::<_, PAGE_WORDS, _>(|_| words.next().unwrap_or(0)));
            let key = page_key(table.number, table.pages);
            self.pages.insert(key, &page).context("the kernel's unwind tables are full")?;
            table.pages += 1;
        }
        Ok(table)
    }

    fn new_number(&self) -> u64 {
        let (last, in_use) = &mut *self.numbers.lock().unwrap();
        loop {
            *last = *last % (TABLE_LIMIT - 1) + 1;
            if in_use.insert(*last) {
                return *last;
            }
        }
    }
}

impl Table {
    pub fn number(&self) -> u64 {
        self.number
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        (0..self.pages).for_each(|page| self.tables.pages.remove(page_key(self.number, page)));
        self.tables.numbers.lock().unwrap().1.remove(&self.number);
    }
}
