//! Reading V8's objects while the collector may move and free them.

use tracer_common::runtimes::v8::{MAP_TYPE, OBJECT_TAG, is_object};

use super::version::Version;
use crate::process::memory::{Memory, PageCache};

/// Marks a pointer that does not keep its object alive.
pub const WEAK: u64 = 2;
/// Arrays have their length in the word before this.
pub const ARRAY_START: u64 = 16;
const MOST_ARRAY_BYTES: u64 = 16 << 20;
const MOST_READINGS: usize = 5;
/// More than one reading mostly touches.
const PAGES: usize = 61;

/// Objects are known by their pointers, which are tagged.
#[derive(Clone, Copy)]
pub struct Heap<'a> {
    pub memory: &'a dyn Memory,
    pub version: &'a Version,
}

impl Heap<'_> {
    /// What `read` finds twice in a row. An object that moves between the reading of its pointer and
    /// of its fields can give anything, but not the same again.
    pub fn read_until_stable<T: PartialEq>(
        self,
        mut read: impl FnMut(Heap) -> Option<T>,
    ) -> Option<T> {
        let mut read = || read(Heap { memory: &PageCache::with_slots(self.memory, PAGES), ..self });
        let mut last = read();
        for _ in 1..MOST_READINGS {
            let earlier = std::mem::replace(&mut last, read());
            if earlier == last {
                return last;
            }
        }
        None
    }

    pub fn word(self, object: u64, offset: u64) -> Option<u64> {
        self.memory.u64(address(object)? + offset)
    }

    pub fn u32(self, object: u64, offset: u64) -> Option<u32> {
        self.memory.u32(address(object)? + offset)
    }

    /// A field that holds a small integer.
    pub fn integer(self, object: u64, offset: u64) -> Option<i32> {
        self.word(object, offset).filter(|&word| word as u32 == 0).map(|word| (word >> 32) as i32)
    }

    pub fn count(self, object: u64, offset: u64) -> Option<u64> {
        self.integer(object, offset)?.try_into().ok()
    }

    /// None for an object that has moved, whose first word is no longer tagged.
    pub fn type_of(self, object: u64) -> Option<u16> {
        Some(self.u32(self.word(object, 0)?, MAP_TYPE)? as u16)
    }

    pub fn expect(self, object: u64, wanted: u16) -> Option<u64> {
        (self.type_of(object)? == wanted).then_some(object)
    }

    /// An item of an array of pointers, weak or not.
    pub fn item(self, array: u64, index: u64) -> Option<u64> {
        let in_bounds = index < self.count(array, ARRAY_START - 8)?;
        Some(self.word(array, ARRAY_START + 8 * index).filter(|_| in_bounds)? & !WEAK)
    }

    pub fn byte_array(self, array: u64) -> Option<Vec<u8>> {
        self.type_of(array).filter(|it| self.version.types.byte_arrays.contains(it))?;
        self.bytes_of(array, ARRAY_START)
    }

    /// The bytes from `start` of an object whose second word is their number.
    pub fn bytes_of(self, object: u64, start: u64) -> Option<Vec<u8>> {
        let length = self.count(object, 8).filter(|&it| it <= MOST_ARRAY_BYTES)?;
        self.memory.bytes(address(object)? + start, length as usize)
    }
}

pub fn address(object: u64) -> Option<u64> {
    is_object(object).then(|| object - OBJECT_TAG)
}
