//! Memory over time: verdicts, ages, size classes, the timeline, diffs and the leak gate.

use std::process::Command;

use nmt_trace_tests::{
    Books, MIB, Program, Redis, Report, Subject, Trace, assert_near, nmt_trace, stdout_of,
};
use serde_json::Value;

/// With the number of the subject's steps that were half a second late or more.
fn trace_lifetimes(case: &str, seconds: &str, options: &[&str]) -> (Report, u32) {
    let mut subject = Subject::start(Program::new("lifetimes.c").command().args([case, seconds]));
    let trace = Trace::attach(subject.pid(), options);
    let late_steps = subject.step().parse().unwrap();
    subject.finish();
    (trace.wait(), late_steps)
}

fn sites(books: &Books) -> impl Iterator<Item = &Value> {
    books["sites"].as_array().expect("a list of sites").iter()
}

fn passes_through(site: &Value, function: &str) -> bool {
    site["stack"].as_array().unwrap().iter().any(|frame| frame["function"] == function)
}

#[test]
fn five_leaks_are_told_from_four_larger_sites_that_are_bounded() {
    let (report, _) = trace_lifetimes("mixed", "20", &["--fail-on-leak", "1M"]);
    assert_eq!(report.status.code(), Some(3), "{}", report.stderr);
    let books = report.books();
    for (function, verdict, bytes_per_second) in [
        ("steady_leak", "leak", Some(100_000)),
        ("bursty_leak", "leak", Some(MIB / 4)),
        ("one_in_a_hundred", "leak", Some(6400)),
        ("growing_realloc", "leak", Some(50_000)),
        ("mmap_leak", "leak", Some(655_360)),
        ("bounded_cache", "steady", None),
        ("start_up_table", "steady", None),
        ("sawtooth_batch", "transient", None),
        ("pure_churn", "transient", None),
    ] {
        let (own, allocator): (Vec<_>, Vec<_>) = sites(&books)
            .filter(|site| passes_through(site, function))
            .partition(|site| site["category"] == "lifetimes");
        assert!(allocator.iter().all(|site| site["verdict"] != "leak"), "{function}");
        let site = own.first().expect(function);
        assert_eq!(site["verdict"], verdict, "{function}: {}", site["evidence"]);
        if let Some(rate) = bytes_per_second {
            assert_near(function, site["leak_bytes_per_hour"].as_u64().unwrap(), rate * 3600, 0.25);
        }
    }
    let text = report.text(&[]);
    let opening = text.split("Total:").next().unwrap();
    assert!(opening.contains("Leak suspects: 5") && opening.contains("mmap_leak"), "{opening}");
}

#[test]
fn the_gate_lets_bounded_growth_and_small_leaks_pass() {
    for (case, limit) in [("bounded", "0"), ("aging", "10M")] {
        let (report, _) =
            trace_lifetimes(case, "10", &["--fail-on-leak", limit, "--age-unit", "500ms"]);
        assert!(report.status.success(), "{case}: {}", report.text(&[]));
        assert_eq!(report.books()["level"], "detail");
    }
}

#[test]
fn survival_size_classes_and_the_timeline_match_known_lifetimes() {
    let (report, late_steps) = trace_lifetimes("aging", "13", &[]);
    let books = report.books();
    let category = books.category("lifetimes").unwrap();

    // A life of two and a half ticks ends at age 2 or 3 with equal chance.
    let rows = category["ages"]["rows"].as_array().unwrap();
    for (age, expected) in [0.4, 1.0, 0.625, 0.4, 1.0, 1.0].into_iter().enumerate() {
        let survival = rows[age]["survival"].as_f64().unwrap();
        // Each late step may move a block of 3,000 bytes to another age.
        let moved = f64::from(late_steps) * 3000.0;
        let tolerance = 0.06 + moved / rows[age]["observed_bytes"].as_f64().unwrap();
        assert!((survival - expected).abs() < tolerance, "age {age}: {survival}, not {expected}");
    }
    assert_eq!((&rows[10]["last_age"], &rows[10]["survival"]), (&19.into(), &1.0.into()));
    let growth = category["ages"]["expected_growth_per_hour"].as_u64().unwrap();
    assert_near("expected growth", growth, 100_000 * 3600, 0.3);

    let figures = ["max_size", "count", "bytes", "allocations", "allocated_bytes"];
    let classes = category["size_classes"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(classes.map(|class| figures.map(|name| class[name].as_u64().unwrap()))),
        [
            [1024, 1300, 1_300_000, 1300, 1_300_000],
            [4096, 250, 750_000, 1300, 3_900_000],
            [8192, 0, 0, 1300, 7_800_000]
        ]
    );

    let mut series = books["timeline"]["series"].as_array().unwrap().iter();
    let series = series.find(|series| series["category"] == "lifetimes").unwrap();
    let committed: Vec<u64> = serde_json::from_value(series["committed"].clone()).unwrap();
    assert!(committed.len() >= 10 && committed.is_sorted(), "{committed:?}");
    assert_near("the last point", committed[committed.len() - 1], 2_050_000, 0.1);
}

#[test]
fn python_that_leaks_zlib_streams_is_caught_and_named() {
    let mut python = Command::new("/usr/bin/python3");
    let subject = Subject::start(python.arg(Program::source("zlib_leak.py")));
    let report =
        Trace::attach(subject.pid(), &["--fail-on-leak", "1M", "--duration", "15s"]).wait();
    assert_eq!(report.status.code(), Some(3), "{}", report.stderr);
    let books = report.books();
    let large = sites(&books).filter(|site| site["malloc"]["bytes"].as_u64() > Some(MIB));
    let (streams, cache): (Vec<_>, Vec<_>) =
        large.partition(|site| passes_through(site, "deflateInit2_"));
    assert!(
        !streams.is_empty() && streams.iter().all(|site| site["verdict"] == "leak"),
        "{streams:?}"
    );
    assert!(!cache.is_empty() && cache.iter().all(|site| site["verdict"] == "steady"), "{cache:?}");
}

#[test]
fn redis_under_steady_load_on_a_bounded_key_set_is_not_accused() {
    let redis = Redis::start();
    // On a busy machine the log of slow commands does keep growing.
    stdout_of(redis.client("redis-cli").args(["config", "set", "slowlog-log-slower-than", "-1"]));
    let mut trace = Trace::attach(redis.pid(), &["--fail-on-leak", "0", "--duration", "20s"]);
    while trace.process.status().is_none() {
        let load = "-t set,get -q -c 2 -P 16 -r 2000 -n 10000 -d 1000";
        stdout_of(redis.client("redis-benchmark").args(load.split(' ')));
    }
    let report = trace.wait();
    assert!(report.status.success(), "{}", report.text(&[]));
    let books = report.books();
    let values = sites(&books).find(|site| site["malloc"]["count"].as_u64() > Some(1500));
    assert_eq!(values.expect("the site of the values")["verdict"], "steady");
}

#[test]
fn a_live_diff_counts_from_attach() {
    let mut subject = Subject::start(Program::new("hold.c").command().arg("10240"));
    let text =
        Trace::start(nmt_trace().args(["--diff", "--level", "detail", "--pid", &subject.at]));
    let json = Trace::attach(subject.pid(), &["--diff"]);
    subject.step();
    subject.step();
    let text = text.stop().stdout;
    assert!(text.contains("hold (reserved=20KB +20KB, committed=20KB +20KB)"), "{text}");
    assert!(text.split("Details:").nth(1).unwrap().contains("(malloc=20KB +20KB #2 +2)"), "{text}");
    assert_eq!(json.stop().books().of("hold", "malloc.bytes.delta"), 20480);
}

#[test]
fn sites_match_across_runs_and_builds() {
    let directory = tempfile::tempdir().unwrap();
    let run = |flags: &[&str], size: &str| {
        let mut subject = Subject::start(Program::new("hold.c").flags(flags).command().arg(size));
        let trace = Trace::attach(subject.pid(), &["--level", "detail"]);
        subject.step();
        let path = directory.path().join(size);
        std::fs::write(&path, trace.stop().stdout).unwrap();
        path
    };
    let before = run(&[], "1024");
    for after in [run(&[], "3072"), run(&["-O0"], "03072")] {
        let diff =
            Trace::spawn(nmt_trace().args(["diff", "--format", "json"]).args([&before, &after]));
        let books = diff.wait().books();
        let mallocs = sites(&books).filter(|site| site["kind"] == "malloc");
        assert_eq!(Vec::from_iter(mallocs.map(|site| &site["malloc"]["bytes"]["delta"])), [2048]);
    }
}
