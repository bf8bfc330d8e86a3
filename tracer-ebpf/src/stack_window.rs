//! A copy of part of a user stack. One read of many words costs about as much as a read of one.

use core::hint::black_box;

use crate::arch::{PAGE, WORD};
use crate::kernel::read_user_into;

const WORDS: usize = 64;
/// The most words that can be asked for at once.
const MOST: usize = 10;

#[repr(C)]
pub struct StackWindow {
    start: u64,
    bytes: u64,
    words: [u64; WORDS + MOST],
}

impl StackWindow {
    /// Must come before each walk.
    #[inline(always)]
    pub fn clear(&mut self) {
        self.bytes = 0;
    }

    /// `T` must be plain words. They are zeros if they cannot be read.
    #[inline(always)]
    pub fn read<T: Copy>(&mut self, address: u64) -> T {
        const { assert!(size_of::<T>() <= MOST * WORD as usize) };
        let (mut offset, size) = (address.wrapping_sub(self.start), size_of::<T>() as u64);
        // The rotation divides by a word, and makes an unaligned offset far too large.
        if offset.rotate_right(3) >= self.bytes.saturating_sub(size - WORD) / WORD {
            // The next page may be absent, which would fail the whole read.
            let bytes = (PAGE - address % PAGE).min(WORDS as u64 * WORD).max(size);
            read_user_into(&mut self.words, address, bytes);
            (self.start, self.bytes, offset) = (address, bytes, 0);
        }
        // Bounded where the compiler cannot see through it, for older verifiers.
        let index = black_box(offset / WORD) as usize % WORDS;
        // SAFETY: `T` is plain words, and at least `MOST` of them follow any index.
        unsafe { *self.words.as_ptr().add(index).cast() }
    }
}
