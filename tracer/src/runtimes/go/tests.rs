//! Go's spans and profile buckets, built by hand. The system suite has the real ones.

use std::collections::{BTreeMap, HashMap};

use proptest::prelude::*;

use super::{profile, spans};
use crate::process::memory::{Budget, FakeMemory};

const VARIABLES: u64 = 0x10_0000;
const LIST: u64 = 0x20_0000;
const SPANS: u64 = 0x30_0000;
const BUCKETS: u64 = 0x40_0000;
const HEAP: u64 = 0xc0_0000_0000;
const GO_PAGE: u64 = 8192;
/// The room that each span's record and each bucket is given.
const RECORD: u64 = 256;

/// Spans of two pages: of small objects, of one large one, of stacks, and a free one.
fn with_spans(count_word: u64) -> FakeMemory {
    let mut memory = FakeMemory::default();
    let spans = [(1, 100, 48), (1, 20, 48), (1, 1, 2 * GO_PAGE), (2, 0, 0), (0, 9, 64)];
    memory.write_words(VARIABLES + 40, &[LIST, spans.len() as u64, 8192]);
    for (index, (state, count, size)) in (0..).zip(spans) {
        let (record, start) = (SPANS + index * RECORD, HEAP + index * 2 * GO_PAGE);
        memory.write_words(LIST + 8 * index, &[record]);
        memory.write_words(record + 24, &[start, 2]);
        let fields = [state << 24 | count, size, start + 2 * GO_PAGE];
        memory.write_words(record + 8 * count_word, &fields);
    }
    memory
}

fn sum(memory: &FakeMemory) -> Option<spans::Totals> {
    let budget = &Budget::ample();
    Some(spans::sum(memory, spans::find(memory, VARIABLES..VARIABLES + 4096, budget)?, budget))
}

/// Each bucket has 1,000-byte objects of one caller: as of the last collection, and since.
fn with_buckets(buckets: &[([u64; 2], u64)]) -> FakeMemory {
    let mut memory = FakeMemory::default();
    for (index, &([made, freed], since)) in (0..).zip(buckets) {
        let at = BUCKETS + index * RECORD;
        let next = if index + 1 < buckets.len() as u64 { at + RECORD } else { 0 };
        memory.write_words(at, &[0, next, 1, 0, 1000, 1, 0x40_1000 + index]);
        memory.write_words(at + 56, &[made, freed, made * 1000, freed * 1000, since]);
    }
    memory
}

#[test]
fn spans_are_found_and_summed_in_either_layout() {
    for count_word in [12, 13] {
        let totals = sum(&with_spans(count_word)).unwrap();
        assert_eq!((totals.used, totals.blocks), (120 * 48 + 2 * GO_PAGE, 121));
        assert_eq!((totals.stacks, totals.free_slots), (2 * GO_PAGE, 4 * GO_PAGE - 120 * 48));
        assert_eq!(totals.sizes, BTreeMap::from([(48, 120), (2 * GO_PAGE, 1)]));
        assert_eq!(totals.missed, 0);
    }
    assert_eq!(sum(&with_spans(15)), None);
}

#[test]
fn a_blank_record_is_not_missed() {
    let mut memory = with_spans(12);
    memory.write_words(SPANS, &[0; 16]);
    let totals = sum(&memory).unwrap();
    assert_eq!((totals.missed, totals.blocks, totals.ranges().len()), (0, 21, 1));
}

#[test]
fn a_span_that_makes_no_sense_is_counted_as_missed() {
    let mut memory = with_spans(12);
    memory.write_words(SPANS + 8 * 12, &[1 << 24 | 5000]);
    let totals = sum(&memory).unwrap();
    assert_eq!((totals.missed, totals.blocks), (1, 21));
}

#[test]
fn the_profile_is_that_of_the_last_collection_or_else_of_all_samples() {
    let read = |buckets: &[_], rate| {
        profile::read(&with_buckets(buckets), BUCKETS, rate, &Budget::ample()).stacks
    };
    let only = |figures| HashMap::from([(vec![0x40_1000], figures)]);
    assert_eq!(read(&[([5, 2], 9), ([0, 0], 4)], 1), only((3000, 3)));
    assert_eq!(read(&[([0, 0], 4)], 1), only((4000, 4)));
    // An object as large as the rate is sampled with a chance of 1 - 1/e.
    assert_eq!(read(&[([1000, 0], 0)], 1000), only((1_581_976, 1581)));
}

#[test]
fn a_circle_of_buckets_is_read_once_and_is_not_whole() {
    let mut memory = with_buckets(&[([1, 0], 0), ([2, 0], 0)]);
    memory.write_words(BUCKETS + RECORD + 8, &[BUCKETS]);
    let profile = profile::read(&memory, BUCKETS, 1, &Budget::ample());
    assert_eq!((profile.is_whole, profile.stacks.len()), (false, 2));
}

fn word() -> impl Strategy<Value = u64> {
    let edges = vec![0, 1, 2, 1 << 24, 1 << 25, 1 << 47, 1 << 63, u64::MAX, BUCKETS, SPANS, HEAP];
    prop_oneof![prop::sample::select(edges), 0..0x4000u64, any::<u64>()]
}

proptest! {
    #![proptest_config(crate::model::seeded(300))]

    #[test]
    fn damaged_spans_and_buckets_give_bounded_figures(
        edits in prop::collection::vec((0..4u64, 0..16u64, word()), 1..12),
        rate in word(),
    ) {
        let (mut heap, mut buckets) = (with_spans(12), with_buckets(&[([3, 1], 1); 4]));
        for (record, field, value) in edits {
            heap.write_words(SPANS + record * RECORD + 8 * field, &[value]);
            buckets.write_words(BUCKETS + record * RECORD + 8 * field, &[value]);
        }
        if let Some(totals) = sum(&heap) {
            prop_assert!(totals.missed <= 5 && totals.ranges().is_sorted_by(|a, b| a.end < b.start));
        }
        let profile = profile::read(&buckets, BUCKETS, rate, &Budget::ample());
        prop_assert!(profile.stacks.values().all(|&(bytes, count)| bytes >= count));
    }
}
