//! The census in `why`, the daemon and a launch.

use nmt_trace_tests::{Daemon, Subject, Trace, nmt_trace};

use crate::*;

#[test]
fn why_gives_a_leaking_site_its_older_blocks() {
    let mut subject = Subject::start(&mut heaps("leaking"));
    let pid = subject.pid().to_string();
    let trace =
        Trace::start(nmt_trace().args(["why", &pid, "--duration", "10s", "--format", "json"]));
    subject.resume();
    let report = trace.wait();
    let books = report.books();
    let [finding] = list(&books["findings"]) else { panic!("{}", books["findings"]) };
    assert_eq!(finding["frame"]["function"], "remember_order");
    // Those that it leaks before the first census has read them may count as older too.
    let (older, traced) = (number(&finding["earlier_bytes"]), number(&finding["bytes"]));
    assert!((5000 * 4000..5000 * 4008 + traced / 2).contains(&older), "{finding}");
    assert!(number(&class(&books["census"], "4008-byte blocks")["growth"]) > 0);
    assert_eq!(class(&books["census"], "3000-byte blocks")["growth"].as_i64().unwrap_or(0), 0);
    assert_has(
        &report.text(&["--brief"]),
        &["MB of 4008-byte blocks", "What the heaps hold", "3000-byte blocks"],
    );
}

#[test]
fn a_late_attach_points_to_the_census_unless_it_has_one() {
    let subject = Subject::start(&mut heaps("lost"));
    let without = Trace::attach(subject.pid(), &AT_ONCE[1..]).wait();
    assert!(without.books()["census"].is_null());
    assert_has(&without.text(&[]), &["`--census`"]);
    assert!(!report_of(subject.pid()).text(&[]).contains("`--census`"));
}

#[test]
fn a_command_that_has_ended_has_no_census_and_says_why() {
    let report = Trace::launch(&["--census"], &heaps("lost"));
    assert!(report.status.success() && report.books()["census"].is_null());
    assert_has(&report.text(&[]), &["No census was taken: it reads a running process"]);
}

#[test]
fn the_daemon_takes_one_on_request_and_when_it_investigates() {
    let mut subject = Subject::start(&mut heaps("leaking"));
    let pid = subject.pid().to_string();
    let investigate =
        ["--investigate", "--growth-window=6s", "--min-growth=200K", "--investigate-for=2s"];
    let mut daemon = Daemon::start(&[&["--pid", &pid], &investigate[..]].concat());
    let text = daemon.query(&format!("{pid} census"));
    assert_has(
        text.lines().find(|line| line.ends_with("4008-byte blocks")).unwrap_or(&text),
        &["#5000"],
    );
    let brief = daemon.query(&format!("{pid} census --brief"));
    assert_has(&brief, &["What the heaps hold", "4008-byte blocks"]);
    assert!(!brief.contains("Native Memory Tracking:"), "{brief}");

    subject.resume();
    let (_, books) = daemon.saved("investigated");
    assert_eq!(class(&books["census"], "3000-byte blocks")["count"], 10000);
    assert!(number(&class(&books["census"], "4008-byte blocks")["growth"]) > 0);
}
