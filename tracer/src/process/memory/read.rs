//! What a heap walker may ask of an address space.

use std::ops::Range;

pub use crate::model::address_space::PAGE;

/// The process keeps running, so two reads may disagree, and any value may be hostile.
pub trait Memory {
    /// Fills `bytes`, and returns how many of them are unknown: swapped out, or not mapped. Those
    /// are left zero. A page that was never touched is known to be zero.
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize;

    /// The runs of resident pages in `range`, in order and cut to it. It takes some microseconds
    /// for each megabyte, resident or not.
    fn resident_runs(&self, range: Range<u64>) -> Vec<Range<u64>>;

    #[cfg(test)]
    fn resident(&self, range: Range<u64>) -> u64 {
        self.resident_runs(range).iter().map(|run| run.end - run.start).sum()
    }

    /// `None` unless every byte is known. The caller bounds `length`.
    fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        (self.read(address, &mut bytes) == 0).then_some(bytes)
    }

    fn u64(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        (self.read(address, &mut bytes) == 0).then(|| u64::from_le_bytes(bytes))
    }

    fn u32(&self, address: u64) -> Option<u32> {
        let mut bytes = [0; 4];
        (self.read(address, &mut bytes) == 0).then(|| u32::from_le_bytes(bytes))
    }

    /// A word that could be a user address. Adding an offset or a size to it cannot overflow.
    fn pointer(&self, address: u64) -> Option<u64> {
        self.u64(address).filter(|pointer| (PAGE..1 << 56).contains(pointer))
    }

    /// The UTF-8 text at `address`, if it ends with a NUL within `limit` bytes.
    fn c_string(&self, address: u64, limit: usize) -> Option<String> {
        let mut bytes = vec![0; limit];
        let unknown = self.read(address, &mut bytes);
        bytes.truncate(memchr::memchr(0, &bytes[..limit - unknown])?);
        String::from_utf8(bytes).ok()
    }
}

/// The whole little-endian words of `bytes`.
pub fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
}

/// Adds `pages` to sorted runs, joining it to the last if they touch.
pub(super) fn push_run(runs: &mut Vec<Range<u64>>, pages: Range<u64>) {
    match runs.last_mut() {
        Some(last) if last.end == pages.start => last.end = pages.end,
        _ => runs.push(pages),
    }
}
