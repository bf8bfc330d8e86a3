//! Measures the string that an allocator's own `strdup` has returned.

use crate::arch::WORD;
use crate::kernel::{self, DONE, GO_ON};

/// A longer string counts as this long: 8 MiB.
const MAX_WORDS: u32 = 1 << 20;
const EACH_BYTE: u64 = 0x0101_0101_0101_0101;

struct Search<'a> {
    start: u64,
    size: &'a mut u64,
}

/// Stores the size with the terminator. A block is aligned, so no word of it crosses a page.
#[inline(never)]
pub fn measure(start: u64, size: &mut u64) {
    *size = u64::from(MAX_WORDS) * WORD;
    kernel::repeat(MAX_WORDS, find_terminator, &mut Search { start, size });
}

extern "C" fn find_terminator(index: u64, search: &mut Search) -> u64 {
    let word = kernel::read_user_or_zero(search.start + index * WORD);
    // The lowest bit of this is the top bit of the first byte that is zero.
    let zeros = word.wrapping_sub(EACH_BYTE) & !word & (EACH_BYTE << 7);
    if zeros == 0 {
        return GO_ON;
    }
    // One bit for each byte up to that one; the product sums them in its top byte.
    let bytes = ((zeros ^ (zeros - 1)) & EACH_BYTE).wrapping_mul(EACH_BYTE) >> 56;
    *search.size = index * WORD + bytes;
    DONE
}
