//! The tables of Python's dicts. Large ones are sampled.

use crate::process::memory::{Memory, words};

pub const DICT_KEYS: u64 = 32;
pub const DICT_VALUES: u64 = 40;
/// No real container is longer.
pub const LONGEST: u64 = 1 << 36;

/// Indexes below `length`, one from each of `most` equal stretches. They differ in their place
/// within it, so that items that repeat in a pattern are all seen.
pub fn spread(length: u64, most: u64) -> impl Iterator<Item = u64> {
    let count = length.min(most);
    (0..count).map(move |index| {
        let (start, end) = (index * length / count, (index + 1) * length / count);
        start + (index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % (end - start)
    })
}

/// Keys and values.
pub fn dict_entries(memory: &dyn Memory, minor: u8, dict: u64, most: u64) -> Vec<(u64, u64)> {
    let Some(keys) = memory.pointer(dict + DICT_KEYS) else { return Vec::new() };
    entries(memory, minor, keys, memory.pointer(dict + DICT_VALUES), most)
}

/// The entries of a dict's table. Instances of one class share that, and have `values` of their own.
pub fn entries(
    memory: &dyn Memory,
    minor: u8,
    keys: u64,
    values: Option<u64>,
    most: u64,
) -> Vec<(u64, u64)> {
    let Some(table) = DictTable::read(memory, minor, keys) else { return Vec::new() };
    let first_value = if minor >= 13 { 8 } else { 0 };
    let entry = |index: u64| {
        // An entry ends with its key and its value.
        let key = keys + table.entries_start + (index + 1) * table.entry_bytes - 16;
        let value = values.map_or(key + 8, |values| values + first_value + index * 8);
        Some((memory.pointer(key)?, memory.pointer(value)?))
    };
    spread(table.used, most).filter_map(entry).collect()
}

/// A `PyDictKeysObject`.
pub struct DictTable {
    entries_start: u64,
    entry_bytes: u64,
    /// Deleted entries too.
    pub used: u64,
    pub bytes: u64,
}

impl DictTable {
    pub fn read(memory: &dyn Memory, minor: u8, address: u64) -> Option<Self> {
        Self::parse(minor, &memory.bytes(address, 40)?)
    }

    /// None unless the fields agree with each other, which few other blocks' do.
    pub fn parse(minor: u8, head: &[u8]) -> Option<Self> {
        let mut fields = words(head.get(..40)?);
        let [references, shape, third, fourth, fifth] =
            [(); 5].map(|()| fields.next().unwrap_or(0));
        let (slots, header, entry_bytes, free, used) = match minor {
            ..=10 => (shape, 40, 24, fourth, fifth),
            11.. => {
                let entry_bytes = *[24, 16, 16].get((shape >> 16) as u8 as usize)?;
                (1u64.checked_shl(u32::from(shape as u8))?, 32, entry_bytes, third, fourth)
            }
        };
        if references == 0 || !slots.is_power_of_two() || !(8..LONGEST).contains(&slots) {
            return None;
        }
        let index_bytes =
            slots << [1 << 8, 1 << 16, 1 << 32].iter().filter(|&&it| slots >= it).count();
        let room = slots * 2 / 3;
        let is_sound = references < 1 << 32
            && (minor < 11 || u32::from((shape >> 8) as u8) == index_bytes.ilog2())
            && (1..=room).contains(&free.saturating_add(used));
        let entries_start = header + index_bytes;
        let bytes = entries_start + room * entry_bytes;
        is_sound.then_some(Self { entries_start, entry_bytes, used, bytes })
    }
}
