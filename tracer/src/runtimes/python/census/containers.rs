//! The layouts of Python's containers. Large ones are sampled.

use super::objects::{Object, Objects, SIZE};
use super::types::Kind;
use crate::process::memory::{Memory, words};

/// Of a list, and of a bytearray: where the buffer is, and how many items it has room for.
pub const LIST_ITEMS: u64 = 24;
pub const LIST_CAPACITY: u64 = 32;
pub const BYTEARRAY_CAPACITY: u64 = 24;
pub const BYTEARRAY_DATA: u64 = 32;
pub const DICT_KEYS: u64 = 32;
pub const DICT_VALUES: u64 = 40;
pub const SET_USED: u64 = 24;
pub const SET_MASK: u64 = 32;
pub const SET_TABLE: u64 = 40;
const DEQUE_FIRST_BLOCK: u64 = 24;
const DEQUE_FIRST_INDEX: u64 = 40;
const DEQUE_BLOCK_ITEMS: u64 = 64;
/// No real container is longer.
const LONGEST: u64 = 1 << 36;

/// Where a container of this kind has its length.
pub fn length_offset(kind: Kind) -> Option<u64> {
    match kind {
        Kind::List | Kind::Tuple | Kind::Dict | Kind::Deque => Some(SIZE),
        Kind::Set => Some(SET_USED),
        _ => None,
    }
}

pub fn length(objects: &Objects, object: &Object) -> Option<u64> {
    let length = objects.memory.u64(object.address + length_offset(object.of.kind)?)?;
    (length < LONGEST).then_some(length)
}

/// Up to `most` of a container's items, spread evenly. Each has its key if it is a dict's, or else 0.
pub fn items(objects: &Objects, object: &Object, most: u64) -> Vec<(u64, u64)> {
    let memory = &objects.memory;
    let length = length(objects, object).unwrap_or(0);
    let array =
        |start: u64| spread(length, most).filter_map(|it| memory.u64(start + it * 8)).collect();
    let values: Option<Vec<u64>> = match object.of.kind {
        Kind::Dict => return dict_entries(objects, object.address, most),
        Kind::List => memory.pointer(object.address + LIST_ITEMS).map(array),
        // From 3.14 a tuple keeps its hash before its items.
        Kind::Tuple => {
            Some(array(object.address + if objects.version.minor >= 14 { 32 } else { 24 }))
        }
        Kind::Set => set_items(memory, object.address, length, most),
        Kind::Deque => deque_items(memory, object.address, length.min(most)),
        _ => None,
    };
    values.into_iter().flatten().map(|value| (0, value)).collect()
}

/// Indexes below `length`, one from each of `most` equal stretches. They differ in their place
/// within it, so that items that repeat in a pattern are all seen.
fn spread(length: u64, most: u64) -> impl Iterator<Item = u64> {
    let count = length.min(most);
    (0..count).map(move |index| {
        let (start, end) = (index * length / count, (index + 1) * length / count);
        start + (index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % (end - start)
    })
}

fn set_items(memory: &dyn Memory, set: u64, length: u64, most: u64) -> Option<Vec<u64>> {
    let slots = memory.u64(set + SET_MASK).filter(|&mask| mask < LONGEST)? + 1;
    let table = memory.pointer(set + SET_TABLE)?;
    let tries = most * slots.div_ceil(length.max(1)).min(16);
    let is_deleted = |slot: u64| memory.u64(slot + 8) == Some(u64::MAX);
    let slots = spread(slots, tries).map(|index| table + index * 16).filter(|&it| !is_deleted(it));
    Some(slots.filter_map(|slot| memory.pointer(slot)).take(most as usize).collect())
}

/// The first ones: the rest are at the end of a linked list.
fn deque_items(memory: &dyn Memory, deque: u64, count: u64) -> Option<Vec<u64>> {
    let first = memory.u64(deque + DEQUE_FIRST_INDEX)?.min(DEQUE_BLOCK_ITEMS);
    let next = |block: &u64| memory.pointer(block + 8 + DEQUE_BLOCK_ITEMS * 8);
    let blocks = std::iter::successors(memory.pointer(deque + DEQUE_FIRST_BLOCK), next);
    let slots =
        blocks.flat_map(|block| (1..=DEQUE_BLOCK_ITEMS).map(move |index| block + index * 8));
    Some(slots.skip(first as usize).take(count as usize).filter_map(|it| memory.u64(it)).collect())
}

/// Keys and values.
pub fn dict_entries(objects: &Objects, dict: u64, most: u64) -> Vec<(u64, u64)> {
    let Some(keys) = objects.memory.pointer(dict + DICT_KEYS) else { return Vec::new() };
    entries(objects, keys, objects.memory.pointer(dict + DICT_VALUES), most)
}

/// The entries of a dict's table. Instances of one class share that, and have `values` of their own.
pub fn entries(objects: &Objects, keys: u64, values: Option<u64>, most: u64) -> Vec<(u64, u64)> {
    let memory = &objects.memory;
    let Some(table) = DictTable::read(objects, keys) else { return Vec::new() };
    let first_value = if objects.version.minor >= 13 { 8 } else { 0 };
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
    pub fn read(objects: &Objects, address: u64) -> Option<Self> {
        Self::parse(objects.version.minor, &objects.memory.bytes(address, 40)?)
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
