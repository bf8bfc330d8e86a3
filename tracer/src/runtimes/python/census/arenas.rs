//! Finds the arenas of pymalloc, Python's allocator for objects of up to 512 bytes.
//!
//! No symbol leads to its table in a stripped file. So the interpreter's variables are searched for
//! a pointer to a table that has `sys.modules` in the arena that this object's own pool names.

use std::ops::Range;

use super::objects::{Objects, is_address};
use crate::process::memory::{Budget, Memory, words};

/// An `arena_object`.
const ENTRY: u64 = 48;
const FIRST_TABLE_ENTRIES: u64 = 16;
const MOST_ENTRIES: u64 = 1 << 20;
const MOST_DATA_BYTES: u64 = 64 << 20;
/// In a pool's header.
const POOL_ARENA_INDEX: u64 = 32;
const POOL_SIZE_CLASS: u64 = 36;
const POOL_LAST_BLOCK: u64 = 44;

#[derive(Default)]
pub struct Arenas {
    pub arena_bytes: u64,
    pub pool_bytes: u64,
    /// In address order.
    pub all: Vec<Arena>,
}

pub struct Arena {
    pub start: u64,
    /// The pools that have ever been used.
    pub pools: Range<u64>,
}

impl Arenas {
    /// Has none if they cannot be found.
    pub fn find(
        memory: &dyn Memory,
        objects: &Objects,
        data: &[Range<u64>],
        budget: &Budget,
    ) -> Self {
        // The sizes grew in 3.10, except in builds without the radix tree.
        let sizes = [(1 << 20, 16 << 10), (256 << 10, 4 << 10)];
        let found = sizes.into_iter().find_map(|(arena_bytes, pool_bytes)| {
            let mut arenas = Self { arena_bytes, pool_bytes, all: Vec::new() };
            let table = arenas.find_table(memory, objects, data, budget)?;
            arenas.read_table(&objects.memory, table, budget);
            Some(arenas)
        });
        found.unwrap_or_default()
    }

    fn find_table(
        &self,
        memory: &dyn Memory,
        objects: &Objects,
        data: &[Range<u64>],
        budget: &Budget,
    ) -> Option<u64> {
        let pool = objects.modules / self.pool_bytes * self.pool_bytes;
        let field = |offset| objects.memory.u32(pool + offset).map(u64::from);
        // Both sizes of arena have 64 pools, so only a pool's header tells which this is.
        if field(POOL_LAST_BLOCK)? + (field(POOL_SIZE_CLASS)? + 1) * 16 != self.pool_bytes {
            return None;
        }
        let index = field(POOL_ARENA_INDEX)?;
        let is_table = |&table: &u64| {
            self.entry(&objects.memory, table, index).is_some_and(|it| it.pools.contains(&pool))
        };
        data.iter().filter(|_| index < MOST_ENTRIES).find_map(|range| {
            let start = range.start.checked_next_multiple_of(8)?;
            let mut bytes = vec![0; range.end.checked_sub(start)?.min(MOST_DATA_BYTES) as usize];
            memory.read(start, &mut bytes);
            let outside =
                |word: &u64| is_address(*word) && !data.iter().any(|it| it.contains(word));
            words(&bytes).filter(outside).take_while(|_| !budget.is_spent()).find(is_table)
        })
    }

    /// The table's length is a power of two. It has ended where no entry is in use or linked as free.
    fn read_table(&mut self, memory: &dyn Memory, table: u64, budget: &Budget) {
        let mut indexes = 0..FIRST_TABLE_ENTRIES;
        while indexes.end <= MOST_ENTRIES && !budget.is_spent() {
            let is_free = |index: u64| {
                let next =
                    memory.pointer(table + index * ENTRY + 32).and_then(|it| it.checked_sub(table));
                memory.u64(table + index * ENTRY) == Some(0)
                    && next.is_some_and(|it| it.is_multiple_of(ENTRY) && it < MOST_ENTRIES * ENTRY)
            };
            let used =
                Vec::from_iter(indexes.clone().filter_map(|it| self.entry(memory, table, it)));
            if used.is_empty() && !indexes.clone().take(2).all(is_free) {
                break;
            }
            self.all.extend(used);
            indexes = indexes.end..indexes.end * 2;
        }
        self.all.sort_by_key(|it| it.start);
        self.all.dedup_by(|next, kept| next.start < kept.start + self.arena_bytes);
    }

    /// None unless the arena's first pool points back to this entry.
    fn entry(&self, memory: &dyn Memory, table: u64, index: u64) -> Option<Arena> {
        let at = table + index * ENTRY;
        let (start, next_pool) = (memory.pointer(at)?, memory.pointer(at + 8)?);
        let first_pool = start.next_multiple_of(self.pool_bytes);
        let pools = (start + self.arena_bytes - first_pool) / self.pool_bytes;
        let is_sound = u64::from(memory.u32(at + 20)?) == pools
            && next_pool.is_multiple_of(self.pool_bytes)
            && (first_pool + 1..=start + self.arena_bytes).contains(&next_pool)
            // A pool that is swapped out cannot say.
            && memory.u32(first_pool + POOL_ARENA_INDEX).is_none_or(|it| u64::from(it) == index);
        is_sound.then_some(Arena { start, pools: first_pool..next_pool })
    }

    pub fn ranges(&self) -> Vec<Range<u64>> {
        self.all.iter().map(|it| it.start..it.start + self.arena_bytes).collect()
    }
}

/// Whether one of these ranges, which are in order, has the address.
pub fn covers(ranges: &[Range<u64>], address: u64) -> bool {
    let index = ranges.partition_point(|it| it.end <= address);
    ranges.get(index).is_some_and(|it| it.start <= address)
}
