//! V8's strings, which are trees of pieces in one-byte or two-byte characters.

use super::heap::{Heap, address};

const FIRST_OTHER_TYPE: u16 = 128;
const FORM: u16 = 7;
const FLAT: u16 = 0;
const JOINED: u16 = 1;
const EXTERNAL: u16 = 2;
const SLICED: u16 = 3;
const FORWARDED: u16 = 5;
const ONE_BYTE: u16 = 8;
/// An external string that does not say where its characters are.
const UNCACHED: u16 = 16;

const LENGTH: u64 = 12;
const FIRST: u64 = 16;
const SECOND: u64 = 24;

const MOST_PIECES: usize = 1 << 14;
const CHUNK: u64 = 1 << 16;
const LONGEST_NAME: u64 = 1024;

impl Heap<'_> {
    /// A name or a path, cut short if it is absurdly long. None if `string` is none.
    pub fn text(self, string: u64) -> Option<String> {
        let mut units = Vec::new();
        let length = self.string_length(string)?.min(LONGEST_NAME);
        self.each_unit(string, length, |unit| units.push(unit))?;
        Some(String::from_utf16_lossy(&units))
    }

    pub fn string_length(self, string: u64) -> Option<u64> {
        self.type_of(string).filter(|&it| it < FIRST_OTHER_TYPE)?;
        self.u32(string, LENGTH).map(u64::from)
    }

    /// Visits the first `length` UTF-16 units.
    pub fn each_unit(self, string: u64, length: u64, mut visit: impl FnMut(u16)) -> Option<()> {
        let mut pending = vec![(string, 0, length)];
        for _ in 0..MOST_PIECES {
            let Some((string, start, end)) = pending.pop() else { return Some(()) };
            if start >= end {
                continue;
            }
            self.string_length(string).filter(|&length| end <= length)?;
            let (kind, first) = (self.type_of(string)?, self.word(string, FIRST));
            let characters = match kind & FORM {
                FLAT => address(string)? + FIRST,
                EXTERNAL if kind & UNCACHED == 0 => {
                    self.memory.pointer(address(string)? + SECOND)?
                }
                JOINED => {
                    let (split, second) = (self.string_length(first?)?, self.word(string, SECOND)?);
                    pending.push((second, start.saturating_sub(split), end.saturating_sub(split)));
                    pending.push((first?, start, end.min(split)));
                    continue;
                }
                SLICED | FORWARDED => {
                    let skipped =
                        if kind & FORM == SLICED { self.count(string, SECOND)? } else { 0 };
                    pending.push((first?, start + skipped, end + skipped));
                    continue;
                }
                _ => return None,
            };
            let width = if kind & ONE_BYTE == 0 { 2 } else { 1 };
            for at in (start..end).step_by(CHUNK as usize) {
                let size = CHUNK.min(end - at) * width;
                let bytes = self.memory.bytes(characters + at * width, size as usize)?;
                if width == 1 {
                    bytes.iter().for_each(|&byte| visit(byte.into()));
                } else {
                    bytes.as_chunks().0.iter().for_each(|&pair| visit(u16::from_le_bytes(pair)));
                }
            }
        }
        None
    }
}
