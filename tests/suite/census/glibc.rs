//! The totals of glibc's heap, and what is said of other allocators.

use std::process::Command;

use nmt_trace_tests::{MIB, Program, Subject, assert_near, proc_bytes, target_dir};

use crate::*;

/// The subject, built for another glibc and run by that one's loader.
fn with_glibc(version: &str) -> Program {
    let root = target_dir().join(format!("glibc/{version}/x86_64-conda-linux-gnu/sysroot"));
    let root = root.canonicalize().expect("`cargo xtask setup` installs other glibc versions");
    let root = root.display();
    Program::new("census/heaps.c").flags(&[
        &format!("--sysroot={root}"),
        // The kernel's headers come from the system.
        "-idirafter/usr/include",
        "-idirafter/usr/include/x86_64-linux-gnu",
        &format!("-B{root}/usr/lib64"),
        &format!("-L{root}/usr/lib64"),
        &format!("-Wl,--dynamic-linker={root}/lib64/ld-linux-x86-64.so.2,-rpath={root}/lib64"),
    ])
}

#[track_caller]
fn assert_agrees_with_mallinfo(subject: &Subject, what: &str) {
    let (census, (used, free)) = (census_of(subject), mallinfo(subject));
    let heap = glibc_heap(&census);
    assert_eq!(census["complete"], true, "{what}: {}", census["notes"]);
    assert_near(&format!("{what}, used"), number(&heap["used"]), used, 0.01);
    assert_near(&format!("{what}, free"), number(&heap["free"]), free, 0.01);
    assert_eq!(class(&census, "5000-byte blocks")["count"], 1000, "{what}");
    println!("{what}: used {} of {used}, free {} of {free}", heap["used"], heap["free"]);
}

#[test]
fn totals_agree_with_mallinfo_in_each_version() {
    assert_agrees_with_mallinfo(&Subject::start(&mut heaps("arenas")), "the system's glibc");
    for version in ["2.17", "2.28", "2.39"] {
        let subject = Subject::start(with_glibc(version).command().arg("arenas"));
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", subject.pid())).unwrap();
        assert!(maps.lines().any(|it| it.contains(version) && it.contains("/libc")), "{maps}");
        assert_agrees_with_mallinfo(&subject, version);
    }
}

#[test]
fn a_static_stripped_program_is_read_too() {
    let program = Program::new("census/heaps.c").flags(&["-static", "-s"]);
    assert_agrees_with_mallinfo(&Subject::start(program.command().arg("arenas")), "static");
}

#[test]
fn memory_freed_before_attach_is_retention_and_the_remedy_works() {
    let mut subject = Subject::start(&mut heaps("retained"));
    let books = report_of(subject.pid()).books();
    let finding = entry(&books["findings"], "kind", "retention");
    assert_eq!(finding["basis"], "census");
    assert_near("retained", number(&finding["bytes"]), 1000 * (64 << 10), 0.01);
    assert_has(finding["advice"].as_str().unwrap(), &["malloc_trim(0)"]);

    let before = proc_bytes(subject.pid(), "smaps_rollup", "Anonymous");
    subject.step();
    let released = before - proc_bytes(subject.pid(), "smaps_rollup", "Anonymous");
    assert_near("releasable", number(&glibc_heap(&books["census"])["releasable"]), released, 0.02);
    let books = report_of(subject.pid()).books();
    assert_eq!(list(&books["findings"]).len(), 0, "{}", books["findings"]);
    assert!(number(&glibc_heap(&books["census"])["free"]) > 60 * MIB);
}

#[test]
fn other_allocators_are_named_and_said_not_to_be_read() {
    let preloaded = |library: &str| {
        let mut command = heaps("lost");
        command.env("LD_PRELOAD", library);
        command
    };
    let archive = ["/usr/lib/x86_64-linux-gnu/libjemalloc_pic.a", "-lm"];
    let mut linked_in: Command = Program::new("census/heaps.c").flags(&archive).command();
    linked_in.arg("lost");
    for (name, mut command) in [
        ("jemalloc", preloaded("libjemalloc.so.2")),
        ("tcmalloc", preloaded("libtcmalloc_minimal.so.4")),
        ("mimalloc", preloaded("libmimalloc.so.2")),
        ("jemalloc", linked_in),
    ] {
        let subject = Subject::start(&mut command);
        let report = report_of(subject.pid());
        let census = &report.books()["census"];
        assert!(entry(&census["heaps"], "kind", name)["used"].is_null(), "{census}");
        assert_eq!(census["complete"], false);
        assert_has(&report.text(&[]), &[&format!("{name}'s heap is not read")]);
    }
}
