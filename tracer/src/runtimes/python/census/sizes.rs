//! Estimates how much memory a container holds, from a sample of its items.

use std::collections::{HashMap, HashSet};

use super::containers::{self, BYTEARRAY_CAPACITY};
use super::containers::{LIST_CAPACITY, SET_MASK};
use super::dicts::{DICT_KEYS, DICT_VALUES, DictTable};
use super::native::Native;
use super::objects::{Object, Objects, SIZE};
use super::references::{Attributes, attributes, fields};
use super::types::Kind;
use crate::process::memory::Memory;

/// An object with more references is shared, and each gets its part. An index or a link back to a
/// parent adds a reference without making it so.
const MOST_OWN_REFERENCES: u32 = 4;
const DEEPEST: u32 = 8;
const INNER_SAMPLES: u64 = 8;

pub struct Estimate {
    pub bytes: u64,
    /// The commonest type among its items; for a dict, among its values.
    pub item: Option<String>,
}

/// Looks at `samples` items, and at most `visits` objects under each.
pub fn estimate(
    objects: &Objects,
    native: &Native,
    container: &Object,
    samples: u64,
    visits: u32,
) -> Estimate {
    let mut sizer =
        Sizer { objects, native, seen: HashSet::from([container.address]), visits_left: 0 };
    let (mut sizes, mut types) = (Vec::new(), HashMap::new());
    for (key, value) in containers::items(objects, container, samples) {
        sizer.visits_left = visits;
        sizes.push(sizer.deep(key, 1) + sizer.deep(value, 1));
        if let Some(item) = objects.at(value) {
            *types.entry(item.of.name.clone()).or_insert(0u32) += 1;
        }
    }
    let length = containers::length(objects, container).unwrap_or(0);
    Estimate {
        bytes: (sizer.own(container) as f64 + scale(&sizes, length)) as u64,
        item: types.into_iter().max_by(|a, b| (a.1, &b.0).cmp(&(b.1, &a.0))).map(|it| it.0),
    }
}

/// The sum over `length` items. A sample that dwarfs the others stands for itself alone.
fn scale(sizes: &[f64], length: u64) -> f64 {
    let (count, sum) = (sizes.len() as f64, sizes.iter().sum::<f64>());
    let largest = sizes.iter().copied().fold(0.0, f64::max);
    match sizes.len() {
        0 => 0.0,
        8.. if largest > sum * 0.75 => {
            largest + (sum - largest) / (count - 1.0) * (length as f64 - 1.0).max(0.0)
        }
        _ => sum / count * length as f64,
    }
}

struct Sizer<'a> {
    objects: &'a Objects<'a>,
    native: &'a Native,
    seen: HashSet<u64>,
    visits_left: u32,
}

impl Sizer<'_> {
    /// The object at `address`, and what it alone keeps alive.
    fn deep(&mut self, address: u64, depth: u32) -> f64 {
        let is_data = |it: &Object| !matches!(it.of.kind, Kind::Type | Kind::Module | Kind::Code);
        let Some(object) = self.objects.at(address).filter(is_data) else { return 0.0 };
        if object.references > MOST_OWN_REFERENCES {
            return self.own(&object) as f64 / f64::from(object.references);
        }
        if !self.seen.insert(object.address) {
            return 0.0;
        }
        let mut bytes = self.own(&object) as f64;
        if object.of.kind.is_plain_data() || depth == DEEPEST || self.visits_left == 0 {
            return bytes;
        }
        self.visits_left -= 1;
        if let Some(length) = containers::length(self.objects, &object) {
            // The few entries of a record differ too much to be sampled.
            let most = if length <= 4 * INNER_SAMPLES { 8 * INNER_SAMPLES } else { INNER_SAMPLES };
            let items = containers::items(self.objects, &object, most).into_iter();
            let sizes =
                items.map(|(key, value)| self.deep(key, depth + 1) + self.deep(value, depth + 1));
            bytes += scale(&Vec::from_iter(sizes), length);
        }
        let fields = fields(self.objects, &object).into_iter();
        bytes + fields.map(|(_, target)| self.deep(target, depth + 1)).sum::<f64>()
    }

    /// The object's block, its buffers and its `__dict__`.
    fn own(&self, object: &Object) -> u64 {
        let attributes = match attributes(self.objects, object) {
            Some(Attributes::Dict(dict)) => self.block(&dict) + self.buffer(&dict).unwrap_or(0),
            Some(Attributes::Values { keys, .. }) => self.values(keys).unwrap_or(0),
            None => 0,
        };
        let native = self.native.bytes_owned_by(object.address).min(1 << 48);
        self.block(object) + self.buffer(object).unwrap_or(0).max(native) + attributes
    }

    fn block(&self, object: &Object) -> u64 {
        let (of, version) = (&object.of, &self.objects.version);
        let size = self.objects.memory.u64(object.address + SIZE).unwrap_or(0);
        let (fixed, items, item_size) = match of.kind {
            Kind::Str => {
                let state = self.objects.memory.u32(object.address + 32).unwrap_or(0);
                let (start, width) =
                    version.offsets.characters(state.into()).unwrap_or((of.basic_size, 1));
                (start, size.saturating_add(1), width)
            }
            // From 3.12 its sign is in the low bits.
            Kind::Int if version.minor >= 12 => (of.basic_size, size >> 3, of.item_size),
            Kind::Int => (of.basic_size, (size as i64).unsigned_abs(), of.item_size),
            Kind::Bytes | Kind::Tuple => (of.basic_size, size, of.item_size),
            _ => (of.basic_size, 0, 0),
        };
        (of.header + fixed + items.min(1 << 36) * item_size).next_multiple_of(16)
    }

    fn buffer(&self, object: &Object) -> Option<u64> {
        let memory = &self.objects.memory;
        let count = |offset: u64| memory.u64(object.address + offset).filter(|&it| it < 1 << 40);
        match object.of.kind {
            Kind::List => Some(count(LIST_CAPACITY)? * 8),
            Kind::ByteArray => count(BYTEARRAY_CAPACITY),
            Kind::Deque => Some(count(SIZE)? * 8),
            Kind::Set => count(SET_MASK).filter(|&mask| mask > 7).map(|mask| (mask + 1) * 16),
            Kind::Dict => {
                let keys = memory.pointer(object.address + DICT_KEYS)?;
                match memory.pointer(object.address + DICT_VALUES) {
                    Some(_) => self.values(keys),
                    None => Some(
                        DictTable::read(&self.objects.memory, self.objects.version.minor, keys)?
                            .bytes,
                    ),
                }
            }
            _ => None,
        }
    }

    /// The array of an instance's attributes: one for each key, a spare one, and their order.
    fn values(&self, keys: u64) -> Option<u64> {
        Some(
            (DictTable::read(&self.objects.memory, self.objects.version.minor, keys)?.used * 8
                + 16)
                .next_multiple_of(16),
        )
    }
}
