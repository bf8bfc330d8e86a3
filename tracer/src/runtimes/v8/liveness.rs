//! Whether a function is still alive.
//!
//! The collector does not erase a dead object: it can look whole while its name has been overwritten
//! by another's. But before it frees anything, it clears the weak pointers to it. So a function is
//! alive if its script is in its isolate's list of scripts, and it is in its script's list.

use std::collections::HashMap;

use super::heap::{Heap, WEAK, address};
use super::pages::{PAGE_BYTES, page_at};
use crate::process::memory::words;

const SCRIPT_FUNCTIONS: u64 = 88;
const LIST_LENGTH: u64 = 16;
const LIST_START: u64 = 24;
/// A `Heap` is a field of its isolate, to which one of its first words points.
const HEAP_WORDS: u64 = 32;
const LARGEST_ISOLATE: u64 = 1 << 20;
/// The isolate's table of roots lies within this.
const ROOTS_BYTES: usize = 16 << 10;
const MOST_SCRIPTS: u64 = 1 << 22;
const SCRIPTS_AT_ONCE: u64 = 4096;
const MOST_REMEMBERED: usize = 1 << 14;

#[derive(Default)]
pub struct Liveness {
    /// Where an isolate has its list of scripts. It depends on how V8 was built.
    list_offset: Option<u64>,
    /// Where in its list each script was last seen.
    indexes: HashMap<u64, u64>,
}

impl Liveness {
    pub fn check_function(&mut self, heap: Heap, shared: u64, script: u64, id: u32) -> Option<()> {
        let listed = heap.item(heap.word(script, SCRIPT_FUNCTIONS)?, id.into())?;
        (listed == shared).then(|| self.check_script(heap, script))?
    }

    pub fn check_script(&mut self, heap: Heap, script: u64) -> Option<()> {
        let isolate = isolate_of(heap, script)?;
        if self.list_offset.is_none() {
            let roots = heap.memory.bytes(isolate, ROOTS_BYTES)?;
            let index = words(&roots).position(|root| find(heap, root, script).is_some());
            self.list_offset = index.map(|index| 8 * index as u64);
        }
        let list = heap.memory.u64(isolate + self.list_offset?)?;
        let is_at = |index: &u64| {
            heap.count(list, LIST_LENGTH).is_some_and(|length| *index < length)
                && heap.word(list, LIST_START + 8 * index) == Some(script | WEAK)
        };
        if !self.indexes.get(&script).is_some_and(is_at) {
            if self.indexes.len() >= MOST_REMEMBERED {
                self.indexes.clear();
            }
            self.indexes.insert(script, find(heap, list, script)?);
        }
        Some(())
    }
}

fn isolate_of(heap: Heap, object: u64) -> Option<u64> {
    let start = address(object)? / PAGE_BYTES * PAGE_BYTES;
    let owner = page_at(heap.memory, &heap.version.offsets.page, start)?.heap;
    let mut fields =
        (0..HEAP_WORDS).filter_map(|it| heap.memory.pointer(owner.checked_add(8 * it)?));
    fields.find(|&field| (1..LARGEST_ISOLATE).contains(&owner.wrapping_sub(field)))
}

/// Searches from the end, where the newest scripts are.
fn find(heap: Heap, list: u64, script: u64) -> Option<u64> {
    heap.expect(list, heap.version.types.weak_list)?;
    let mut end = heap.count(list, LIST_LENGTH).filter(|&it| it <= MOST_SCRIPTS)?;
    while end > 0 {
        let start = end.saturating_sub(SCRIPTS_AT_ONCE);
        let at = address(list)? + LIST_START + 8 * start;
        let items = heap.memory.bytes(at, 8 * (end - start) as usize)?;
        if let Some(index) = words(&items).position(|item| item == script | WEAK) {
            return Some(start + index as u64);
        }
        end = start;
    }
    None
}
