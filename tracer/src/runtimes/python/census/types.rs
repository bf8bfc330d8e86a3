//! What the census must know of one Python type.

use super::dicts::dict_entries;
use crate::process::memory::{Memory, words};
use crate::runtimes::python::text::{WITHHELD, is_identifier, read_string};
use crate::runtimes::python::versions::Version;

/// In any object.
pub const TYPE: u64 = 8;
const NAME: u64 = 24;
const BASIC_SIZE: u64 = 32;
const ITEM_SIZE: u64 = 40;
const MEMBERS: u64 = 240;
const BASE: u64 = 256;
const DICT: u64 = 264;
const DICT_OFFSET: u64 = 288;

const INLINE_VALUES: u64 = 1 << 2;
const MANAGED_WEAKREF: u64 = 1 << 3;
const MANAGED_DICT: u64 = 1 << 4;
const HEAP_TYPE: u64 = 1 << 9;
const HAS_GC: u64 = 1 << 14;

const MOST_BASES: usize = 32;
const MOST_MEMBERS: usize = 256;
const LONGEST_ATTRIBUTE: usize = 80;
const LONGEST_NAME: usize = 200;

/// The built-in type whose layout a type has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Int,
    Float,
    Str,
    Bytes,
    ByteArray,
    List,
    Tuple,
    Dict,
    Set,
    Deque,
    Type,
    Module,
    Function,
    Code,
    Cell,
    /// It points to what it does not keep alive.
    WeakReference,
    Other,
}

impl Kind {
    pub fn of_flags(flags: u64) -> Option<Self> {
        use Kind::*;
        let bits =
            [(24, Int), (25, List), (26, Tuple), (27, Bytes), (28, Str), (29, Dict), (31, Type)];
        bits.into_iter().find(|(bit, _)| flags >> bit & 1 != 0).map(|(_, kind)| kind)
    }

    fn of_name(name: &str) -> Option<Self> {
        Some(match name {
            "float" => Self::Float,
            "bytearray" => Self::ByteArray,
            "set" | "frozenset" => Self::Set,
            "collections.deque" => Self::Deque,
            "module" => Self::Module,
            "function" => Self::Function,
            "code" => Self::Code,
            "cell" => Self::Cell,
            "weakref" | "weakproxy" | "weakcallableproxy" => Self::WeakReference,
            _ if name.starts_with("weakref.") => Self::WeakReference,
            _ => return None,
        })
    }

    /// Its bytes are the program's data, however much they look like pointers.
    pub fn is_plain_data(self) -> bool {
        matches!(self, Self::Int | Self::Float | Self::Str | Self::Bytes)
    }
}

#[derive(Debug)]
pub struct Type {
    pub address: u64,
    /// `dict`, `app.Session`.
    pub name: String,
    pub kind: Kind,
    /// The bytes of an instance's block that come before the object.
    pub header: u64,
    pub basic_size: u64,
    pub item_size: u64,
    /// Where an instance points to its `__dict__`, unless that is in its header.
    pub dict_offset: Option<u64>,
    pub has_managed_dict: bool,
    pub has_inline_values: bool,
    /// The names of the attributes whose values instances keep in an array.
    pub shared_keys: Option<u64>,
    /// `__slots__` and their like in native types: where an instance has each.
    pub members: Vec<(u64, String)>,
}

impl Type {
    pub const FLAGS: u64 = 168;

    pub fn read(memory: &dyn Memory, version: &Version, address: u64) -> Option<Self> {
        let minor = version.minor;
        let flags = memory.u64(address + Self::FLAGS)?;
        let has = |flag: u64, since: u8| flags & flag != 0 && minor >= since;
        let size = |field: u64| memory.u64(address + field).filter(|&size| size < 1 << 24);
        let c_name = |of: u64| memory.c_string(memory.pointer(of + NAME)?, LONGEST_NAME);
        let bases = std::iter::successors(Some(address), |it| memory.pointer(it + BASE));
        let bases = Vec::from_iter(bases.take(MOST_BASES));
        // Anybody may call a class `set`, but the real one derives straight from `object`.
        let built_in = || Kind::of_name(&c_name(*bases.iter().nth_back(1)?)?);
        let qualified_name = address + u64::from(version.type_qualified_name);
        let mut name = c_name(address)?;
        if has(HEAP_TYPE, 0) && !name.contains('.') {
            name = full_name(memory, version, address, qualified_name).unwrap_or(name);
        }
        if !name.chars().all(|c| c.is_alphanumeric() || "_.<>-[], ".contains(c)) {
            name = WITHHELD.into();
        }
        let has_pre_header = has(MANAGED_DICT, 11) || has(MANAGED_WEAKREF, 12);
        let members = bases.iter().flat_map(|&base| members(memory, base));
        Some(Self {
            address,
            name,
            kind: Kind::of_flags(flags).or_else(built_in).unwrap_or(Kind::Other),
            header: 16 * (u64::from(has(HAS_GC, 0)) + u64::from(has_pre_header)),
            basic_size: size(BASIC_SIZE)?,
            item_size: size(ITEM_SIZE)?,
            dict_offset: size(DICT_OFFSET).filter(|&offset| offset != 0),
            has_managed_dict: has(MANAGED_DICT, 11),
            has_inline_values: has(INLINE_VALUES, 13),
            shared_keys: memory.pointer(qualified_name + 8).filter(|_| has(HEAP_TYPE, 0)),
            members: members.take(MOST_MEMBERS).collect(),
        })
    }

    /// The memory that this record takes.
    pub fn bytes(&self) -> u64 {
        let names: usize = self.members.iter().map(|(_, name)| name.capacity()).sum();
        let table = self.members.capacity() * size_of::<(u64, String)>();
        (size_of::<Self>() + self.name.capacity() + table + names) as u64
    }
}

/// `__module__` and `__qualname__`.
fn full_name(
    memory: &dyn Memory,
    version: &Version,
    address: u64,
    qualified_name: u64,
) -> Option<String> {
    let name = string_at(memory, version, memory.pointer(qualified_name)?)?;
    let entries =
        dict_entries(memory, version.minor, memory.pointer(address + DICT)?, MOST_MEMBERS as u64);
    let is_module = |key: u64| string_at(memory, version, key).is_some_and(|it| it == "__module__");
    let module =
        entries.iter().find(|it| is_module(it.0)).and_then(|it| name_at(memory, version, it.1));
    Some(module.filter(|it| it != "builtins").map_or(name.clone(), |it| format!("{it}.{name}")))
}

/// The entries of a type's own `tp_members` that hold objects.
fn members(memory: &dyn Memory, address: u64) -> Vec<(u64, String)> {
    const ENTRY: usize = 40;
    const OBJECT_KINDS: [u32; 2] = [6, 16];
    let Some(table) = memory.pointer(address + MEMBERS) else { return Vec::new() };
    let entry = |index: usize| {
        let entry = Vec::from_iter(words(&memory.bytes(table + (index * ENTRY) as u64, 24)?));
        (entry[0] != 0).then(|| (entry[0], entry[1] as u32, entry[2]))
    };
    let entries = (0..MOST_MEMBERS).map_while(entry);
    let objects =
        entries.filter(|(_, kind, offset)| OBJECT_KINDS.contains(kind) && *offset < 1 << 24);
    objects.filter_map(|(name, _, offset)| Some((offset, memory.c_string(name, 80)?))).collect()
}

/// The text of a `str`, if it could be the name of a variable or a module.
pub fn name_at(memory: &dyn Memory, version: &Version, address: u64) -> Option<String> {
    string_at(memory, version, address)
        .filter(|it| it.len() <= LONGEST_ATTRIBUTE && it.split('.').all(is_identifier))
}

fn string_at(memory: &dyn Memory, version: &Version, address: u64) -> Option<String> {
    let flags = memory.u64(memory.pointer(address.checked_add(TYPE)?)? + Type::FLAGS)?;
    (Kind::of_flags(flags) == Some(Kind::Str))
        .then(|| read_string(memory, &version.offsets, address))?
}
