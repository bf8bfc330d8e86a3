//! Sorts malloc's blocks into classes, and counts them.

mod vtables;
mod zlib;

use std::collections::HashMap;

pub use vtables::{SymbolAt, Vtables};

use crate::model::census::{Class, kind};
use crate::process::memory::{Block, BlockNamer, words};

/// Past these, further classes are summed, and further tables and buffers are not looked at.
const MOST_CLASSES: usize = 50_000;
const MOST_TABLES: usize = 100_000;
const MOST_BUFFERS: usize = 400_000;
/// Sizes below this find their class without hashing.
const SMALL: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClassId(usize);

#[derive(Clone, Debug, Default)]
pub struct Tally {
    name: String,
    is_named: bool,
    count: u64,
    bytes: u64,
    /// The smallest and the largest block.
    sizes: Option<(u64, u64)>,
    pub unreachable_count: u64,
    pub unreachable_bytes: u64,
}

impl Tally {
    pub fn is_named(&self) -> bool {
        self.is_named
    }

    pub fn add(&mut self, size: u64, count: u64) {
        self.count += count;
        self.add_bytes(size, count);
    }

    /// For a buffer, which is a part of something that is counted already.
    pub fn add_bytes(&mut self, size: u64, count: u64) {
        self.bytes += size * count;
        let (least, most) = self.sizes.unwrap_or((size, size));
        self.sizes = Some((least.min(size), most.max(size)));
    }

    /// Takes out as many of `count` blocks as there are, and returns that number.
    pub fn remove(&mut self, size: u64, count: u64) -> u64 {
        let count = count.min(self.count).min(self.bytes / size.max(1));
        self.count -= count;
        self.bytes -= size * count;
        count
    }
}

/// A block that belongs to another, whose class it takes.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub address: u64,
    pub owner: ClassId,
    pub weight: u64,
}

pub struct Classes<'a> {
    tallies: Vec<Tally>,
    by_name: HashMap<String, ClassId>,
    by_small_size: Vec<Option<ClassId>>,
    by_table: HashMap<u64, Option<ClassId>>,
    by_address: HashMap<u64, ClassId>,
    buffers: Vec<Buffer>,
    vtables: Vtables<'a>,
    namers: Vec<Box<dyn BlockNamer + 'a>>,
}

impl<'a> Classes<'a> {
    pub fn new(vtables: Vtables<'a>, namers: Vec<Box<dyn BlockNamer + 'a>>) -> Self {
        let by_small_size = vec![None; SMALL as usize / 8];
        let (tallies, by_name, by_table, by_address, buffers) = Default::default();
        Self { tallies, by_name, by_small_size, by_table, by_address, buffers, vtables, namers }
    }

    /// Counts a block `weight` times.
    pub fn count(&mut self, block: Block, weight: u64) -> &Tally {
        let class = self.of(block);
        if let Some((_, buffers)) =
            zlib::stream(block).filter(|_| self.buffers.len() < MOST_BUFFERS)
        {
            let buffer = |address| Buffer { address, owner: class, weight };
            self.buffers.extend(buffers.into_iter().map(buffer));
        }
        self.tally(class).add(block.size, weight);
        &self.tallies[class.0]
    }

    /// The buffers of the blocks that were counted, in address order. They may lie anywhere, so
    /// they were counted by their size.
    pub fn take_buffers(&mut self) -> Vec<Buffer> {
        self.buffers.sort_unstable_by_key(|buffer| buffer.address);
        self.buffers.dedup_by_key(|buffer| buffer.address);
        std::mem::take(&mut self.buffers)
    }

    /// Moves a buffer to its owner's class, and returns how many blocks that moved.
    pub fn adopt(&mut self, buffer: Buffer, size: u64) -> u64 {
        let name = Class::name_of_size(size);
        let Some(&sized) = self.by_name.get(&name) else { return 0 };
        let moved = self.tally(sized).remove(size, buffer.weight);
        self.tally(buffer.owner).add_bytes(size, moved);
        self.by_address.insert(buffer.address, buffer.owner);
        moved
    }

    pub fn of(&mut self, block: Block) -> ClassId {
        if let Some(&owner) = self.by_address.get(&block.address) {
            return owner;
        }
        if let Some(name) = self.namers.iter_mut().find_map(|namer| namer.name(block)) {
            return intern(&mut self.tallies, &mut self.by_name, name, true);
        }
        let first_word = words(block.head).next().filter(|&word| self.vtables.may_be_table(word));
        if let Some(class) = first_word.and_then(|table| self.of_table(table)) {
            return class;
        }
        match zlib::stream(block) {
            Some((name, _)) => intern(&mut self.tallies, &mut self.by_name, name, true),
            None => self.of_size(block.size),
        }
    }

    fn of_table(&mut self, table: u64) -> Option<ClassId> {
        let known = self.by_table.get(&table).copied();
        if known.is_some() || self.by_table.len() == MOST_TABLES {
            return known.flatten();
        }
        let name = self.vtables.class_name(table);
        let class = name.map(|name| intern(&mut self.tallies, &mut self.by_name, &name, true));
        self.by_table.insert(table, class);
        class
    }

    fn of_size(&mut self, size: u64) -> ClassId {
        let mut find =
            || intern(&mut self.tallies, &mut self.by_name, &Class::name_of_size(size), false);
        match self.by_small_size.get_mut(size as usize / 8) {
            Some(slot) => *slot.get_or_insert_with(find),
            None => find(),
        }
    }

    pub fn named(&mut self, name: &str) -> &mut Tally {
        let class = intern(&mut self.tallies, &mut self.by_name, name, true);
        self.tally(class)
    }

    pub fn tally(&mut self, class: ClassId) -> &mut Tally {
        &mut self.tallies[class.0]
    }

    /// A class with fewer unreachable blocks than `least_unreachable` is not judged; none is without it.
    pub fn finish(self, least_unreachable: Option<u64>) -> Vec<Class> {
        let class = |tally: Tally| {
            let is_judged = |&least: &u64| !(1..least).contains(&tally.unreachable_count);
            let unreachable = tally.unreachable_bytes.min(tally.bytes);
            Class {
                heap: kind::GLIBC.into(),
                count: tally.count,
                bytes: tally.bytes,
                size: tally.sizes.filter(|(least, most)| least == most).map(|(size, _)| size),
                unreachable_bytes: least_unreachable.filter(is_judged).map(|_| unreachable),
                name: tally.name,
                growth: None,
            }
        };
        self.tallies.into_iter().filter(|tally| tally.count > 0).map(class).collect()
    }
}

fn intern(
    tallies: &mut Vec<Tally>,
    by_name: &mut HashMap<String, ClassId>,
    name: &str,
    is_named: bool,
) -> ClassId {
    if let Some(&class) = by_name.get(name) {
        return class;
    }
    let others = if is_named { Class::OTHER_TYPES } else { Class::OTHER_SIZES };
    let name = if tallies.len() < MOST_CLASSES { name } else { others };
    *by_name.entry(name.to_owned()).or_insert_with(|| {
        tallies.push(Tally { name: name.to_owned(), is_named, ..Tally::default() });
        ClassId(tallies.len() - 1)
    })
}
