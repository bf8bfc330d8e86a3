//! What an object refers to besides its items: its attributes, and the fields of a native type.

use super::containers;
use super::dicts::{dict_entries, entries};
use super::objects::{Object, Objects};
use super::types::Kind;
use crate::process::memory::{Memory, words};

/// A `__dict__` with more entries is the program's data, and its keys are not names.
const MOST_ATTRIBUTES: u64 = 100;
/// The same for a module or a class.
const MOST_GLOBALS: u64 = 20_000;
const MOST_FIELD_BYTES: u64 = 512;

/// How an object leads to another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// The address of the attribute's name.
    Attribute(u64),
    Member(Box<str>),
    /// An item of a container, or a field without a name.
    Item,
}

/// An instance's attributes: in a dict, or in an array with keys that its class shares.
pub enum Attributes {
    Dict(Object),
    Values { keys: u64, values: u64 },
}

pub fn attributes(objects: &Objects, object: &Object) -> Option<Attributes> {
    let (memory, of, address) = (&objects.memory, &object.of, object.address);
    // After `self.__dict__ = self` the keys are the program's data, and not names.
    let holds_names = |it: &Object| it.of.kind == Kind::Dict && it.address != address;
    let dict = |at: u64| objects.behind(at).filter(holds_names).map(Attributes::Dict);
    if !of.has_managed_dict {
        return dict(address + of.dict_offset?);
    }
    let values = match objects.version.minor {
        11 => memory.pointer(address - 32),
        12 => memory.pointer(address - 24).filter(|it| it & 1 != 0).map(|it| it + 1),
        _ => {
            let is_valid = |values: &u64| memory.u32(*values).is_some_and(|it| it >> 24 != 0);
            of.has_inline_values.then_some(address + of.basic_size).filter(is_valid)
        }
    };
    match values {
        Some(values) => Some(Attributes::Values { keys: of.shared_keys?, values }),
        None => dict(address - 24),
    }
}

/// Not every address is an object's.
pub fn fields(objects: &Objects, object: &Object) -> Vec<(Step, u64)> {
    let (memory, of) = (&objects.memory, &object.of);
    let named = |entries: Vec<(u64, u64)>| {
        Vec::from_iter(entries.into_iter().map(|(key, value)| (Step::Attribute(key), value)))
    };
    let is_namespace = matches!(of.kind, Kind::Module | Kind::Type);
    let most = if is_namespace { MOST_GLOBALS } else { MOST_ATTRIBUTES };
    let mut found = match attributes(objects, object) {
        Some(Attributes::Values { keys, values }) => {
            named(entries(&objects.memory, objects.version.minor, keys, Some(values), most))
        }
        Some(Attributes::Dict(dict)) if containers::length(objects, &dict) > Some(most) => {
            vec![(Step::Member("__dict__".into()), dict.address)]
        }
        Some(Attributes::Dict(dict)) => {
            named(dict_entries(&objects.memory, objects.version.minor, dict.address, 4 * most))
        }
        None => Vec::new(),
    };
    if is_namespace || matches!(of.kind, Kind::Code | Kind::WeakReference | Kind::Tuple) {
        return found;
    }
    let is_namespace = |name: &str| ["__globals__", "__builtins__", "__dict__"].contains(&name);
    for (offset, name) in of.members.iter().filter(|(_, name)| !is_namespace(name)) {
        let target = memory.pointer(object.address + offset);
        found.extend(target.map(|it| (Step::Member(name.as_str().into()), it)));
    }
    if matches!(of.kind, Kind::Other | Kind::Function | Kind::Cell) {
        let bytes = memory.bytes(object.address, of.basic_size.min(MOST_FIELD_BYTES) as usize);
        let is_known =
            |at: u64| Some(at) == of.dict_offset || of.members.iter().any(|it| it.0 == at);
        let bytes = bytes.unwrap_or_default();
        let unnamed = (0..).step_by(8).zip(words(&bytes)).skip(2).filter(|(at, _)| !is_known(*at));
        found.extend(unnamed.filter(|it| it.1 != 0).map(|(_, target)| (Step::Item, target)));
    }
    found
}
