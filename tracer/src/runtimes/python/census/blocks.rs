//! Tells what a block holds from its first bytes, and which other blocks an object owns.

use std::rc::Rc;

use super::containers::{BYTEARRAY_DATA, LIST_ITEMS, SET_TABLE};
use super::dicts::{DICT_VALUES, DictTable};
use super::objects::{SIZE, reference_count};
use super::types::{Kind, Type};

pub const DICT_TABLES: &str = "dict (table)";

pub enum Contents {
    Object(Rc<Type>),
    /// An object that was freed, and that its type keeps for the next one.
    Spare,
    DictTable,
    Unknown,
}

/// A block with no header of its own, which is known by the object that points to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffer {
    ListItems,
    SetTable,
    ByteArrayData,
    Attributes,
}

impl Buffer {
    pub const ALL: [Self; 4] =
        [Self::ListItems, Self::SetTable, Self::ByteArrayData, Self::Attributes];

    pub fn name(self) -> &'static str {
        match self {
            Self::ListItems => "list (items)",
            Self::SetTable => "set (table)",
            Self::ByteArrayData => "bytearray (data)",
            Self::Attributes => "instance attributes",
        }
    }
}

pub fn word_at(block: &[u8], offset: u64) -> Option<u64> {
    block.get(offset as usize..)?.first_chunk().map(|word| u64::from_le_bytes(*word))
}

/// `head` is the start of a block of `size` bytes.
pub fn contents(
    minor: u8,
    head: &[u8],
    size: u64,
    mut type_at: impl FnMut(u64) -> Option<Rc<Type>>,
) -> Contents {
    // The object comes after the collector's links and its dict's pointers, if its type has those.
    for header in [0, 16, 32] {
        if word_at(head, header).and_then(reference_count).is_some_and(is_no_pointer)
            && let Some(of) = word_at(head, header + 8).and_then(&mut type_at)
            && of.header == header
            && fits(&of, head, size)
        {
            return Contents::Object(of);
        }
    }
    if DictTable::parse(minor, head).is_some_and(|it| it.bytes <= size) {
        return Contents::DictTable;
    }
    // The collector's forward link is zero in an object that it does not track.
    let is_untracked = word_at(head, 0) == Some(0);
    match word_at(head, 24).filter(|_| is_untracked).and_then(type_at) {
        Some(of) if of.header == 16 => Contents::Spare,
        _ => Contents::Unknown,
    }
}

/// Where the heap lies in the first 4 GB, a table of types looks much like an object. From 3.14 the
/// count of an immortal object is the upper end.
fn is_no_pointer(references: u32) -> bool {
    !references.is_multiple_of(8) || !(1 << 22..3 << 30).contains(&references)
}

/// A tuple's items are inside its block.
fn fits(of: &Type, head: &[u8], size: u64) -> bool {
    let items = word_at(head, of.header + SIZE).filter(|_| of.kind == Kind::Tuple).unwrap_or(0);
    items.saturating_mul(8).saturating_add(of.header + 16) <= size
}

/// The buffers of the object in `block`. Each address is somewhere in its buffer.
pub fn buffers(minor: u8, of: &Type, block: &[u8]) -> impl Iterator<Item = (Buffer, u64)> {
    let field = |offset| word_at(block, of.header + offset);
    let own = match of.kind {
        Kind::List => field(LIST_ITEMS).map(|it| (Buffer::ListItems, it)),
        // A small set's table is inside it, just after this pointer's neighbours.
        Kind::Set if field(SET_TABLE - 8) != Some(7) => {
            field(SET_TABLE).map(|it| (Buffer::SetTable, it))
        }
        Kind::ByteArray => field(BYTEARRAY_DATA).map(|it| (Buffer::ByteArrayData, it)),
        Kind::Dict => field(DICT_VALUES).map(|it| (Buffer::Attributes, it)),
        _ => None,
    };
    let values = match minor {
        11 if of.has_managed_dict => word_at(block, 0),
        12 if of.has_managed_dict => word_at(block, 8).filter(|it| it & 1 != 0),
        _ => None,
    };
    own.into_iter().chain(values.map(|it| (Buffer::Attributes, it))).filter(|it| it.1 != 0)
}
