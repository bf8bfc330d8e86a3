//! Joins the parts of a census into its saved form.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use jiff::Timestamp;

use super::window::subtract;
use crate::model::census::{Census, Class, kind};
use crate::process::Mapping;
use crate::process::memory::{Inspection, Part, resident};

/// The lists of a saved census. The remaining classes are summed.
const MOST_CLASSES: usize = 2000;
const MOST_HOLDERS: usize = 100;
const MOST_SITES: usize = 500;

/// `unnamed_in_malloc` is the resident size of glibc's blocks that have only a size.
pub fn census(
    process: Inspection,
    taken_at: Timestamp,
    mut parts: Vec<Part>,
    unnamed_in_malloc: u64,
) -> Census {
    let mut census = Census { taken_at, complete: true, ..Census::default() };
    let mut heap_ranges = Vec::new();
    // The notes that say what is missing come first.
    parts.sort_by_key(|part| !part.is_partial);
    for part in parts {
        census.complete &= !part.is_partial;
        census.heaps.extend(part.heaps);
        census.classes.extend(part.classes);
        census.holders.extend(part.holders);
        census.sites.extend(part.sites);
        census.notes.extend(part.notes);
        heap_ranges.extend(part.ranges);
    }
    census.heaps.sort_by_key(|heap| Reverse(heap.resident.or(heap.used)));
    // A container that is larger than all the heaps was misread.
    let in_heaps = census.heaps.iter().filter_map(|it| it.used).fold(0, u64::saturating_add);
    census.holders.retain(|holder| holder.bytes / 2 <= in_heaps);
    census.holders.sort_by_key(|holder| Reverse(holder.bytes));
    census.holders.truncate(MOST_HOLDERS);
    census.sites.sort_by_key(|site| Reverse(site.bytes));
    census.sites.truncate(MOST_SITES);

    let total = process.mappings.iter().map(|mapping| mapping.resident).sum();
    let unnamed =
        unnamed_in_heaps(&census, unnamed_in_malloc) + unnamed_mappings(process, heap_ranges);
    census.resident = Some(total);
    census.unnamed = (!process.budget.is_spent()).then_some(unnamed.min(total));
    census.classes = shortened(census.classes);
    census
}

fn unnamed_in_heaps(census: &Census, in_malloc: u64) -> u64 {
    // Such blocks have a name as a whole, though it is not known which they are.
    let carved = census.heaps.iter().filter(|heap| heap.within.as_deref() == Some(kind::GLIBC));
    let elsewhere = census.classes.iter().filter(|it| it.heap != kind::GLIBC && !it.is_named());
    let in_malloc = in_malloc.saturating_sub(carved.filter_map(|heap| heap.used).sum());
    let elsewhere = elsewhere.fold(0, |sum: u64, class| sum.saturating_add(class.bytes));
    // A runtime's own profile names its blocks by the code that allocated them.
    let profiled = census.sites.iter().fold(0, |sum: u64, site| sum.saturating_add(site.bytes));
    in_malloc.saturating_add(elsewhere.saturating_sub(profiled))
}

/// The resident bytes of anonymous memory that is no heap, no stack and no file's variables.
fn unnamed_mappings(process: Inspection, heaps: Vec<Range<u64>>) -> u64 {
    let is_unnamed = |[below, mapping]: &&[Mapping; 2]| {
        let is_anonymous = mapping.name.is_empty() || *mapping.name == *b"[heap]";
        let is_guard = !below.accessible && below.range.end - below.range.start <= 64 << 10;
        let follows = below.range.end == mapping.range.start && (is_guard || below.is_file());
        // A neighbour that the kernel has merged with a stack or with variables is not them.
        let is_small = mapping.resident <= 8 << 20;
        is_anonymous && mapping.resident > 0 && !(follows && is_small)
    };
    let anonymous =
        process.mappings.array_windows().filter(is_unnamed).map(|[_, it]| it.range.clone());
    let ranges = subtract(anonymous, heaps).into_iter();
    ranges.map(|range| resident(process.memory, range, process.budget)).sum()
}

/// Largest first, with the smallest summed by heap.
fn shortened(mut classes: Vec<Class>) -> Vec<Class> {
    classes.sort_by(|a, b| b.bytes.cmp(&a.bytes).then_with(|| a.name.cmp(&b.name)));
    let is_sum = |class: &Class| [Class::OTHER_TYPES, Class::OTHER_SIZES].contains(&&*class.name);
    let mut small = classes.split_off(classes.len().min(MOST_CLASSES));
    small.extend(classes.extract_if(.., |class| is_sum(class)));
    let mut sums: BTreeMap<(String, bool), Class> = BTreeMap::new();
    for class in small {
        let name = if class.is_named() { Class::OTHER_TYPES } else { Class::OTHER_SIZES };
        let empty = || Class { heap: class.heap.clone(), name: name.into(), ..Class::default() };
        sums.entry((class.heap.clone(), class.is_named())).or_insert_with(empty).absorb(&class);
    }
    classes.extend(sums.into_values());
    classes.sort_by_key(|class| Reverse(class.bytes));
    classes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortened_list_keeps_every_byte() {
        let class = |size: u64| Class {
            name: if size.is_multiple_of(2) {
                Class::name_of_size(size)
            } else {
                format!("T{size}")
            },
            count: 1,
            bytes: size,
            unreachable_bytes: Some(1),
            ..Class::default()
        };
        let classes = shortened((1..=3000).map(class).collect());
        assert_eq!(classes.len(), MOST_CLASSES + 2);
        assert_eq!(classes.iter().map(|it| it.bytes).sum::<u64>(), 3000 * 3001 / 2);
        assert_eq!(classes.iter().flat_map(|it| it.unreachable_bytes).sum::<u64>(), 3000);
    }
}
