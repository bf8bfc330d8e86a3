//! `--sample-bytes`. Every tolerance comes from the number of samples, so a right sampler fails
//! these tests less than once in 100,000 runs.

use nmt_trace_tests::{Books, KIB, Program, Subject, Trace, assert_near};

const SAMPLES: f64 = 4000.0;

/// The chance that exponential gaps end inside a block.
fn chance(size: u64, interval: u64) -> f64 {
    -(-(size as f64) / interval as f64).exp_m1()
}

fn blocks_for(samples: f64, size: u64, interval: u64) -> u64 {
    (samples / chance(size, interval)) as u64
}

/// Five standard deviations of a count of samples, as a share of it.
fn tolerance(samples: f64) -> f64 {
    5.0 / samples.sqrt()
}

fn subject(arguments: &[u64]) -> Subject {
    Subject::start(Program::new("sampled.c").command().args(arguments.iter().map(u64::to_string)))
}

fn after_step(arguments: &[u64], options: &[&str]) -> Books {
    let mut subject = subject(arguments);
    let trace = Trace::attach(subject.pid(), options);
    subject.step();
    trace.stop().books()
}

#[test]
fn blocks_far_below_the_interval_are_estimated_within_five_percent() {
    const ROUNDS: u64 = 5;
    let (size, blocks) = (32, blocks_for(SAMPLES, 32, KIB));
    let mut subject = subject(&[blocks, size]);
    let mut trace = Trace::watch(subject.pid(), &["--sample-bytes", "1K"]);
    let mut estimated = 0;
    let mut round = |_| {
        subject.step();
        let before = std::mem::replace(&mut estimated, trace.now().books().total("malloc.bytes"));
        (estimated - before) as f64 / (blocks * size) as f64 - 1.0
    };
    let errors: Vec<f64> = (0..ROUNDS).map(&mut round).collect();
    println!("errors at {SAMPLES} samples: {errors:.4?}");
    // 5% is 3.2 deviations, which one round in 600 exceeds.
    assert!(errors.iter().filter(|it| it.abs() > 0.05).count() < 3, "{errors:?}");

    let report = trace.stop();
    let (books, tolerance) = (report.books(), tolerance(ROUNDS as f64 * SAMPLES));
    assert_near("bytes", books.of("sampled", "malloc.bytes"), ROUNDS * blocks * size, tolerance);
    assert_near("blocks", books.of("sampled", "malloc.count"), ROUNDS * blocks, tolerance);
    assert_eq!(
        (&books["malloc_state"], &books["sample_bytes"]),
        (&"estimated".into(), &KIB.into())
    );
    assert!(report.text(&[]).contains("estimate"));
}

#[test]
fn blocks_far_above_the_interval_are_all_seen() {
    let books = after_step(&[SAMPLES as u64, 64 * KIB], &["--sample-bytes", "1K"]);
    assert_eq!(books.total("malloc.bytes"), SAMPLES as u64 * 64 * KIB);
}

#[test]
fn a_mix_whose_period_is_the_interval_is_not_biased() {
    let sizes = [("first", 124), ("second", 900)];
    let blocks = blocks_for(3.0 * SAMPLES, 124, KIB);
    let books = after_step(&[blocks, 124, 900], &["--sample-bytes", "1K", "--level", "detail"]);
    for (function, size) in sizes {
        let calls = |site: &&serde_json::Value| {
            site["kind"] == "malloc"
                && site["stack"].as_array().unwrap().iter().any(|it| it["function"] == function)
        };
        let site = books["sites"].as_array().unwrap().iter().find(calls).unwrap();
        assert_near(
            function,
            site["malloc"]["bytes"].as_u64().unwrap(),
            blocks * size,
            tolerance(3.0 * SAMPLES),
        );
    }
}

#[test]
fn the_mean_gap_between_samples_is_the_one_asked_for() {
    const CAPACITY: u64 = 16;
    for interval in [KIB, 8 * KIB] {
        let (samples, size) = (4.0 * SAMPLES, interval / 8);
        let blocks = blocks_for(samples, size, interval);
        // A table that is full at once counts the samples, as losses.
        let options =
            ["--sample-bytes", &interval.to_string(), "--max-blocks", &CAPACITY.to_string()];
        let taken = after_step(&[blocks, size], &options).lost() + CAPACITY;
        let gap = -(size as f64) / (-(taken as f64) / blocks as f64).ln_1p();
        println!("asked for {interval}, measured {gap:.0} from {taken} samples");
        assert_near("the mean gap", gap as u64, interval, 1.1 * tolerance(samples));
    }
}

#[test]
fn in_a_uprobe_session_a_malloc_that_is_not_sampled_takes_one_trap() {
    const BLOCKS: u64 = 20_000;
    let books = after_step(&[BLOCKS, 8], &["--sample-bytes", "512K"]);
    assert_near("probe hits", books["cost"]["probe_hits"].as_u64().unwrap(), BLOCKS, 0.01);
}

#[test]
fn a_call_that_malloc_makes_gets_no_chance_of_its_own() {
    let (size, blocks) = (128, blocks_for(SAMPLES, 128, KIB));
    let mut command = Program::new("sampled.c").command();
    command.env("LD_PRELOAD", Program::new("malloc_shim.c").library("libshim.so").build());
    let mut subject = Subject::start(command.args([blocks, size].map(|it| it.to_string())));
    let trace = Trace::attach(subject.pid(), &["--sample-bytes", "1K"]);
    subject.step();
    let books = trace.stop().books();
    assert_near("bytes", books.total("malloc.bytes"), blocks * size, tolerance(SAMPLES));
}
