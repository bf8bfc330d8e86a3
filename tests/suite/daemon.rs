//! One daemon on a cgroup of the test's own: discovery, queries, incidents, and abuse.

use std::ffi::OsStr;
use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Command;

use nmt_trace_tests::{
    Cgroup, Daemon, MIB, Program, Subject, Trace, eventually, http_exchange, http_get, nmt_trace,
    stdout_of,
};
use serde_json::{Value, json};

fn service(cgroup: &Cgroup, name: impl AsRef<OsStr>) -> Subject {
    Subject::start(cgroup.enter(Program::new("service.c").command().arg("steps").arg(name)))
}

/// A daemon on a new cgroup, which already watches one subject there.
fn watched() -> (Daemon, Subject, Cgroup) {
    let cgroup = Cgroup::create();
    let subject = service(&cgroup, "web");
    (Daemon::on(&cgroup, &[]), subject, cgroup)
}

#[track_caller]
fn refusal(command: &mut Command, status: i32) -> String {
    let report = Trace::spawn(command).wait();
    assert_eq!(report.status.code(), Some(status), "{}", report.stderr);
    report.stderr
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[test]
fn finds_new_processes_below_the_cgroup_and_forgets_the_dead() {
    let (daemon, mut first, cgroup) = watched();
    let unit = cgroup.child("shop.service");
    let mut second = service(&unit, "worker");
    let _outsider = Subject::start(Program::new("service.c").command().arg("steps"));
    daemon.wait_until_watching(&[first.pid(), second.pid()]);

    second.step();
    let books = daemon.books(second.pid());
    books.assert_balanced();
    assert_eq!((&books["level"], &books["malloc_state"]), (&"maps".into(), &"untraced".into()));
    assert_eq!(books["placement"]["unit"], "shop.service");
    assert_eq!(books.of("service", "mmap.resident"), 32 * MIB);

    first.finish();
    daemon.wait_until_watching(&[second.pid()]);
    let labels = format!(r#"service="shop.service",pid="{}",comm="worker""#, second.pid());
    let metrics = daemon.get("/metrics");
    assert_has(
        &metrics,
        &format!("nmt_resident_bytes{{{labels},category=\"service\"}} {}\n", 32 * MIB),
    );
    assert_has(&metrics, &format!("nmt_threads{{{labels}}} 1\n"));
    assert!(!metrics.contains("\"web\""), "{metrics}");
    let page = format!("/v1/processes/{}", first.pid());
    eventually("a 404", || http_get(daemon.port, &page).filter(|(status, _)| *status == 404));
    assert_eq!(fs::read_dir(daemon.home.path().join("state")).unwrap().count(), 0);
}

#[test]
fn answers_as_jcmd_does_and_changes_level() {
    let (daemon, mut subject, _cgroup) = watched();
    let pid = subject.pid();
    let diff = format!("{pid} summary.diff scale=MB");
    assert_has(&refusal(&mut daemon.query_command(&diff), 1), "no baseline yet");
    assert_has(&refusal(&mut daemon.query_command("1 summary"), 1), "does not watch process 1");
    assert_has(&refusal(&mut daemon.query_command("1 sumary"), 2), "unknown word");

    assert_has(&daemon.query(&format!("{pid} baseline")), "Baseline taken");
    daemon.query("baseline");
    subject.step();
    assert_has(&daemon.query(&diff), "service (reserved=32MB +32MB, committed=32MB +32MB");
    assert_has(&daemon.query("summary.diff scale=MB"), "resident=32MB +32MB)");
    assert_has(&daemon.query(""), "processes #1");

    daemon.query(&format!("{pid} level=detail"));
    daemon.query(&format!("{pid} baseline"));
    subject.step();
    assert_has(&daemon.query(&format!("{pid} detail")), "remember_request");
    assert_has(&daemon.query(&format!("{pid} detail.diff")), "remember_request");
    assert!(!daemon.query(&format!("{pid} summary")).contains("remember_request"));
    assert_eq!(daemon.books(pid).of("service", "malloc.bytes"), 3 * MIB);
    let committed = format!(
        "nmt_committed_bytes{{service=\"web\",pid=\"{pid}\",comm=\"web\",category=\"service\"}}"
    );
    assert_has(&daemon.get("/metrics"), &format!("{committed} {}\n", 32 * MIB));

    for path in ["/debug/pprof/heap".to_owned(), format!("/debug/pprof/heap?pid={pid}")] {
        let profile = daemon.home.path().join("heap.gz");
        fs::write(&profile, http_get(daemon.port, &path).unwrap().1).unwrap();
        assert_has(&stdout_of(Command::new("zcat").arg(profile)), "remember_request");
    }
    let page = daemon.get(&format!("/v1/processes/{pid}"));
    assert!(!page.contains("regions") && !page.contains("\"start\""), "{page}");

    daemon.query(&format!("{pid} baseline"));
    daemon.query(&format!("{pid} level=summary"));
    let across = daemon.query(&diff);
    assert!(
        across.contains("only mappings are compared") && !across.contains("malloc="),
        "{across}"
    );

    daemon.query(&format!("{pid} level=maps"));
    subject.step();
    let books = daemon.books(pid);
    assert_eq!(books["level"], "maps");
    assert_ne!(books["malloc_state"], "exact");
    assert_eq!(books.of("service", "mmap.committed"), 32 * MIB);
}

#[test]
fn a_growers_mappings_have_stacks_until_it_has_long_been_calm() {
    let cgroup = Cgroup::create();
    let mut subject =
        Subject::start(cgroup.enter(Program::new("service.c").command().arg("spurt")));
    let daemon = Daemon::on(&cgroup, &["--growth-window=6s", "--min-growth=4M"]);
    let mut with_stacks = || {
        subject.step();
        let books = daemon.books(subject.pid());
        let sites = books["sites"].as_array().expect("sites").iter();
        sites.filter_map(|site| site["mmap"]["committed"].as_u64()).sum::<u64>()
    };
    let grown = with_stacks();
    assert!(grown > MIB && with_stacks() > grown);
    eventually("the stacks to end", || (with_stacks() == with_stacks()).then_some(()));
    assert_has(&daemon.query(&format!("{} detail", subject.pid())), "grow_pool");
}

#[test]
fn keeps_the_last_figures_of_the_killed() {
    let (mut daemon, mut subject, cgroup) = watched();
    subject.step();
    daemon.books(subject.pid());
    subject.process.signal(libc::SIGKILL);
    let (line, books) = daemon.saved("was killed by SIGKILL");
    assert_has(&line, &format!("_SIGKILL_{}_web.json", subject.pid()));
    assert_eq!((&books["exited"], &books["exit"]["signal"]), (&true.into(), &9.into()));
    assert_eq!(books["exit"]["oom_killed"], false);
    assert_eq!(books.of("service", "mmap.resident"), 32 * MIB);
    assert!(cgroup.path().ends_with(&books["placement"]["cgroup"].as_str().unwrap()[1..]));
    assert_has(&daemon.get("/metrics"), "nmt_kills_total{cause=\"signal\"} 1\n");
}

#[test]
fn survives_a_full_disk() {
    let cgroup = Cgroup::create();
    let (first, second) = (service(&cgroup, "first"), service(&cgroup, "second"));
    let home = tempfile::tempdir().unwrap();
    let inner = Daemon::command(home.path(), &["--cgroup", cgroup.path().to_str().unwrap()]);
    let fill = r#"mkdir "$0" && mount -t tmpfs -o size=64k,mode=700 none "$0" &&
                  head -c 64k /dev/zero > "$0/ballast" && exec "$@""#;
    let state = home.path().join("state");
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", fill]).arg(&state);
    let mut daemon = Daemon::run(command.arg(inner.get_program()).args(inner.get_args()), home);

    first.process.signal(libc::SIGKILL);
    assert_has(&daemon.trace.stderr.wait_for("cannot save"), "No space left");
    assert_has(&daemon.get("/metrics"), "nmt_save_failures_total 1\n");
    let state = format!("/proc/{}/root{}", daemon.pid(), state.display());
    daemon.trace.stderr.wait_for("may not outlast a restart");
    assert_eq!(fs::read_dir(&state).unwrap().count(), 1, "no partial file stays");
    assert_has(&daemon.query("incidents"), "was killed by SIGKILL");

    fs::remove_file(format!("{state}/ballast")).unwrap();
    second.process.signal(libc::SIGKILL);
    assert_has(&daemon.trace.stderr.wait_for("second"), "; saved ");
}

#[test]
fn incidents_outlast_a_restart_and_lead_to_their_snapshots() {
    let (mut daemon, killed, cgroup) = watched();
    let mut failing = service(&cgroup, "failing");
    daemon.wait_until_watching(&[killed.pid(), failing.pid()]);
    assert_eq!(daemon.query("incidents"), "No incidents.\n");
    failing.process.signal(libc::SIGTERM);
    failing.process.wait();
    daemon.saved("was killed by SIGTERM");
    killed.process.signal(libc::SIGKILL);
    daemon.saved("was killed by SIGKILL");

    let Daemon { trace, home, .. } = daemon;
    trace.stop();
    let mut again = Daemon::command(home.path(), &["--cgroup", cgroup.path().to_str().unwrap()]);
    let daemon = Daemon::run(&mut again, home);
    let incidents: Value = daemon.get("/v1/incidents").parse().unwrap();
    assert_eq!(daemon.query("incidents --format json").parse::<Value>().unwrap(), incidents);
    let fields = |at: usize| ["kind", "pid", "comm", "service"].map(|it| incidents[at][it].clone());
    assert_eq!(json!(fields(0)), json!(["signal", killed.pid(), "web", "web"]));
    assert_eq!(json!(fields(1)), json!(["signal", failing.pid(), "failing", "failing"]));

    let path = incidents[0]["snapshot"].as_str().unwrap();
    assert_has(&daemon.query("incidents"), &format!("nmt-trace report {path}"));
    assert_has(&refusal(&mut daemon.query_command(&killed.pid().to_string()), 1), path);
    let report = stdout_of(nmt_trace().arg("report").arg(daemon.home.path().join("state")));
    assert!(report.starts_with(&format!("{}:", killed.pid())), "{report}");
    fs::remove_file(path).unwrap();
    assert!(!daemon.get("/v1/incidents").contains(path));
}

#[test]
fn hostile_names_stay_text() {
    let cgroup = Cgroup::create();
    let unit = cgroup.child("a\"\\{é}.service");
    let names: [&[u8]; 4] = [b"\"} 1\nup 0\n#", b"\x1b[2J\xff\xfe) Z", b"../../x", b""];
    let subjects = names.map(|name| service(&cgroup, OsStr::from_bytes(name)));
    let in_unit = service(&unit, "unit");
    let mut daemon = Daemon::on(&cgroup, &[]);
    let pids: Vec<_> = subjects.iter().chain([&in_unit]).map(Subject::pid).collect();
    daemon.wait_until_watching(&pids);

    let metrics = daemon.home.path().join("metrics");
    fs::write(&metrics, daemon.get("/metrics")).unwrap();
    stdout_of(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(fs::File::open(&metrics).unwrap()),
    );
    let mut shown = fs::read_to_string(metrics).unwrap() + &daemon.query("");
    for subject in &subjects {
        shown += &daemon.query(&subject.pid().to_string());
        subject.process.signal(libc::SIGKILL);
        shown += &daemon.saved("was killed").0;
    }
    assert!(!shown.contains('\x1b') && !shown.contains("\nup 0"), "{shown}");
}

#[test]
fn bad_clients_stall_nothing() {
    let (daemon, mut subject, _cgroup) = watched();
    let dawdle = |_| {
        let mut web = TcpStream::connect((Ipv4Addr::LOCALHOST, daemon.port)).unwrap();
        let mut control = UnixStream::connect(daemon.socket()).unwrap();
        web.write_all(b"GET /metrics HTTP/1.1\r\nHost").unwrap();
        control.write_all(b"{\"request\"").unwrap();
        (web, control)
    };
    let mut dawdlers: Vec<_> = (0..300).map(dawdle).collect();

    let oversized = format!("GET /metrics HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(100_000));
    for (request, status) in [
        (oversized.as_str(), 431),
        ("\0\u{1}\r\n\r\n", 400),
        ("POST /metrics HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", 405),
        ("GET /v1/processes/-1 HTTP/1.0\r\n\r\n", 400),
        ("GET /debug/pprof/heap?pid=x HTTP/1.0\r\n\r\n", 400),
        ("GET /debug/pprof/heap?pid=1 HTTP/1.0\r\n\r\n", 404),
        ("GET /nothing HTTP/1.0\r\n\r\n", 404),
    ] {
        let answer = http_exchange(daemon.port, request.as_bytes());
        assert_eq!(answer.map(|(status, _)| status), Some(status), "{request:.40}");
    }
    let answer = |stream: &mut UnixStream| {
        let mut reply = Vec::new();
        // Unread bytes of the request turn the end of the reply into a reset.
        let _ = stream.read_to_end(&mut reply);
        String::from_utf8(reply).unwrap()
    };
    for (request, cause) in
        [("[]\n".to_owned(), "malformed"), ("x".repeat(9000), "over 4096 bytes")]
    {
        let mut stream = UnixStream::connect(daemon.socket()).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        assert_has(&answer(&mut stream), cause);
    }

    subject.step();
    assert_eq!(daemon.get("/healthz"), "ok\n");
    assert_eq!(daemon.books(subject.pid()).of("service", "mmap.committed"), 32 * MIB);
    assert_has(&daemon.query(""), "processes #1");
    assert_has(&answer(&mut dawdlers.last_mut().unwrap().1), "no request came in time");
}

#[test]
fn only_root_may_ask() {
    let (daemon, _subject, _cgroup) = watched();
    let mode = fs::metadata(daemon.socket()).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    // Even a socket that someone opened up refuses by user id.
    fs::set_permissions(daemon.socket(), fs::Permissions::from_mode(0o666)).unwrap();
    let query = daemon.query_command("");
    let mut nobody = Command::new("setpriv");
    let keep = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"];
    nobody.arg("--reuid=65534").args(keep).arg(query.get_program()).args(query.get_args());
    assert_has(&refusal(&mut nobody, 1), "only root");
}

#[test]
fn a_second_daemon_is_refused_and_a_killed_one_restarts() {
    let (Daemon { trace, home, .. }, mut subject, _cgroup) = watched();
    let mut command = Daemon::command(home.path(), &["--pid", &subject.pid().to_string()]);
    assert_has(&refusal(&mut command, 1), "another daemon is already running");

    trace.process.signal(libc::SIGKILL);
    trace.wait();
    let daemon = Daemon::run(&mut command, home);
    subject.step();
    assert_has(&daemon.query(&format!("{} scale=MB", subject.pid())), "service (reserved=32MB");

    let (socket, mut query) = (daemon.socket(), daemon.query_command(""));
    daemon.trace.stop();
    assert!(!socket.exists());
    assert_has(&refusal(&mut query, 1), "no daemon listens");
    assert_eq!(subject.step(), "allocated");
}

#[test]
fn takes_its_options_from_a_file() {
    let cgroup = Cgroup::create();
    let name = format!("é{}", std::process::id());
    let (chosen, _other) = (service(&cgroup, format!("{name}-a")), service(&cgroup, "other"));
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("\u{feff}comm = [\"{name}-*\"]\r\nlevel = \"summary\"\r\n")).unwrap();
    let daemon = Daemon::start(&["--config", file.path().to_str().unwrap()]);
    daemon.wait_until_watching(&[chosen.pid()]);
    assert_eq!(daemon.books(chosen.pid())["level"], "summary");
}

#[test]
fn refuses_to_watch_nothing() {
    let home = tempfile::tempdir().unwrap();
    for (options, status, cause) in [
        (&[][..], 2, "--cgroup"),
        (&["--cgroup", "/no-such-group"], 1, "is not a cgroup"),
        (&["--pid", "4194304"], 1, "no process 4194304"),
    ] {
        assert_has(&refusal(&mut Daemon::command(home.path(), options), status), cause);
    }
}
