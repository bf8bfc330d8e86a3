//! The layouts of Python's containers. Large ones are sampled.

use super::dicts::{LONGEST, dict_entries, spread};
use super::objects::{Object, Objects, SIZE};
use super::types::Kind;
use crate::process::memory::Memory;

/// Of a list, and of a bytearray: where the buffer is, and how many items it has room for.
pub const LIST_ITEMS: u64 = 24;
pub const LIST_CAPACITY: u64 = 32;
pub const BYTEARRAY_CAPACITY: u64 = 24;
pub const BYTEARRAY_DATA: u64 = 32;
pub const SET_USED: u64 = 24;
pub const SET_MASK: u64 = 32;
pub const SET_TABLE: u64 = 40;
const DEQUE_FIRST_BLOCK: u64 = 24;
const DEQUE_FIRST_INDEX: u64 = 40;
const DEQUE_BLOCK_ITEMS: u64 = 64;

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
        Kind::Dict => return dict_entries(memory, objects.version.minor, object.address, most),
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
