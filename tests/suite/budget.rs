//! `--budget`: a process that allocates too fast is traced in bursts, and its leak is still named.

use std::process::Command;

use nmt_trace_tests::{
    ALLOCATORS, Books, Busy, Program, Service, Subject, Trace, assert_near, eventually,
};
use serde_json::Value;

/// A large budget gathers the samples in a short time.
const LARGE_BUDGET: &str = "--budget=25%";
/// Under this one, even a subject that gets little of a core is mostly without probes.
const SMALL_BUDGET: &str = "--budget=12%";

fn watch(pid: u32, budget: &[&str]) -> Trace {
    let options = ["--level=detail", "--age-unit=500ms", "--interval=1s"];
    Trace::attach(pid, &[&options, budget].concat())
}

#[track_caller]
fn wait_for(trace: &mut Trace, what: &str, is_there: impl Fn(&Books) -> bool) -> Books {
    eventually(what, || Some(trace.now().books()).filter(&is_there))
}

fn leaks(books: &Books) -> Vec<&Value> {
    books["findings"].as_array().unwrap().iter().filter(|it| it["kind"] == "leak").collect()
}

/// Waits for the first leak, which must be the right one.
#[track_caller]
fn first_leak(trace: &mut Trace, line: u64) -> Books {
    let books = wait_for(trace, "a leak", |it| !leaks(it).is_empty());
    let lines = Vec::from_iter(leaks(&books).iter().map(|it| it["frame"]["line"].clone()));
    assert_eq!(lines, [line], "{}", books["findings"]);
    assert_eq!(books["malloc_state"], "estimated");
    books
}

#[test]
fn a_leak_of_small_blocks_is_named_under_each_allocator() {
    for (name, library) in ALLOCATORS {
        let mut busy = Busy::start("leak_64", library);
        let mut trace = watch(busy.0.pid(), &[LARGE_BUDGET, "--max-overhead=25%"]);
        let books = first_leak(&mut trace, Busy::leaking_line());
        assert_eq!((&books["level"], books.lost()), (&"detail".into(), 0), "{name}");
        let leak = leaks(&books)[0];
        assert_eq!(leak["basis"], "bursts", "{name}");

        let site = &books["sites"][leak["sites"][0].as_u64().unwrap() as usize];
        let [low, high] = ["low_bytes", "high_bytes"].map(|it| site["estimate"][it].as_u64());
        assert!((low..=high).contains(&site["malloc"]["bytes"].as_u64()), "{name}: {site}");
        assert!(low.unwrap() <= busy.progress().leaked_bytes, "{name}: {site}");

        let report = trace.stop();
        assert!(report.text(&[]).contains(" samples"), "{name}");
        assert!(report.text(&["--brief"]).contains("Malloc figures are estimates"), "{name}");
        assert!(busy.0.finish().success());
    }
}

#[test]
fn a_line_that_churns_blocks_of_the_leaked_size_is_not_accused_of_the_new_pages() {
    let busy = Busy::start("leak_2048", "libtcmalloc_minimal.so.4");
    first_leak(&mut watch(busy.0.pid(), &[SMALL_BUDGET]), Busy::leaking_line());
}

#[test]
fn rare_large_blocks_are_named_by_their_page_faults_and_the_old_cache_is_not() {
    let mut busy = Busy::start("beside_old_cache", "");
    // Faults are the evidence only while the probes are in for under half of the time.
    let mut trace = watch(busy.0.pid(), &[SMALL_BUDGET]);
    let before = busy.progress().leaked_bytes;
    wait_for(&mut trace, "enough to compare", |books| {
        let is_innocent = |it: &&Value| it["frame"]["line"] != Busy::leaking_line();
        assert_eq!(leaks(books).into_iter().find(is_innocent), None);
        books["bursts"]["count"].as_u64() > Some(120)
    });
    let books = first_leak(&mut trace, Busy::leaking_line());
    let leak = leaks(&books)[0];
    assert_eq!(leak["basis"], "faults");
    let truth = busy.progress().leaked_bytes - before;
    // Under glibc, about half of each block lies in pages that were in use before.
    let estimate = &books["sites"][leak["sites"][0].as_u64().unwrap() as usize]["estimate"];
    assert!(estimate["low_bytes"].as_u64().unwrap() <= truth, "{estimate} of {truth}");
    assert_near("the highest estimate", estimate["high_bytes"].as_u64().unwrap(), truth, 0.4);
}

#[test]
fn a_full_cache_is_not_accused_though_its_blocks_all_read_the_same() {
    for (case, library) in [("no_leak", 0), ("same_bytes_no_leak", 0), ("same_bytes_no_leak", 1)] {
        let busy = Busy::start(case, ALLOCATORS[library].1);
        wait_for(&mut watch(busy.0.pid(), &[LARGE_BUDGET]), "many bursts", |books| {
            assert!(leaks(books).is_empty(), "{case}, {library}: {}", books["findings"]);
            books["bursts"]["count"].as_u64() > Some(50)
        });
    }
}

#[test]
fn bursts_name_a_line_of_python() {
    let mut python = Command::new("/usr/bin/python3");
    let mut subject = Subject::start(python.arg("-B").arg(Program::source("verdicts/busy.py")));
    let mut trace = watch(subject.pid(), &[SMALL_BUDGET]);
    subject.resume();
    first_leak(&mut trace, Service { file: "busy.py", case: "every request" }.culprit_line());
}

#[test]
fn a_process_that_fits_its_budget_stays_exact() {
    let mut subject = Subject::start(Program::new("stress.c").command().args(["blocks", "100"]));
    let trace = Trace::attach(subject.pid(), &["--budget", "25%"]);
    subject.step();
    let books = trace.stop().books();
    books.assert_exact();
    assert_eq!((books.of("stress", "malloc.count"), &books["bursts"]), (100, &Value::Null));
}

#[test]
fn bursts_come_and_go_while_threads_allocate_and_leave_the_code_as_it_was() {
    let mut subject =
        Subject::start(Program::new("churn.c").flags(&["-fno-builtin"]).command().args(["2", "0"]));
    // An emulated guest has time for few bursts.
    let mut trace =
        Trace::attach(subject.pid(), &["--level=detail", "--budget=20%", "--interval=2s"]);
    wait_for(&mut trace, "a burst that saw calls", |books| {
        let calls = books.category("churn").and_then(|it| it["malloc"]["allocations"].as_u64());
        books["bursts"]["count"].as_u64() >= Some(1) && calls > Some(0)
    });
    trace.stop();
    assert_eq!(subject.step(), "clean");
}
