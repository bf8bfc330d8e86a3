//! HotSpot's compressed numbers, in which it keeps line tables, inlining and lists of fields.

/// From this version of the JDK, no byte of a number is zero.
const WITHOUT_ZEROS: u64 = 20;
/// A byte below this is the last of its number.
const CONTINUES: u8 = 192;
const LONGEST_NUMBER: u32 = 5;

pub struct Stream<'a> {
    bytes: &'a [u8],
    lowest_byte: u8,
}

impl<'a> Stream<'a> {
    pub fn new(bytes: &'a [u8], jdk: u64) -> Self {
        Self { bytes, lowest_byte: u8::from(jdk >= WITHOUT_ZEROS) }
    }

    fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0_u32;
        for place in 0..LONGEST_NUMBER {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.lowest_byte)?) << (6 * place));
            if byte < CONTINUES {
                break;
            }
        }
        Some(sum)
    }

    fn signed(&mut self) -> Option<i64> {
        let folded = i64::from(self.unsigned()?);
        Some(folded >> 1 ^ -(folded & 1))
    }

    /// Reads a line table, and picks the entry for a bytecode as a Java stack trace does.
    pub fn line_at(mut self, bytecode_index: u64) -> Option<u32> {
        const END: u8 = 0;
        const LONG_FORM: u8 = 0xff;
        let wanted = i64::try_from(bytecode_index).ok()?;
        let (mut start, mut line, mut best) = (0, 0, None);
        loop {
            let (bytecodes, lines) = match self.byte()? {
                END => return best.and_then(|(_, line)| u32::try_from(line).ok()),
                LONG_FORM => (self.signed()?, self.signed()?),
                both => (i64::from(both >> 3), i64::from(both & 7)),
            };
            (start, line) = (start + bytecodes, line + lines);
            if start == wanted {
                return line.try_into().ok();
            }
            if start < wanted && best.is_none_or(|(best_start, _)| start >= best_start) {
                best = Some((start, line));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_in_both_encodings() {
        let read = |bytes: &[u8], jdk| Stream::new(bytes, jdk).unsigned();
        assert_eq!((read(&[191], 17), read(&[191], 21)), (Some(191), Some(190)));
        assert_eq!((read(&[200, 3], 17), read(&[200, 3], 21)), (Some(392), Some(327)));
        assert_eq!((read(&[0], 17), read(&[0], 21)), (Some(0), None));
        assert_eq!(read(&[200], 17), None);
    }

    #[test]
    fn a_bytecode_is_on_the_line_that_began_last_before_it() {
        // Line 40 from bytecode 0, 42 from 5, and back to 39 from 9, as at the end of a loop.
        let table = [0xff, 0, 80, 5 << 3 | 2, 0xff, 8, 5, 0];
        let lines = [0, 4, 5, 8, 9, 99].map(|index| Stream::new(&table, 17).line_at(index));
        assert_eq!(lines, [40, 40, 42, 42, 39, 39].map(Some));
        assert_eq!(Stream::new(&table[..6], 17).line_at(99), None);
    }
}
