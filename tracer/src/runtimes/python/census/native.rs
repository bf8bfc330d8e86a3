//! Names malloc's blocks in a Python process: large objects, the buffers of containers, and what the
//! objects of extension modules point to, such as an array's data or a document's nodes.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use super::arenas::{Arenas, covers};
use super::blocks::{Buffer, Contents, DICT_TABLES, contents};
use super::objects::Objects;
use super::types::{Kind, Type};
use crate::process::memory::{Block, BlockNamer, Budget, Memory, words};

/// What one block costs in the tables below.
const BYTES_A_BLOCK: u64 = 48;
/// A block is searched for pointers in pieces of this size, until one has none.
const PIECE: u64 = 512;
/// How often the namer reads the process to see whether a word is a type that it has not met.
const TYPE_LOOKUPS: u32 = 50_000;

pub struct Native {
    anonymous: Vec<Range<u64>>,
    arenas: Vec<Range<u64>>,
    /// The buffers' names, and then one for each owner's type.
    names: Vec<String>,
    name_of_type: HashMap<u64, u32>,
    /// By block: an index into `names`.
    blocks: HashMap<u64, u32>,
    /// Pointers out of objects: the object, the index of its name, and the target.
    seeds: Vec<(u64, u32, u64)>,
    /// By object.
    owned_bytes: HashMap<u64, u64>,
    is_out_of_room: bool,
}

impl Native {
    pub fn new(anonymous: &[Range<u64>], arenas: &Arenas) -> Self {
        Self {
            anonymous: anonymous.to_vec(),
            arenas: arenas.ranges(),
            names: Buffer::ALL.map(|it| it.name().to_owned()).into(),
            name_of_type: HashMap::new(),
            blocks: HashMap::new(),
            seeds: Vec::new(),
            owned_bytes: HashMap::new(),
            is_out_of_room: false,
        }
    }

    pub fn is_in_arena(&self, address: u64) -> bool {
        covers(&self.arenas, address)
    }

    pub fn bytes_owned_by(&self, object: u64) -> u64 {
        self.owned_bytes.get(&object).copied().unwrap_or(0)
    }

    pub fn add_buffer(&mut self, address: u64, buffer: Buffer, budget: &Budget) {
        if self.may_be_block(address) && self.reserve(budget) {
            self.blocks.insert(address, buffer as u32);
        }
    }

    /// Notes where the fields of the object in `block` point, if its type is an extension's.
    pub fn add_owner(&mut self, object: u64, of: &Type, block: &[u8], budget: &Budget) {
        if !matches!(of.kind, Kind::Other | Kind::Deque) {
            return;
        }
        let end = block.len().min((of.header + of.basic_size) as usize);
        for target in words(block.get(of.header as usize + 16..end).unwrap_or_default()) {
            if self.may_be_block(target) && self.reserve(budget) {
                let name = *self.name_of_type.entry(of.address).or_insert_with(|| {
                    self.names.push(format!("{} (native memory)", of.name));
                    self.names.len() as u32 - 1
                });
                self.seeds.push((object, name, target));
            }
        }
    }

    /// Gives each block that the owners lead to the name of the first that does. Python's own objects
    /// end the search. Returns whether it got to the end.
    pub fn follow(&mut self, objects: &Objects, budget: &Budget) -> bool {
        let seeds = std::mem::take(&mut self.seeds);
        let mut refused = HashSet::new();
        // An object's own buffers first: a stale pointer in another's must not take them.
        let mut pending = VecDeque::from(seeds);
        let mut steps = 0u64;
        while let Some((owner, name, address)) = pending.pop_front() {
            steps += 1;
            if steps.is_multiple_of(1024) && budget.is_spent() {
                return false;
            }
            if self.blocks.contains_key(&address) || refused.contains(&address) {
                continue;
            }
            let Some(size) = native_size(objects, address) else {
                // Worth remembering for the types that every instance points to.
                if refused.len() < 1 << 16 {
                    refused.insert(address);
                }
                continue;
            };
            self.blocks.insert(address, name);
            let owned = self.owned_bytes.entry(owner).or_default();
            *owned = owned.saturating_add(size);
            for start in (0..size).step_by(PIECE as usize) {
                let piece = objects.memory.bytes(address + start, PIECE.min(size - start) as usize);
                let mut has_pointers = false;
                for target in words(&piece.unwrap_or_default()) {
                    let is_pointer = self.may_be_block(target);
                    has_pointers |= is_pointer;
                    if is_pointer && !self.blocks.contains_key(&target) && self.reserve(budget) {
                        pending.push_back((owner, name, target));
                    }
                }
                if !has_pointers || self.is_out_of_room {
                    break;
                }
            }
        }
        !self.is_out_of_room
    }

    fn may_be_block(&self, address: u64) -> bool {
        address.is_multiple_of(16) && covers(&self.anonymous, address) && !self.is_in_arena(address)
    }

    fn reserve(&mut self, budget: &Budget) -> bool {
        self.is_out_of_room = self.is_out_of_room || !budget.reserve(BYTES_A_BLOCK);
        !self.is_out_of_room
    }
}

/// The usable size of the glibc chunk at `address`, if it seems to be one in use and is not Python's.
/// A mistake here inflates a container's bytes, but no class: those count real blocks alone.
fn native_size(objects: &Objects, address: u64) -> Option<u64> {
    const IS_MAPPED: u64 = 2;
    let memory = &objects.memory;
    let header = memory
        .u64(address.checked_sub(8)?)
        .filter(|&it| (32..1 << 40).contains(&it) && it & 8 == 0)?;
    let chunk = header & !15;
    // A heap at a low address is full of pointers that pass for sizes, so the next header must be one too.
    let says_in_use = |next: u64| next < 1 << 40 && next & (8 | IS_MAPPED | 1) == 1;
    let size = match header & IS_MAPPED {
        0 => says_in_use(memory.u64(address + chunk - 8)?).then_some(chunk - 8)?,
        _ => (address % 4096 == 16 && chunk.is_multiple_of(4096)).then_some(chunk - 16)?,
    };
    let head = memory.bytes(address, size.min(48) as usize)?;
    let found = contents(objects.version.minor, &head, size, |it| objects.type_at(it));
    // The interpreter and its threads' states lead to everything.
    let is_state =
        address == objects.interpreter || words(&head).nth(2) == Some(objects.interpreter);
    (matches!(found, Contents::Unknown) && !is_state).then_some(size)
}

pub struct Namer<'a> {
    objects: Objects<'a>,
    native: Native,
    lookups_left: u32,
    /// Keeps the last name alive.
    named: Option<Rc<Type>>,
}

impl<'a> Namer<'a> {
    pub fn new(objects: Objects<'a>, native: Native) -> Self {
        Self { objects, native, lookups_left: TYPE_LOOKUPS, named: None }
    }
}

impl BlockNamer for Namer<'_> {
    fn name(&mut self, block: Block) -> Option<&str> {
        if let Some(&name) = self.native.blocks.get(&block.address) {
            return Some(&self.native.names[name as usize]);
        }
        // Where pymalloc serves the small blocks, the small ones here are not Python's.
        if block.size <= 512 && !self.native.arenas.is_empty() {
            return None;
        }
        let type_at = |address| {
            self.objects.known_type(address).or_else(|| {
                self.lookups_left = self.lookups_left.checked_sub(1)?;
                self.objects.type_at(address)
            })
        };
        match contents(self.objects.version.minor, block.head, block.size, type_at) {
            Contents::Object(of) => Some(&self.named.insert(of).name),
            Contents::DictTable => Some(DICT_TABLES),
            Contents::Spare | Contents::Unknown => None,
        }
    }
}
