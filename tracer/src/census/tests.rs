//! The census of glibc's heap, on byte arrays.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::Duration;

use proptest::prelude::*;

use super::classes::{Classes, Vtables};
use super::glibc::fixture::{ARENA, DATA, Fixture, GLOBALS, HEAP};
use super::glibc::{self, Layout};
use super::malloc;
use super::reach::{Holdings, NoVerdict, Observer};
use crate::process::Mapping;
use crate::process::memory::{Budget, FakeMemory, Memory, PAGE, Part};

#[derive(Default)]
struct Threads {
    holdings: Holdings,
    are_running: bool,
}

impl Observer for Threads {
    fn holdings(&self) -> Result<Holdings, NoVerdict> {
        Ok(self.holdings.clone())
    }

    fn cpu_time(&self) -> Option<Duration> {
        (!self.are_running).then_some(Duration::ZERO)
    }
}

fn idle(mappings: Vec<Mapping>) -> Threads {
    Threads { holdings: Holdings { mappings, ..Holdings::default() }, are_running: false }
}

fn layout(memory: &dyn Memory, mappings: &[Mapping]) -> Option<Layout> {
    let data = DATA..DATA + PAGE;
    Layout::find(memory, mappings, &[data], &[], &Budget::ample())
}

fn census_within(memory: &dyn Memory, threads: &Threads, budget: &Budget) -> Option<Part<'static>> {
    let mappings = &threads.holdings.mappings;
    let classes = Classes::new(Vtables::new(memory, mappings, Box::new(|_, _| None)), Vec::new());
    Some(malloc::take(memory, &layout(memory, mappings)?, classes, Ok(threads), budget).0)
}

fn census(memory: &dyn Memory, threads: &Threads) -> Part<'static> {
    census_within(memory, threads, &Budget::ample()).expect("an arena")
}

/// The count and the unreachable count of the blocks in chunks of this size.
fn counts(part: &Part, chunk_size: u64) -> (u64, u64) {
    let class = part.classes.iter().find(|it| it.size == Some(chunk_size - 8) && !it.is_named());
    class.map_or((0, 0), |it| (it.count, it.unreachable_bytes.unwrap() / (chunk_size - 8)))
}

#[test]
fn chunks_in_bins_and_caches_are_in_no_class_of_the_programs() {
    for is_mixed in [false, true] {
        let mut heap = Fixture::new();
        let (cache, cached) = (heap.used(0x290), heap.used(48));
        heap.memory.write(cache + 2, &[1]);
        heap.memory.write_words(cache + 128 + 8, &[cached]);
        for _ in 0..3 {
            heap.used(48);
            heap.fast(48, is_mixed);
            heap.free(1024);
        }
        heap.used(64);
        let threads = idle(heap.finish());
        let part = census(&heap.memory, &threads);
        assert_eq!((counts(&part, 48).0, counts(&part, 1024).0), (3, 0));
        assert!(part.classes.iter().any(|it| it.name.ends_with("thread caches") && it.count == 1));
        let used = 0x290 + 4 * 48 + 64;
        assert_eq!((part.heaps[0].used, part.heaps[0].free), (Some(used), Some(2 * PAGE - used)));
        assert!(!part.is_partial, "{:?}", part.notes);
    }
}

#[test]
fn only_what_no_root_leads_to_is_unreachable() {
    let mut heap = Fixture::new();
    let [first, second, in_register, in_epoll] = [(); 4].map(|()| heap.used(32));
    let [one, other, behind_freed, before_top] = [(); 4].map(|()| heap.used(48));
    let (array, freed) = (heap.used(3 * PAGE), heap.fast(64, true));
    let items: Vec<u64> = (0..100).map(|_| heap.used(80)).collect();
    heap.memory.write_words(GLOBALS, &[(first + 9) | 0xabcd << 48]);
    heap.memory.write_words(first, &[second, array]);
    heap.memory.write_words(array + 2 * PAGE, &items[..90]);
    heap.memory.write_words(one, &[other]);
    heap.memory.write_words(other, &[one, before_top]);
    heap.memory.write_words(freed + 16, &[behind_freed]);
    let mut threads = idle(heap.finish());
    (threads.holdings.registers, threads.holdings.epoll_data) = (vec![in_register], vec![in_epoll]);
    let part = census(&heap.memory, &threads);
    assert_eq!([32, 48, 80].map(|size| counts(&part, size)), [(4, 0), (4, 4), (100, 10)]);
}

/// Memory that changes before each read of the program's variables.
struct Changing<F> {
    memory: RefCell<FakeMemory>,
    reads: Cell<u32>,
    change: F,
}

impl<F: Fn(&mut FakeMemory, u32)> Memory for Changing<F> {
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        if address == GLOBALS {
            (self.change)(&mut self.memory.borrow_mut(), self.reads.replace(self.reads.get() + 1));
        }
        self.memory.borrow().read(address, bytes)
    }

    fn resident_runs(&self, range: Range<u64>) -> Vec<Range<u64>> {
        self.memory.borrow().resident_runs(range)
    }
}

#[test]
fn a_block_that_is_written_to_or_pointed_to_in_a_later_pass_is_not_lost() {
    let mut heap = Fixture::new();
    let [hidden, its_child, written, _lost] = [32, 48, 64, 80].map(|size| heap.used(size));
    heap.memory.write_words(hidden, &[its_child]);
    let threads = Threads { are_running: true, ..idle(heap.finish()) };
    let change = |memory: &mut FakeMemory, reads: u32| {
        memory.write_words(GLOBALS, &[if reads == 6 { hidden } else { 0 }]);
        memory.write_words(written, &[u64::from(reads / 3)]);
    };
    let part =
        census(&Changing { memory: heap.memory.into(), reads: Cell::new(0), change }, &threads);
    assert_eq!([32, 48, 64, 80].map(|size| counts(&part, size).1), [0, 0, 0, 1]);
}

#[test]
fn the_walk_finds_its_way_again_after_damage_or_swapped_pages() {
    let mut heap = Fixture::new();
    let blocks: Vec<u64> = (0..1000).map(|_| heap.used(64)).collect();
    let threads = idle(heap.finish());
    heap.memory.write_words(blocks[100] - 8, &[u64::MAX]);
    heap.memory.swap_out(HEAP + 5 * PAGE);
    let part = census(&heap.memory, &threads);
    // Each time, the chunk before goes too, since nothing says whether it is in use.
    assert_eq!(counts(&part, 64).0, 1000 - 2 - 65);
    assert!(part.is_partial && part.notes[0].starts_with("4.2KB of"), "{:?}", part.notes);
}

#[test]
fn a_number_or_a_pointer_in_a_block_is_not_taken_for_a_header() {
    for false_size in [(500 * 64 - 32) | 1, 500 * 64 - 32, 20 * 64 - 32] {
        let mut heap = Fixture::new();
        let blocks: Vec<u64> = (0..1000).map(|_| heap.used(64)).collect();
        let threads = idle(heap.finish());
        heap.memory.write_words(blocks[100] - 8, &[u64::MAX, 0, 0, 0, false_size]);
        assert_eq!(counts(&census(&heap.memory, &threads), 64).0, 998, "{false_size:#x}");
    }
}

#[test]
fn a_fast_bin_that_runs_in_a_circle_ends() {
    let mut heap = Fixture::new();
    let blocks: Vec<u64> = (0..5).map(|_| heap.fast(32, false)).collect();
    heap.memory.write_words(blocks[0], &[blocks[3] - 16]);
    heap.used(32);
    let threads = idle(heap.finish());
    assert_eq!(counts(&census(&heap.memory, &threads), 32).0, 1);
}

#[test]
fn without_memory_for_the_search_classes_are_still_counted() {
    let mut heap = Fixture::new();
    heap.used(32);
    let threads = idle(heap.finish());
    let budget = Budget::new(Duration::from_secs(3600), 100_000, |_| true);
    let part = census_within(&heap.memory, &threads, &budget).unwrap();
    assert_eq!((part.classes[0].count, part.classes[0].unreachable_bytes), (1, None));
    assert!(part.notes[0].contains("more memory"), "{:?}", part.notes);
}

#[test]
fn a_search_that_is_cancelled_stops_at_once_and_claims_nothing() {
    let mut heap = Fixture::new();
    let blocks: Vec<u64> = (0..20_000).map(|_| heap.used(32)).collect();
    blocks.windows(2).for_each(|pair| heap.memory.write_words(pair[0], &[pair[1]]));
    heap.memory.write_words(GLOBALS, &[blocks[0]]);
    let threads = idle(heap.finish());
    for step in ["reading pointers", "following pointers"] {
        let furthest = std::rc::Rc::new(Cell::new(0));
        let seen = furthest.clone();
        let budget = Budget::new(Duration::from_secs(3600), 1 << 30, move |progress| {
            seen.set(if progress.step == step { progress.done } else { seen.get() });
            seen.get() == 0
        });
        let part = census_within(&heap.memory, &threads, &budget).unwrap();
        assert_eq!((part.classes[0].count, part.classes[0].unreachable_bytes), (20_000, None));
        assert_eq!(furthest.get(), 4096, "{step}");
    }
}

#[test]
fn a_heap_too_large_for_the_time_is_sampled() {
    let mut heap = Fixture::new();
    (0..64 * 512).for_each(|index| _ = heap.used(if index % 4 == 0 { 5120 } else { 1024 }));
    let mappings = heap.finish();
    let segments = layout(&heap.memory, &mappings).unwrap().segments;
    // At this pace its 64 stretches would take twice the time there is.
    let slowly = |_| {
        std::thread::sleep(Duration::from_millis(100));
        true
    };
    let (budget, mut small) = (Budget::new(Duration::from_millis(3200), 0, slowly), 0);
    let coverage = glibc::walk(&heap.memory, &segments, &budget, "", &mut |chunk| {
        small += if chunk.size == 1024 { chunk.weight } else { 0 };
    });
    assert!(coverage.is_sampled);
    let counted = (64 << 20) - coverage.missed as i64;
    assert!((small as i64 * 1024).abs_diff(counted * 3 / 8) < 1 << 20, "{small}, {counted}");
}

#[test]
fn a_class_is_named_only_from_the_constants_of_a_file() {
    const FILE: u64 = 0x4000_0000;
    let mut heap = Fixture::new();
    let [real, forged, text] = [(); 3].map(|()| heap.used(48));
    heap.memory.write(FILE, b"N4shop5OrderE\0\0\0N10__cxxabiv117__class_type_infoE\0");
    heap.memory.write(text, b"6Secret\0");
    let (runtime_table, runtime_type) = (FILE + 0x110, FILE + 0x120);
    heap.memory.write_words(FILE + 0x100, &[0, runtime_type, 0, 0, 0, FILE + 16]);
    for (block, table, name) in [(real, FILE + 0x200, FILE), (forged, FILE + 0x300, text)] {
        heap.memory.write_words(table, &[0, table + 32, 0, 0, runtime_table, name]);
        heap.memory.write_words(block, &[table + 16]);
    }
    let mut mappings = heap.finish();
    let name = b"/lib.so"[..].into();
    mappings.insert(
        0,
        Mapping { range: FILE..FILE + PAGE, name, executable: true, ..Mapping::default() },
    );
    let part = census(&heap.memory, &idle(mappings));
    let names: Vec<_> = part.classes.iter().map(|class| (&*class.name, class.count)).collect();
    assert_eq!(names, [("shop::Order", 1), ("40-byte blocks", 2)]);
}

/// Values that a walker might believe.
fn misleading_word() -> impl Strategy<Value = u64> {
    let near = |base: u64| (0..2048u64).prop_map(move |word| base + word * 8);
    prop_oneof![
        any::<u64>(),
        0..0x400u64,
        near(HEAP),
        near(DATA),
        near(u64::MAX - 16383),
        near(1 << 46)
    ]
}

proptest! {
    #![proptest_config(crate::model::seeded(400))]
    #[test]
    fn no_damage_makes_a_walker_panic_hang_or_count_more_than_there_is(
        chunks in prop::collection::vec((0..4u8, 2..9u64), 1..80),
        damage in prop::collection::vec((0..3usize, 0..600u64, misleading_word()), 0..30),
    ) {
        let mut heap = Fixture::new();
        for (state, units) in chunks {
            match state {
                0 => heap.free(units * 16),
                1 => heap.fast(units * 16, true),
                _ => heap.used(units * 16),
            };
        }
        let threads = idle(heap.finish());
        for (place, index, word) in damage {
            let address = [HEAP + index * 8, ARENA + index % 14 * 8, GLOBALS + index % 512 * 8][place];
            heap.memory.write_words(address, &[word]);
        }
        let budget = Budget::new(Duration::from_secs(120), 1 << 30, |_| true);
        let part = census_within(&heap.memory, &threads, &budget).unwrap();
        prop_assert!(!budget.is_spent());
        let in_classes: u64 = part.classes.iter().map(|class| class.bytes).sum();
        prop_assert!(in_classes <= part.heaps[0].used.unwrap());
        prop_assert!(part.heaps[0].used.unwrap() <= 4 * PAGE, "{:?}", part.heaps);
    }
}
