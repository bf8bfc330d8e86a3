//! The leaks that people bring a JVM here for.

use std::fs;

use nmt_trace_tests::{Jdk, MIB, Program, Subject, Trace, stdout_of};

use crate::*;

fn load_native() -> String {
    format!("load={}", Program::new("java/native.c").library("libkeeper.so").build().display())
}

#[test]
fn a_jni_leak_shows_on_its_library_while_jcmd_stays_flat() {
    let jdk = Jdk::system();
    let mut subject = Subject::start(&mut jdk.subject(&[NMT_ON], &[&load_native(), "native=200"]));
    let mut trace = Trace::watch(subject.pid(), &[]);
    let (jcmd_before, before) = (jdk.jcmd(subject.pid()), trace.now());
    subject.step();
    let (jcmd_after, after) = (jdk.jcmd(subject.pid()), trace.now());

    let diff = text("diff", &[&before, &after]);
    assert_eq!(diff.of("libkeeper.so", "committed").change, 200 * MIB as i64);
    let seen = jcmd_after.or_zero("Total", "committed") - jcmd_before.or_zero("Total", "committed");
    assert!(seen < 5 * MIB as i64, "jcmd saw {seen} bytes");
    after.books().assert_balanced();
}

#[test]
fn deflaters_that_are_never_ended_show_on_zlib() {
    /// zlib's window, hash chains and pending buffer at the default level.
    const STREAM: u64 = 256 << 10;
    let mut subject = Subject::start(&mut Jdk::system().subject(&[], &["idle", "deflaters=100"]));
    let trace = Trace::attach(subject.pid(), &[]);
    subject.step();
    let books = trace.stop().books();
    // Some builds link zlib into the JDK's own library.
    let kept = ["libz.so.1", "libzip.so"].map(|name| books.of_or_zero(name, "malloc.bytes"));
    assert!((100 * STREAM..110 * STREAM).contains(&kept[0].max(kept[1])), "{kept:?}");
}

#[test]
fn a_class_loader_leak_shows_in_the_diff_and_falls_on_unloading() {
    let steps = ["classes=1,unload", "classes=1000", "unload"];
    // A compiler may create an array class of its own meanwhile.
    let mut subject = Subject::start(&mut Jdk::system().subject(&[G1, "-Xint"], &steps));
    let mut trace = Trace::watch(subject.pid(), &["--level", "maps"]);
    let before = trace.now();
    subject.step();
    let leaked = trace.now();
    subject.step();
    let (grown, fallen) =
        (text("diff", &[&before, &leaked]), text("diff", &[&leaked, &trace.now()]));
    for counter in ["instance classes #", "array classes #"] {
        assert_eq!(grown.of("Class", counter).change, 1000, "{}", grown.text);
        assert_eq!(fallen.of("Class", counter).change, -1000, "{}", fallen.text);
    }
    assert!(grown.of("Class", "Class space used").change > 500 * 1000, "{}", grown.text);
    assert!(fallen.of("Class", "Metadata used").change < 0, "{}", fallen.text);
}

#[test]
fn stacks_run_through_libjvm_jni_and_java_frames() {
    let jdk = Jdk::system();
    let steps = [&load_native(), "native=7,direct=9"];
    let mut subject = Subject::start(&mut jdk.subject(&["-XX:+PreserveFramePointer"], &steps));
    let trace = Trace::attach(subject.pid(), &["--level", "detail"]);
    subject.step();
    stdout_of(jdk.tool("jcmd").args([&subject.pid().to_string(), "Compiler.perfmap"]));
    let books = trace.stop().books();
    fs::remove_file(format!("/tmp/perf-{}.map", subject.pid())).unwrap();

    // The stub through which native code calls Java is named by the perf map alone.
    let cases = [
        ("libkeeper.so", 7, ["Java_Subject_keepNative", "Subject.act", "StubRoutines", "JavaMain"]),
        ("Other", 9, ["Unsafe_AllocateMemory", "Subject.act", "StubRoutines", "JavaMain"]),
    ];
    for (category, mebibytes, functions) in cases {
        let sites = books["sites"].as_array().unwrap().iter();
        let mut sites = sites.filter(|site| site["category"] == category);
        let site = sites.find(|site| site["malloc"]["bytes"] == mebibytes * MIB);
        let site = site.unwrap_or_else(|| panic!("no site of {category} in {}", books["sites"]));
        let mut frames = site["stack"].as_array().unwrap().iter();
        for function in functions {
            let found = frames.any(|frame| frame["function"].to_string().contains(function));
            assert!(found, "no {function} in {site}");
        }
        assert_eq!(site["complete"], true, "{site}");
    }
}
