//! The census of a JVM, with `BufferPoolMXBean` as the oracle.

use nmt_trace_tests::{Jdk, Subject, Trace};
use serde_json::Value;

use crate::*;

/// zlib's window, hash chains and pending buffer at the default level.
const STREAM: u64 = 256 << 10;

fn take_census(subject: &Subject) -> Report {
    Trace::attach(subject.pid(), &["--census", "--level", "maps", "--duration", "1ms"]).wait()
}

#[track_caller]
fn entry(report: &Report, list: &str, field: &str, name: &str) -> Value {
    let census = report.books()["census"].clone();
    let found = census[list].as_array().and_then(|all| all.iter().find(|it| it[field] == name));
    found.unwrap_or_else(|| panic!("no {name} in {census}")).clone()
}

#[track_caller]
fn assert_direct_buffers(what: &str, subject: &Subject) -> Report {
    let report = take_census(subject);
    let buffers = entry(&report, "heaps", "kind", "direct buffers");
    assert_eq!(format!("{} {}", buffers["blocks"], buffers["used"]), subject.at, "{what}");
    report
}

#[test]
fn direct_buffers_equal_the_mxbean() {
    let newest = Jdk::all().iter().max_by_key(|jdk| jdk.version).unwrap();
    let mut setups = setups();
    setups.retain(|(_, collector)| [G1, ZGC].contains(collector));
    setups.push((newest, "-XX:-UseCompressedOops"));
    setups.extend((newest.version >= 25).then_some((newest, "-XX:+UseCompactObjectHeaders")));
    for (jdk, option) in setups {
        let mut subject = Subject::start(&mut jdk.buffers(&[option]));
        subject.step();
        let what = format!("JDK {} {option}", jdk.version);
        let report = assert_direct_buffers(&what, &subject);
        let resident = entry(&report, "heaps", "kind", "java")["resident"].as_u64();
        assert!(resident.is_some_and(|bytes| bytes > 0), "{what}");
    }
}

#[test]
fn direct_buffers_deflaters_and_freed_chunks_are_three_figures() {
    let mut subject = Subject::start(&mut Jdk::system().buffers(&[]));
    assert_direct_buffers("before any buffer", &subject);
    subject.step();
    let report = assert_direct_buffers("with buffers", &subject);

    let streams = entry(&report, "classes", "name", "zlib deflate streams");
    assert!(
        (100 * STREAM..104 * STREAM).contains(&streams["bytes"].as_u64().unwrap()),
        "{streams}"
    );
    let glibc = entry(&report, "heaps", "kind", "glibc");
    assert!(glibc["free"].as_u64().unwrap() > 95 * STREAM, "{glibc}");
    // A new stream has written only to its hash table, which is a quarter of it.
    assert!(glibc["free_resident"].as_u64().unwrap() > 95 * STREAM / 4, "{glibc}");
    assert!(streams["unreachable_bytes"].is_null(), "a JVM hides pointers: {streams}");
    let text = report.text(&[]);
    assert!(text.contains("direct buffers") && text.contains("zlib deflate streams"), "{text}");
}
