//! Objects on the Java heap: what is allocated, and how long it lives.

use std::collections::BTreeMap;
use std::fs;

use nmt_trace_tests::{Jdk, MIB, Subject, Trace, assert_near};
use serde_json::Value;

use crate::*;

fn number(value: &Value, field: &str) -> u64 {
    value[field].as_u64().unwrap_or_else(|| panic!("no {field} in {value}"))
}

/// The sampled classes, and the bytes that the JVM itself counted meanwhile.
fn sample(jdk: &Jdk, options: &[&str]) -> (Vec<Value>, u64) {
    let mut subject = Subject::start(&mut jdk.subject(options, &["garbage=8", "garbage=2048"]));
    let before = checkpoint(&subject).1;
    let trace = Trace::attach(subject.pid(), &["--java-heap", "--level", "maps"]);
    subject.step();
    let classes = trace.stop().books()["jvm"]["java_heap"].as_array().unwrap().clone();
    (classes, checkpoint(&subject).1 - before)
}

fn class<'a>(classes: &'a [Value], name: &str) -> &'a Value {
    let found = classes.iter().find(|class| class["class"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {classes:?}"))
}

#[test]
fn sampled_totals_are_the_jvms_own_count() {
    for (jdk, collector) in setups().into_iter().filter(|(_, it)| [G1, ZGC].contains(it)) {
        let (classes, counted) = sample(jdk, &[collector]);
        let total: u64 = classes.iter().map(|class| number(class, "estimated_bytes")).sum();
        println!("JDK {} {collector}: {total} of {counted}", jdk.version);
        assert_near("the total", total, counted, 0.02);
        for name in ["Subject$Point", "long[]"] {
            assert_near(name, number(class(&classes, name), "estimated_bytes"), 1024 * MIB, 0.05);
        }
        let large = class(&classes, "int[]");
        assert_eq!(number(large, "max_size"), 4 * MIB + 16, "{large}");
    }
}

#[test]
fn object_sizes_are_read_and_not_assumed() {
    for (alignment, size) in [(8, 32), (64, 64)] {
        let option = format!("-XX:ObjectAlignmentInBytes={alignment}");
        let (classes, _) = sample(&Jdk::system(), &[SERIAL, &option]);
        let point = class(&classes, "Subject$Point");
        assert_eq!([number(point, "min_size"), number(point, "max_size")], [size; 2]);
        assert_near("Points", number(point, "estimated_objects"), 1024 * MIB / 32, 0.05);
    }
}

/// The last table in a `gc+age` log, whose lines read `- age 1: 123 bytes, 123 total`.
fn logged_ages(log: &str) -> BTreeMap<u64, u64> {
    let table = log.rsplit("Age table").next().unwrap();
    let row = |line: &str| {
        let (age, rest) = line.split_once("- age")?.1.split_once(':')?;
        Some((age.trim().parse().ok()?, rest.split_whitespace().next()?.parse().ok()?))
    };
    table.lines().filter_map(row).collect()
}

#[test]
fn the_age_table_is_the_collectors_own() {
    for collector in [G1, SERIAL] {
        let log = tempfile::NamedTempFile::new().unwrap();
        let logging = format!("-Xlog:gc+age=trace:file={}::filecount=0", log.path().display());
        let young = ["-Xms256m", "-Xmn128m", "-XX:SurvivorRatio=2", "-XX:+PerfDisableSharedMem"];
        let options = [&[collector, &logging][..], &young].concat();
        let steps = ["unload,heap=8,young", "drop=6,young"];
        let mut subject = Subject::start(&mut Jdk::system().subject(&options, &steps));
        let mut trace = Trace::watch(subject.pid(), &["--level", "maps"]);
        trace.now();
        subject.step();
        let table = trace.stop().books()["jvm"]["age_table"].as_array().unwrap().clone();

        let rows = table.iter().map(|row| (number(row, "age"), number(row, "bytes")));
        let ours: BTreeMap<_, _> = rows.filter(|&(_, bytes)| bytes != 0).collect();
        assert_eq!(ours, logged_ages(&fs::read_to_string(log.path()).unwrap()), "{collector}");
        let survival = table[0]["survival"].as_f64().unwrap_or_else(|| panic!("{table:?}"));
        assert!((survival - 0.25).abs() < 0.02, "{collector}: 2 MiB of 8 lived, not {survival}");
    }
}

#[test]
fn a_collector_without_an_age_table_is_said_to_have_none() {
    let subject = Subject::start(&mut Jdk::system().subject(&[PARALLEL], &["young"]));
    let report = Trace::attach(subject.pid(), &["--level", "maps"]).stop();
    assert_eq!(report.books()["jvm"]["collector"], "Parallel");
    assert!(text("report", &[&report]).text.contains("no age table"));
}
