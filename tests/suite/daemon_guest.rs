//! What touches a whole machine, and so runs only under `cargo xtask vm`.

use std::fs;

use nmt_trace_tests::{Cgroup, Daemon, MIB, Program, Subject, eventually, require_guest};

#[test]
#[ignore = "only in a guest"]
fn all_means_every_user_process_but_the_daemon() {
    require_guest();
    // Built first, or the daemon would meet the compiler's processes as they end.
    let mut service = Program::new("service.c").command();
    let daemon = Daemon::start(&["--all"]);
    let mut subject = Subject::start(service.arg("steps"));
    let listed = eventually("the new process", || {
        let pids: Vec<_> = daemon.processes().iter().map(|books| books["pid"].clone()).collect();
        pids.contains(&subject.pid().into()).then_some(pids)
    });
    assert!(
        listed.contains(&1.into()) && listed.contains(&std::process::id().into()),
        "{listed:?}"
    );
    let kthreadd = 2;
    assert!(
        !listed.contains(&kthreadd.into()) && !listed.contains(&daemon.pid().into()),
        "{listed:?}"
    );
    subject.step();
    assert_eq!(daemon.books(subject.pid()).of("service", "mmap.resident"), 32 * MIB);
    assert!(daemon.get("/metrics").contains("nmt_attach_failures_total 0\n"));
    let log = daemon.trace.stop().stderr;
    assert!(!log.contains("tracepoints"), "{log}");
}

#[test]
#[ignore = "only in a guest"]
fn an_oom_kill_leaves_the_last_books() {
    require_guest();
    let cgroup = Cgroup::create();
    fs::write(cgroup.path().join("memory.max"), "64M").unwrap();
    let mut subject = Subject::start(cgroup.enter(Program::new("service.c").command().arg("hog")));
    let mut daemon = Daemon::on(&cgroup, &[]);
    subject.step();
    daemon.books(subject.pid());
    subject.resume();

    let (line, books) = daemon.saved("was killed by the OOM killer");
    assert!(line.contains("_oom_"), "{line}");
    assert!(
        fs::read_to_string(cgroup.path().join("memory.events")).unwrap().contains("oom_kill 1")
    );
    assert_eq!((&books["exit"]["oom_killed"], &books["exit"]["signal"]), (&true.into(), &9.into()));
    let committed = books.of("service", "mmap.committed");
    assert!((56 * MIB..=65 * MIB).contains(&committed), "{committed}");
    assert!(books.of("service", "mmap.resident") >= 32 * MIB);
    assert!(daemon.get("/metrics").contains("nmt_kills_total{cause=\"oom\"} 1\n"));
}
