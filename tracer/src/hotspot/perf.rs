//! The counters that HotSpot keeps for `jstat`. They are read from memory, since their file is optional.

use std::collections::HashMap;
use std::ffi::CStr;

use super::vm::Vm;

const MAGIC: [u8; 4] = [0xca, 0xfe, 0xc0, 0xc0];
/// The limit of `-XX:PerfDataMemorySize`.
const LARGEST_BUFFER: u64 = 2 << 20;

/// Offsets in the buffer's prologue and in each entry: a published format, at version 2.
const FIRST_ENTRY: usize = 24;
const ENTRY_COUNT: usize = 28;
const ENTRY_NAME: usize = 4;
const ENTRY_TYPE: usize = 12;
const ENTRY_DATA: usize = 16;

impl Vm {
    /// The address of each 64-bit counter whose name begins with `prefix`, by the rest of its name.
    pub(super) fn counters(&self, prefix: &str) -> Option<HashMap<String, u64>> {
        let buffer = self.perf_memory()?;
        let size = (buffer.end - buffer.start).min(LARGEST_BUFFER);
        let bytes = self.memory.bytes(buffer.start, size as usize)?;
        let counters = parse(&bytes)?.into_iter().filter_map(|(name, offset)| {
            Some((name.strip_prefix(prefix)?.to_owned(), buffer.start + offset as u64))
        });
        Some(counters.collect())
    }
}

fn parse(buffer: &[u8]) -> Option<Vec<(&str, usize)>> {
    let int = |at: usize| Some(u32::from_le_bytes(*buffer.get(at..)?.first_chunk()?) as usize);
    buffer.starts_with(&MAGIC).then_some(())?;
    let mut counters = Vec::new();
    let mut entry = int(FIRST_ENTRY)?;
    for _ in 0..int(ENTRY_COUNT)? {
        let length = int(entry).filter(|&length| length > ENTRY_DATA)?;
        let whole = buffer.get(entry..entry + length)?;
        let name = CStr::from_bytes_until_nul(whole.get(int(entry + ENTRY_NAME)?..)?).ok()?;
        let data = int(entry + ENTRY_DATA)?;
        if whole[ENTRY_TYPE] == b'J' && data + 8 <= length {
            counters.push((name.to_str().ok()?, entry + data));
        }
        entry += length;
    }
    Some(counters)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn buffer() -> Vec<u8> {
        let prologue = [u32::from_le_bytes(MAGIC), 0, 0, 0, 0, 0, 32, 1];
        let entry = [32, 20, 0, u32::from(b'J'), 24, u32::from_le_bytes(*b"a.b\0"), 7, 0];
        prologue.iter().chain(&entry).flat_map(|int| int.to_le_bytes()).collect()
    }

    #[test]
    fn a_counter_is_found_by_name() {
        assert_eq!(parse(&buffer()), Some(vec![("a.b", 56)]));
    }

    #[test]
    fn no_damaged_byte_leads_outside_the_buffer() {
        for (at, byte) in (0..buffer().len()).flat_map(|at| [0, 1, 0x7f, 0xff].map(|it| (at, it))) {
            let mut damaged = buffer();
            damaged[at] = byte;
            let counters = parse(&damaged).unwrap_or_default();
            assert!(counters.iter().all(|(_, offset)| offset + 8 <= damaged.len()));
        }
    }
}
