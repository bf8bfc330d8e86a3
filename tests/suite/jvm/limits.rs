//! JVMs that hide something, and one that does everything at once.

use std::fs;
use std::process::Command;

use nmt_trace_tests::{Jdk, MIB, Program, Subject, Trace};

use crate::*;

#[test]
fn a_stripped_libjvm_gives_what_it_can_and_says_what_is_missing() {
    let jdk = Jdk::system();
    let java = jdk.subject(&[NMT_ON, G1], &["idle", "classes=100,direct=5"]);
    let (mut subject, _directory) = start_stripped(&jdk, &java);
    let mut trace = Trace::watch(subject.pid(), &["--java-heap"]);
    subject.step();
    let (jcmd, report) = (jdk.jcmd(subject.pid()), trace.now());

    let ours = text("report", &[&report]);
    let known = [
        ("Java Heap", "mmap committed"),
        ("Code", "mmap reserved"),
        ("Class", "instance classes #"),
        ("Class", "array classes #"),
    ];
    for (category, name) in known {
        assert_eq!(ours.of(category, name), jcmd.of(category, name), "{name} of {category}");
    }
    let books = report.books();
    assert!(books.of("libjvm.so", "malloc.bytes") >= 5 * MIB);
    assert!(books["jvm"]["metadata"].is_null() && books["jvm"]["java_heap"].is_null());
    assert!(notices(&report).contains("stripped"), "{}", notices(&report));
    books.assert_sums();
}

#[test]
fn a_jvm_in_its_own_namespaces_is_recognised() {
    let java = Jdk::system().subject(&[SERIAL], &["idle", "direct=5"]);
    let mut contained = Command::new("unshare");
    contained.args(["--pid", "--kill-child", "--mount-proc"]);
    let mut subject = Subject::start(contained.arg(java.get_program()).args(java.get_args()));
    assert_eq!(checkpoint(&subject).0, 1);
    let trace = Trace::attach(nmt_trace_tests::children(subject.pid())[0], &[]);
    subject.step();
    let books = trace.stop().books();
    assert_eq!(books.of("Java Heap", "reserved"), 256 * MIB);
    assert_eq!(books.of("Other", "malloc.bytes") / MIB, 5);
}

#[test]
fn another_library_of_the_same_name_is_no_jvm() {
    let library = Program::new("java/native.c").library("libjvm.so").build();
    let subject =
        Subject::start(Command::new("sh").args(["-c", "echo; read _"]).env("LD_PRELOAD", &library));
    assert!(
        fs::read_to_string(format!("/proc/{}/maps", subject.pid())).unwrap().contains("libjvm")
    );
    let books = Trace::attach(subject.pid(), &[]).stop().books();
    assert!(books["jvm"].is_null() && books["classes"].is_null(), "{}", books.0);
}

#[test]
fn a_jvm_survives_every_probe_through_collections_exceptions_and_unloading() {
    for collector in [G1, ZGC] {
        let mut subject =
            Subject::start(&mut Jdk::system().subject(&[collector], &["idle", "storm=5"]));
        let mut trace = Trace::watch(subject.pid(), &["--level", "detail", "--java-heap"]);
        subject.step();
        let books = trace.now().books();
        books.assert_exact();
        books.assert_sums();
        assert!(books.of("Class", "malloc.allocations") > 1000);
        assert!(books.of("Compiler", "arena.peak_bytes") > MIB / 4);
        trace.stop();
        assert!(subject.finish().success());
    }
}
