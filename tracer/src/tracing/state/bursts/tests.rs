use super::*;
use crate::tracing::stack::Location;

const SECOND: u64 = 1_000_000_000;
const SITE: Source = (Owner::ALLOCATOR, 1);

fn sample() -> Sample {
    Sample {
        source: SITE,
        size: 24,
        copies: 1.0,
        weight: 50.0,
        born: 0,
        span: SECOND,
        burst: 2,
        region: Owner::ALLOCATOR,
        state: Reading::default(),
    }
}

fn add(samples: &mut Samples, address: u64, words: &[u64]) {
    samples.add(address, sample());
    samples.on_read(contents(address, words), 0, Some(2));
}

fn contents(block: u64, words: &[u64]) -> Vec<BlockContents> {
    vec![BlockContents { block, born: 0, words: Some(words.into()) }]
}

/// Whether the second of two blocks counts as alive once it reads as `later`.
fn lives_with(later: &[u64], frees_blocks: bool) -> bool {
    let mut samples = Samples::new(true);
    add(&mut samples, 0x1000, &[0x21, 7, 100, 0]);
    add(&mut samples, 0x2000, &[0x21, 7, 200, 0]);
    assert_eq!(samples.alive().count(), 0, "none has been found again yet");
    samples.site(SITE).frees_blocks = frees_blocks;
    samples.on_read(contents(0x2000, later), SECOND, None);
    samples.alive().count() == 1
}

#[test]
fn a_block_lives_while_it_reads_the_same_but_for_the_flags_of_its_header() {
    assert!(lives_with(&[0x20, 7, 200, 0], true));
    assert!(!lives_with(&[0x21, 7, 300, 0], false), "only what all its like have is left");
    assert!(!lives_with(&[0x41, 7, 200, 0], false), "it has been merged with a neighbour");
}

#[test]
fn a_block_that_is_written_to_lives_only_if_its_site_was_never_seen_to_free() {
    assert!(lives_with(&[0x21, 7, 200, 5], false));
    assert!(!lives_with(&[0x21, 7, 200, 5], true));
}

#[test]
fn a_block_that_was_not_read_during_its_burst_is_dropped() {
    let mut samples = Samples::new(false);
    samples.add(0x2000, sample());
    samples.on_read(contents(0x2000, &[1]), SECOND, None);
    assert_eq!(samples.site_numbers().count(), 0);
}

#[test]
fn a_block_whose_mapping_has_gone_is_not_read() {
    let mut samples = Samples::new(false);
    add(&mut samples, 0x1000, &[1]);
    assert!(samples.due(SECOND, &Regions::default()).is_empty());
    assert_eq!(samples.site_numbers().count(), 0);
}

#[test]
fn a_size_class_that_frees_as_many_as_it_keeps_has_gained_none() {
    let mut sizes = SizeClasses::new(true);
    (0..100).for_each(|block| sizes.on_older_freed(block * 320, 0x141));
    sizes.end_round((0..200).zip([300, 64].into_iter().cycle()));
    assert_eq!(sizes.excess(sizes.class_of(300), 100.0), 100.0);
    assert_eq!(sizes.excess(sizes.class_of(64), 100.0), 0.0);
}

#[test]
fn the_work_in_hand_hides_no_slow_cache_of_its_size_and_casts_no_doubt_on_a_leak() {
    for (replaces, excess) in [(true, 10.0), (false, 0.0)] {
        let mut sizes = SizeClasses::new(true);
        let work =
            |sizes: &mut SizeClasses, calls| (0..calls).for_each(|_| sizes.on_allocated(0, 8));
        for burst in 0..200 {
            let keeps_one = burst % 20 == 0;
            work(&mut sizes, 10);
            (0..burst % 4).for_each(|block| sizes.on_older_freed(block, 0x111));
            work(&mut sizes, 400);
            if keeps_one && replaces {
                sizes.on_older_freed(0x1000, 0x141);
            }
            work(&mut sizes, 400);
            let in_hand = (0..burst % 3).map(|block| (block, 256));
            sizes.end_round(in_hand.clone().chain(keeps_one.then_some((0x1000, 300))));
            in_hand.for_each(|(block, _)| sizes.on_older_freed(block, 0x111));
            work(&mut sizes, 100);
            sizes.end_burst();
        }
        assert_eq!(sizes.class_of(256), sizes.class_of(300));
        assert_eq!(sizes.excess(sizes.class_of(300), 10.0), excess);
    }
}

#[test]
fn a_site_that_keeps_few_of_its_blocks_is_believed_only_as_the_main_cause_of_growth() {
    let is_believed = |other_bytes: f64, heap_grows| {
        let held = |died, bytes| {
            let mut held = held::Held::default();
            (held.bytes, held.estimate.samples) = (bytes, 60);
            (held.estimate.survivors.by_third, held.estimate.survivors.died) = ([20; 3], died);
            held
        };
        let other = (Owner::ALLOCATOR, 2);
        let mut all = HashMap::from([(SITE, held(3000, 2e6)), (other, held(0, other_bytes))]);
        held::mark_remnants(&mut all, heap_grows);
        assert!(all[&other].estimate.keeps_blocks());
        all[&SITE].estimate.keeps_blocks()
    };
    assert!(is_believed(1e5, true));
    assert!(!is_believed(30e6, true) && !is_believed(1e5, false));
}

const GROWTH: f64 = 4096e3;

/// Whether the one site that wrote to all new pages is named, beside one that the bursts saw.
/// That one has these return addresses, has allocated so many bytes, and holds blocks of a size.
fn names_first_writer(frames: &[u64], allocated: f64, (size, bytes): (f64, f64)) -> bool {
    let other = (Owner::ALLOCATOR, 2);
    let stack = |frames: &[u64]| {
        Arc::new(Stack::new(true, frames.iter().copied().map(Location::Generated).collect()))
    };
    let mut samples = Samples::new(false);
    samples.site(other).allocated.0 = allocated;
    let mut coverage = Coverage::default();
    coverage.add(Round { nanos: SECOND, gap: 3 * SECOND, cost: SECOND / 4 }, 1, 10_000, 1);
    let mut faults = Faults::default();
    for page in 0..100 {
        let (size, copies, weight, state) = (4096, 10.0, 1.0, Reading::confirmed());
        faults.pages.add(page * size, Sample { size, copies, weight, state, ..sample() });
    }
    let evidence = Evidence {
        samples: &samples,
        stacks: &HashMap::from([(SITE.1, stack(&[1, 2, 3, 4])), (other.1, stack(frames))]),
        sizes: &SizeClasses::new(false),
        coverage: &coverage,
        faults: Some(&faults),
        during: 0..4 * SECOND,
        now: 4 * SECOND,
        growth: GROWTH,
        measured_share: 1.0,
        heap_bytes: u64::MAX,
    };
    let mut held = held::Held::default();
    (held.bytes, held.footprint, held.blocks) = (bytes, bytes, bytes / size);
    evidence.first_to_write(&faults, GROWTH, &HashMap::from([(other, held)])).is_some()
}

#[test]
fn the_first_writer_of_new_pages_is_not_named_if_small_blocks_could_fill_them() {
    let is_named = |size, bytes| names_first_writer(&[9, 8, 4], bytes, (size, bytes));
    assert!(!is_named(64.0, GROWTH / 3.0));
    assert!(is_named(64.0, GROWTH / 100.0) && is_named(3000.0, GROWTH / 3.0));
}

#[test]
fn the_first_writer_of_new_pages_is_not_named_if_it_churns() {
    let is_named = |frames, allocated| names_first_writer(frames, allocated, (3000.0, 0.0));
    assert!(!is_named(&[2, 3, 4], 100.0 * GROWTH), "the allocator writes for it");
    assert!(!is_named(&[9, 3, 4], 100.0 * GROWTH), "it writes after the call");
    assert!(is_named(&[9, 3, 4], GROWTH), "it keeps all that it allocates");
    assert!(is_named(&[9, 8, 4], 100.0 * GROWTH), "other code churns");
}

#[test]
fn time_gives_a_range_for_the_scale_and_an_unbroken_trace_needs_none() {
    let scale = |gap, cost| {
        let mut coverage = Coverage::default();
        coverage.add(Round { nanos: SECOND / 50, gap, cost }, 1, 10_000, 1);
        let scale::Scale(least, likely, most) = coverage.scale_by_time();
        [least, likely, most].map(f64::round)
    };
    assert_eq!(scale(SECOND, SECOND / 100), [1.0, 2.0, 98.0]);
    assert_eq!(scale(0, SECOND / 100), [1.0; 3]);
}
