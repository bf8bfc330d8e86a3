use std::fs;

use nmt_trace_tests::{Books, KIB, MIB, PAGE, Subject, Trace, assert_near, proc_bytes};

use crate::{subject, why};

/// `slack` is for PSS alone: it moves as other processes map and unmap the same libraries.
#[track_caller]
fn assert_adds_up_to_rollup(books: &Books, slack: u64) {
    let pid = books["pid"].as_u64().unwrap() as u32;
    let rollup =
        |fields: &str| fields.split(' ').map(|it| proc_bytes(pid, "smaps_rollup", it)).sum::<u64>();
    for (figure, fields, slack) in [
        ("mmap.pss", "Pss", slack),
        ("mmap.private_dirty", "Private_Dirty", 0),
        ("mmap.swap", "Swap", 0),
        ("mmap.lazy_free", "LazyFree", 0),
        (
            "mmap.huge",
            "AnonHugePages ShmemPmdMapped FilePmdMapped Private_Hugetlb Shared_Hugetlb",
            0,
        ),
    ] {
        let names = books.categories().iter().map(|it| it["name"].as_str().unwrap());
        let sum: u64 = names.map(|name| books.of(name, figure)).sum();
        assert_eq!(sum, books.total(figure), "{figure}");
        // A freshly built subject's pages are dirty until they are written back.
        let slack = slack + books.of("Binaries", figure).min(64 * KIB);
        assert!(sum.abs_diff(rollup(fields)) <= slack, "{figure} is {sum}, not {}", rollup(fields));
    }
    assert_eq!(books.total("page_tables"), proc_bytes(pid, "status", "VmPTE"));
}

#[test]
fn lazily_freed_pages_go_to_their_owner_in_a_merged_mapping() {
    let mut subject = Subject::start(&mut subject("lazy"));
    let mut trace = Trace::watch(subject.pid(), &[]);
    subject.step();
    let report = trace.now();
    let books = report.books();
    assert_adds_up_to_rollup(&books, 512 * KIB);
    assert_near("lazily freed", books.of("footprint", "mmap.lazy_free"), 16 * MIB, 0.03);
    assert_near("still dirty", books.of("Allocator", "mmap.pss"), 32 * MIB, 0.03);
    assert!(report.text(&["--brief"]).contains("is lazily freed (MADV_FREE)"));
    assert!(report.text(&[]).contains("(lazily freed="));
}

#[test]
fn huge_pages_that_inflate_a_sparse_heap_are_named() {
    let mut subject = Subject::start(&mut subject("sparse"));
    let mut trace = Trace::watch(subject.pid(), &["--level", "maps"]);
    subject.step();
    let report = trace.now();
    assert_adds_up_to_rollup(&report.books(), 512 * KIB);
    // The kernel gives huge pages only as far as it is set to and has them.
    let given = proc_bytes(subject.pid(), "smaps_rollup", "AnonHugePages");
    assert_eq!(report.books().of("footprint", "mmap.huge"), given);
    assert_eq!(report.text(&["--brief"]).contains("transparent huge pages"), given >= 16 * MIB);
}

#[test]
fn a_worker_that_writes_to_shared_pages_has_unshared_them_and_its_parent_has_not() {
    let mut subject = Subject::start(&mut subject("forked"));
    let worker: u32 = subject.at.parse().unwrap();
    let resident = proc_bytes(worker, "status", "RssAnon");
    let trace = why(subject.pid());
    subject.step();
    let report = trace.stop();
    assert_near("a level resident size", proc_bytes(worker, "status", "RssAnon"), resident, 0.01);

    let books = report.process(worker);
    assert_eq!(
        (&books["title"], &books["parent_pid"]),
        (&"worker: secret".into(), &subject.pid().into())
    );
    assert_eq!(books.of("Shared Memory", "mmap.pss"), 8 * MIB);
    assert_eq!(books["findings"][0]["kind"], "unshared", "{}", books["findings"]);
    assert_near("unshared", books["findings"][0]["bytes"].as_u64().unwrap(), 32 * MIB, 0.02);
    let parent = report.process(subject.pid());
    assert_eq!((&parent["findings"], &parent["title"]), (&serde_json::json!([]), &().into()));
}

#[test]
fn shared_pages_add_up_in_a_forked_worker() {
    let mut subject = Subject::start(&mut subject("forked"));
    let mut trace = Trace::watch(subject.at.parse().unwrap(), &["--level", "maps"]);
    subject.step();
    assert_adds_up_to_rollup(&trace.now().books(), 512 * KIB);
}

#[test]
fn the_stacks_of_finished_threads_are_recognised_after_a_late_attach() {
    let mut subject = Subject::start(&mut subject("unjoined"));
    subject.step();
    assert_eq!(fs::read_dir(format!("/proc/{}/task", subject.pid())).unwrap().count(), 1);
    let sizes = || ["Rss", "Anonymous"].map(|it| proc_bytes(subject.pid(), "smaps_rollup", it));
    let before = sizes();
    let books = Trace::attach(subject.pid(), &["--level", "maps"]).stop().books();
    let main_stack = proc_bytes(subject.pid(), "status", "VmStk");
    assert_eq!(books.of("Thread", "mmap.reserved") - main_stack, 8 * 4 * MIB + 4 * PAGE);
    // The tracer brings no page in, but the kernel may take back those of files.
    let after = sizes();
    assert!(after[0] <= before[0] && after[1] == before[1], "{before:?} became {after:?}");
}
