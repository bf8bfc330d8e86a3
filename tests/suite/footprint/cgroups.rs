//! What needs no memory controller. The rest is in `footprint_guest`.

use std::fs;

use nmt_trace_tests::{Cgroup, Daemon, Subject, Trace, eventually, nmt_trace};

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

#[test]
fn the_daemon_finds_new_processes_in_a_large_tree_and_keeps_titles_off_http() {
    let parent = Cgroup::create();
    let services =
        Vec::from_iter((0..30).map(|number| parent.child(&format!("s{number}.service"))));
    let daemon = Daemon::on(&parent, &[]);
    let subject = Subject::start(services[7].enter(&mut subject("forked")));
    let worker = subject.at.parse().unwrap();
    daemon.wait_until_watching(&[subject.pid(), worker]);

    eventually("the title", || {
        daemon.query("").contains("worker: secret (s7.service)").then_some(())
    });
    for path in ["/metrics", "/v1/processes", &format!("/v1/processes/{worker}")] {
        let page = daemon.get(path);
        assert!(page.contains("pss") && !page.contains("secret"), "{path}");
    }

    let text = daemon.query("scale=KB");
    let rows = text.lines().skip_while(|line| !line.starts_with("Host:")).skip(1);
    let sizes =
        rows.map_while(|row| row.rsplit_once(": ")?.1.strip_suffix("KB")?.parse::<u64>().ok());
    let meminfo = fs::read_to_string("/proc/meminfo").unwrap();
    assert_eq!(
        sizes.sum::<u64>().to_string(),
        meminfo.split_whitespace().nth(1).unwrap(),
        "{text}"
    );
    assert!(text.contains("No process owns"), "{text}");
    println!("{text}");
}
