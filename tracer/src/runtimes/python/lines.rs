//! The three formats of a code object's line table.

/// The line of the instruction at `offset`, in bytes. None if it has none, or the table ends first.
pub fn line_at(minor: u8, table: &[u8], first_line: u32, offset: u32) -> Option<u32> {
    let (first_line, offset) = (i64::from(first_line), u64::from(offset));
    let line = match minor {
        ..=9 => Some(in_increments(table, first_line, offset)),
        10 => in_ranges(table, first_line, offset),
        11.. => in_locations(table, first_line, offset),
    };
    line?.try_into().ok()
}

/// `co_lnotab`: pairs of a step in the code and a step in lines.
fn in_increments(table: &[u8], mut line: i64, offset: u64) -> i64 {
    let mut start = 0;
    for &[bytes, lines] in table.as_chunks().0 {
        start += u64::from(bytes);
        if start > offset {
            break;
        }
        line += i64::from(lines as i8);
    }
    line
}

/// Pairs of a range's length and the step to its line.
fn in_ranges(table: &[u8], mut line: i64, offset: u64) -> Option<i64> {
    let mut end = 0;
    for &[bytes, lines] in table.as_chunks().0 {
        let step = Some(lines as i8).filter(|&step| step != i8::MIN);
        line += i64::from(step.unwrap_or(0));
        end += u64::from(bytes);
        if offset < end {
            return step.map(|_| line);
        }
    }
    None
}

/// Entries of varying length. Only the first byte of each has its top bit set.
fn in_locations(table: &[u8], mut line: i64, offset: u64) -> Option<i64> {
    const NO_LOCATION: u8 = 15;
    let mut end = 0;
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let (form, instructions) = (entry[0] >> 3 & 15, (entry[0] & 7) + 1);
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_varint(&entry[1..])?,
            _ => 0,
        };
        end += 2 * u64::from(instructions);
        if offset < end {
            return (form != NO_LOCATION).then_some(line);
        }
    }
    None
}

/// Six bits a byte, lowest first, with the sign in the lowest bit.
fn signed_varint(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 0x40 == 0)?;
    let value =
        bytes[..=last].iter().rev().fold(0, |value, byte| value << 6 | i64::from(byte & 63));
    Some(if value & 1 == 0 { value >> 1 } else { -(value >> 1) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn lines(minor: u8, table: &[u8], offsets: &[u32]) -> Vec<Option<u32>> {
        offsets.iter().map(|&offset| line_at(minor, table, 10, offset)).collect()
    }

    #[test]
    fn each_format_steps_forwards_and_backwards() {
        let found = lines(9, &[0, 1, 4, 127, 0, 73, 6, 0xfe], &[0, 2, 4, 10, 999]);
        assert_eq!(found, [11, 11, 211, 209, 209].map(Some));
        let found = lines(10, &[4, 1, 2, 0x80, 0, 127, 2, 0xfe], &[0, 4, 6, 8]);
        assert_eq!(found, [Some(11), None, Some(136), None]);
        // One line on; no location; 100 lines on, without columns; 3 back, in the long form.
        let table = [0xd9, 4, 9, 0xf8, 0xe8, 0x48, 3, 0xf0, 7, 0, 1, 1];
        let found = lines(11, &table, &[2, 4, 6, 8, 10]);
        assert_eq!(found, [Some(11), None, Some(111), Some(108), None]);
    }

    proptest! {
        #[test]
        fn no_table_panics(minor in 9u8..12, table: Vec<u8>, first: u32, offset in 0u32..400) {
            line_at(minor, &table, first, offset);
        }
    }
}
