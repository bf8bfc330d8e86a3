//! What needs no memory controller. The rest is in `footprint_guest`.

use std::fs;

use nmt_trace_tests::{Cgroup, Subject, Trace, eventually, nmt_trace};

use crate::subject;

#[test]
fn a_cgroup_without_the_controller_still_has_its_processes_traced() {
    let parent = Cgroup::create();
    let cgroup = parent.child("bare");
    let first = Subject::start(cgroup.enter(&mut subject("heap")));
    let options = ["--level=maps", "--format=json", "--interval=100ms", "--cgroup"];
    let mut trace = Trace::start(nmt_trace().args(options).arg(cgroup.path()));
    let later = Subject::start(cgroup.enter(&mut subject("heap")));
    eventually("the new process", || (trace.now().processes().len() == 2).then_some(()));
    let report = trace.stop();
    for pid in [first.pid(), later.pid()] {
        report.process(pid).assert_balanced();
    }
    assert!(report.json["cgroups"][0]["current"].is_null());
    assert!(report.text(&["--brief"]).contains("The cgroup has no memory controller"));
}

#[test]
fn a_cgroup_that_vanishes_ends_the_trace_with_a_line() {
    let parent = Cgroup::create();
    let cgroup = parent.child("brief");
    let mut subject = Subject::start(cgroup.enter(&mut subject("heap")));
    let trace =
        Trace::start(nmt_trace().args(["why", "--duration=1h", "--cgroup"]).arg(cgroup.path()));
    subject.finish();
    eventually("an empty cgroup", || fs::remove_dir(cgroup.path()).ok());
    let report = trace.wait();
    assert!(
        report.status.success() && report.stdout.contains("The cgroup has been removed"),
        "{report:?}"
    );

    let again = Trace::spawn(nmt_trace().args(["why", "--cgroup"]).arg(cgroup.path())).wait();
    assert_eq!((again.status.code(), again.stderr.lines().count()), (Some(1), 1), "{again:?}");
    assert!(again.stderr.contains("is not a cgroup"), "{again:?}");
}
