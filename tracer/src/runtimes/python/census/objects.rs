//! Reads Python's objects, and remembers their types.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use super::types::{self, Kind, TYPE, Type};
use crate::process::memory::{Budget, Memory, PageCache};
use crate::runtimes::python::versions::Version;

/// `ob_size`, and the length of a `str` or a `dict`.
pub const SIZE: u64 = 16;
/// Addresses that turned out to be no type.
const MOST_MISSES: usize = 1 << 17;
/// Types may take this much without asking the budget, which other tables may have used up.
const OWN_TYPE_BYTES: u64 = 4 << 20;
/// What the tables that list a type spend on it.
const BYTES_AN_ENTRY: u64 = 128;

pub struct Objects<'a> {
    pub memory: PageCache<'a>,
    pub version: Version,
    /// The main interpreter, the newest one, and the main one's `sys.modules`.
    pub interpreter: u64,
    newest_interpreter: u64,
    pub modules: u64,
    /// The address of `type` itself.
    root_type: u64,
    types: RefCell<HashMap<u64, Option<Rc<Type>>>>,
    misses: Cell<usize>,
    type_bytes: Cell<u64>,
    budget: Budget,
    is_out_of_room: Cell<bool>,
}

/// An object that was alive when it was looked at.
#[derive(Clone)]
pub struct Object {
    pub address: u64,
    pub references: u32,
    pub of: Rc<Type>,
}

impl<'a> Objects<'a> {
    /// `list` is the address of the head of the list of interpreters.
    pub fn new(memory: PageCache<'a>, version: Version, list: u64, budget: Budget) -> Option<Self> {
        let newest_interpreter = memory.pointer(list)?;
        let interpreter = memory.pointer(list.checked_add(8)?)?;
        let modules = memory.pointer(interpreter + u64::from(version.interpreter_modules))?;
        let root_type = memory.pointer(memory.pointer(modules + TYPE)? + TYPE)?;
        let (types, misses, type_bytes, is_out_of_room) = Default::default();
        let objects = Self {
            memory,
            version,
            interpreter,
            newest_interpreter,
            modules,
            root_type,
            types,
            misses,
            type_bytes,
            budget,
            is_out_of_room,
        };
        (objects.at(modules)?.of.kind == Kind::Dict).then_some(objects)
    }

    pub fn has_subinterpreters(&self) -> bool {
        self.interpreter != self.newest_interpreter
    }

    /// Whether a type was left unread for lack of memory.
    pub fn is_out_of_room(&self) -> bool {
        self.is_out_of_room.get()
    }

    pub fn at(&self, address: u64) -> Option<Object> {
        // From 3.14 a frame's references have a tag in their low bits.
        let address = Some(address & !1).filter(|it| is_address(*it))?;
        let references = reference_count(self.memory.u64(address)?)?;
        let of = self.type_at(self.memory.u64(address + TYPE)?)?;
        Some(Object { address, references, of })
    }

    /// The object that the word at `address` points to.
    pub fn behind(&self, address: u64) -> Option<Object> {
        self.at(self.memory.u64(address)?)
    }

    pub fn name_at(&self, address: u64) -> Option<String> {
        types::name_at(&self.memory, &self.version, address)
    }

    pub fn known_type(&self, address: u64) -> Option<Rc<Type>> {
        self.types.borrow().get(&address)?.clone()
    }

    pub fn type_at(&self, address: u64) -> Option<Rc<Type>> {
        if !is_address(address) {
            return None;
        }
        if let Some(known) = self.types.borrow().get(&address) {
            return known.clone();
        }
        let found = (!self.is_out_of_room() && self.is_type(address))
            .then(|| Type::read(&self.memory, &self.version, address))
            .flatten()
            .filter(|it| self.reserve(it.bytes() + BYTES_AN_ENTRY))
            .map(Rc::new);
        let mut types = self.types.borrow_mut();
        self.misses.update(|misses| misses + usize::from(found.is_none()));
        if self.misses.get() > MOST_MISSES {
            types.retain(|_, it| it.is_some());
            self.misses.set(0);
        }
        types.insert(address, found.clone());
        found
    }

    fn reserve(&self, bytes: u64) -> bool {
        self.type_bytes.update(|sum| sum + bytes);
        let fits = self.type_bytes.get() <= OWN_TYPE_BYTES || self.budget.reserve(bytes);
        self.is_out_of_room.set(!fits);
        fits
    }

    /// A type's own type is `type`, or a metaclass that leads there.
    fn is_type(&self, address: u64) -> bool {
        let of = |address: &u64| self.memory.pointer(address + TYPE);
        let is_metatype = |metatype: u64| {
            self.memory.u64(metatype + Type::FLAGS).and_then(Kind::of_flags) == Some(Kind::Type)
        };
        std::iter::successors(of(&address), of)
            .take(4)
            .take_while(|&it| is_metatype(it))
            .any(|it| it == self.root_type)
    }
}

pub fn is_address(word: u64) -> bool {
    word.is_multiple_of(8) && (1 << 16..1 << 56).contains(&word)
}

/// None for a first word that no live object has: zero, or the link of a free list.
pub fn reference_count(word: u64) -> Option<u32> {
    // From 3.14 the top 16 bits are flags.
    (word as u32 != 0 && (word >> 32) as u16 == 0).then_some(word as u32)
}
