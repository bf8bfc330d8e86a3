//! Binary search in the tracer's sorted tables.

use tracer_common::table::{PAGE_WORDS, page_key};

use crate::kernel::{DONE, GO_ON, repeat};
use crate::maps::{TABLES, entry};
use crate::thread::Search;

#[inline(always)]
pub fn word(table: u64, index: u64) -> Option<&'static mut u64> {
    let page = entry(&TABLES, page_key(table, index / PAGE_WORDS as u64))?;
    // Hidden from the compiler, which would drop the bounds check that the verifier wants.
    let within = core::hint::black_box(index % PAGE_WORDS as u64);
    page.0.get_mut(within as usize)
}

/// 0 if the table has been withdrawn.
#[inline(never)]
pub fn read(table: u64, index: u64) -> u64 {
    word(table, index).map_or(0, |word| *word)
}

/// The index of the first word of the last entry that starts at or below `key`; 0 if there is none.
#[inline(always)]
pub fn find(mut search: &mut Search, table: u64, stride: u64, key: u64) -> u64 {
    *search = Search { table, stride, key, low: 0, high: read(table, 0) };
    repeat(u32::BITS, halve, &mut search);
    search.low.checked_sub(1).map_or(0, |found| 1 + found * stride)
}

extern "C" fn halve(_: u64, search: &mut &mut Search) -> u64 {
    if search.low >= search.high {
        return DONE;
    }
    let middle = (search.low + search.high) / 2;
    if read(search.table, 1 + middle * search.stride) <= search.key {
        search.low = middle + 1;
    } else {
        search.high = middle;
    }
    GO_ON
}
