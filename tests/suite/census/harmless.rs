//! A census changes nothing in the process, and shows nothing of its data.

use std::fs;

use nmt_trace_tests::{Subject, proc_bytes};

use crate::*;

#[test]
fn a_forked_worker_keeps_its_shared_and_its_untouched_pages() {
    let mut subject = Subject::start(&mut heaps("forked"));
    let worker: u32 = subject.step().parse().unwrap();
    // The share of files' pages follows whoever else maps them.
    let state = || {
        let sizes = ["Anonymous", "Pss_Anon", "Private_Dirty", "Swap"]
            .map(|it| proc_bytes(worker, "smaps_rollup", it));
        let status = fs::read_to_string(format!("/proc/{worker}/status")).unwrap();
        (sizes, String::from_iter(status.lines().filter(|line| line.contains("ctxt_switches"))))
    };
    let is_waiting =
        || fs::read_to_string(format!("/proc/{worker}/syscall")).unwrap().starts_with("0 ");
    nmt_trace_tests::eventually("the worker to wait", || is_waiting().then_some(()));
    let resident = || proc_bytes(worker, "smaps_rollup", "Rss");
    let (before, resident_before) = (state(), resident());
    let census = &report_of(worker).books()["census"];
    assert_eq!(state(), before);
    // The kernel may take back pages of files at any time.
    assert!(resident() <= resident_before);
    assert_eq!(class(census, "1000-byte blocks")["count"], 20000);
    assert_eq!(class(census, "5000-byte blocks")["unreachable_bytes"], 100 * 5000);
    let heap = glibc_heap(census);
    assert!(number(&heap["used"]) > number(&heap["resident"]) + (60 << 20), "{heap}");
}

#[test]
fn a_damaged_heap_gives_a_partial_census_and_no_contents() {
    let subject = Subject::start(&mut heaps("damaged"));
    let report = report_of(subject.pid());
    let census = &report.books()["census"];
    assert_eq!(census["complete"], false);
    // Each of the four bad headers costs its own block, and the one before.
    assert_eq!(class(census, "200-byte blocks")["count"], 4000 - 8);
    assert_has(&report.text(&[]), &["partial", "of glibc's heap was not counted"]);
    let outputs =
        [&[][..], &["--brief"], &["--format", "html"]].map(|options| report.text(options));
    for output in outputs.iter().chain([&report.stdout, &report.stderr]) {
        assert!(!output.contains("Secret") && !output.contains("password"), "{output}");
    }
}
