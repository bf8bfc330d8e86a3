//! The target comes to no harm, whatever happens to the tracer.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nmt_trace_tests::{
    Books, Lines, MIB, Program, Spawned, Subject, Trace, children, eventually, nmt_trace,
    stdout_of, target_dir,
};
use serde_json::Value;

fn churn(threads: u32, rest_micros: u32) -> Subject {
    let arguments = [threads, rest_micros].map(|number| number.to_string());
    Subject::start(Program::new("churn.c").flags(&["-fno-builtin"]).command().args(arguments))
}

/// The ids of the BPF objects of one kind (`map`, `prog`, `link`) that a process holds open.
fn held(pid: u32, kind: &str) -> BTreeSet<u64> {
    let files = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
    let text =
        String::from_iter(files.filter_map(|file| fs::read_to_string(file.ok()?.path()).ok()));
    let field = format!("{kind}_id:");
    text.lines().filter_map(|line| line.strip_prefix(&field)?.trim().parse().ok()).collect()
}

fn bpftool(arguments: &[&str]) -> Value {
    let output = Command::new("bpftool").arg("--json").args(arguments).output().expect("bpftool");
    serde_json::from_slice(&output.stdout).unwrap()
}

fn in_kernel(kind: &str, id: u64) -> bool {
    bpftool(&[kind, "show", "id", &id.to_string()])["id"] == id
}

#[test]
fn a_killed_tracer_leaves_nothing_in_the_target_or_the_kernel() {
    let mut subject = churn(2, 200);
    let mut trace = Trace::attach(subject.pid(), &[]);
    assert_eq!(subject.step(), "probed");
    let objects = ["prog", "map", "link"].map(|kind| (kind, held(trace.process.pid(), kind)));
    assert!(objects.iter().all(|(kind, ids)| ids.first().is_some_and(|&id| in_kernel(kind, id))));
    trace.process.signal(libc::SIGKILL);
    trace.process.wait();
    assert_eq!(subject.step(), "clean");
    for (kind, ids) in objects {
        for id in ids {
            eventually("the kernel to let go", || (!in_kernel(kind, id)).then_some(()));
        }
    }
}

#[test]
fn the_tracer_can_be_killed_at_any_moment_of_an_attach_or_a_detach() {
    let mut subject = churn(2, 200);
    let started = Instant::now();
    let trace = Trace::attach(subject.pid(), &[]);
    let attaching = started.elapsed();
    trace.stop();
    let detaching = started.elapsed() - attaching;
    let mut left_probed = 0;
    for sixth in 0..6 {
        let trace = Trace::spawn(nmt_trace().args(["--pid", &subject.pid().to_string()]));
        std::thread::sleep(attaching * (sixth + 1) / 6);
        trace.process.signal(libc::SIGKILL);
        assert_eq!(trace.wait().status.signal(), Some(libc::SIGKILL));
        left_probed += u32::from(!is_clean_or_gets_so(&mut subject));
    }
    for third in 0..3 {
        let trace = Trace::attach(subject.pid(), &[]);
        trace.process.signal(libc::SIGINT);
        std::thread::sleep(detaching * third / 3);
        trace.process.signal(libc::SIGKILL);
        trace.wait();
        left_probed += u32::from(!is_clean_or_gets_so(&mut subject));
    }
    assert!(left_probed <= 2, "{left_probed} of 9 kills left breakpoints");
}

/// A kill in the instant in which the kernel writes to the target leaves a breakpoint there. The
/// target must live on, and the next trace must clear it. Returns whether there was none.
fn is_clean_or_gets_so(subject: &mut Subject) -> bool {
    let was_clean = subject.step() == "clean";
    if !was_clean {
        Trace::attach(subject.pid(), &[]).stop();
        assert_eq!(subject.step(), "clean");
    }
    was_clean
}

#[test]
fn a_launched_command_outlives_a_tracer_killed_at_any_moment() {
    let program = Program::new("restless.c").build();
    for millis in [0, 2, 8, 30, 100, 200, 400, 800] {
        let mut command = nmt_trace();
        command.args(["--follow-forks", "--"]).arg(&program);
        let mut tracer = Spawned::start(
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()),
        );
        let mut stdout = Lines::new(tracer.child.stdout.take().unwrap());
        eventually("the command's exec", || {
            let exe = |pid: &u32| fs::read_link(format!("/proc/{pid}/exe")).ok();
            children(tracer.pid()).iter().filter_map(exe).find(|exe| *exe == program)
        });
        std::thread::sleep(Duration::from_millis(millis));
        tracer.signal(libc::SIGKILL);
        assert_eq!(stdout.read().as_deref(), Some("survived"), "killed after {millis} ms");
    }
}

#[test]
fn an_attached_process_is_neither_stopped_nor_ptraced() {
    let switches = |pid: u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let facts = ["State:", "TracerPid:", "voluntary_ctxt_switches:"];
        String::from_iter(
            status.lines().filter(|line| facts.iter().any(|fact| line.starts_with(fact))),
        )
    };
    let subject = Subject::start(Program::new("hold.c").command().arg("1"));
    let waiting = || fs::read_to_string(format!("/proc/{}/syscall", subject.pid())).unwrap();
    eventually("the subject to block in read", || waiting().starts_with("0 ").then_some(()));
    let asleep = switches(subject.pid());
    Trace::attach(subject.pid(), &["--level", "detail"]).stop();
    // Even the shortest stop would have woken it.
    assert_eq!(switches(subject.pid()), asleep);
}

#[test]
fn a_failed_new_is_caught_as_when_untraced() {
    for allocator in ["", "libjemalloc.so.2", "libtcmalloc_minimal.so.4"] {
        let mut command = Program::new("bad_alloc.cpp").command();
        command.env("LD_PRELOAD", allocator).stderr(Stdio::null());
        assert_eq!(Subject::start(&mut command).step(), "caught 100", "untraced {allocator}");

        let mut subject = Subject::start(&mut command);
        let trace = Trace::attach(subject.pid(), &[]);
        assert_eq!(subject.step(), "caught 100", "{allocator}");
        subject.step();
        let books = trace.stop().books();
        books.assert_exact();
        assert_eq!(books.of("bad_alloc", "malloc.bytes"), 3 * MIB, "{allocator}");
    }
}

/// Debian's mimalloc is built as C, and cannot throw.
#[test]
fn a_failed_new_under_mimalloc_ends_as_when_untraced() {
    let statuses = [false, true].map(|traced| {
        let mut command = Program::new("bad_alloc.cpp").command();
        let mut subject = Subject::start(command.env("LD_PRELOAD", "libmimalloc.so.2"));
        let trace = traced.then(|| Trace::attach(subject.pid(), &[]));
        subject.resume();
        let status = subject.finish();
        if let Some(trace) = trace {
            assert_eq!(trace.wait().books()["exited"], true);
        }
        status.signal()
    });
    assert_eq!(statuses, [Some(libc::SIGABRT); 2]);
}

fn go_books(variant: &str) -> Books {
    let program: PathBuf = target_dir().join(format!("subjects/go/{variant}"));
    stdout_of(
        Command::new("go")
            .current_dir(Program::source("gopher"))
            .env("GOCACHE", target_dir().join("subjects/go/cache"))
            .args(["build", "-o"])
            .arg(&program)
            .args(["main.go", &format!("{variant}.go")]),
    );
    let mut subject = Subject::start(&mut Command::new(program));
    let trace = Trace::attach(subject.pid(), &["--level", "detail"]);
    assert_eq!(subject.step(), "done");
    let books = trace.stop().books();
    assert!(subject.finish().success());
    assert!(books.total("mmap.committed") > 64 * MIB);
    books.assert_sums();
    books
}

#[test]
fn a_pure_go_program_survives_and_shows_its_mappings() {
    assert_eq!(go_books("pure")["malloc_state"], "untraced");
}

#[test]
fn a_go_program_with_cgo_survives_and_its_c_blocks_are_counted() {
    // New threads keep a few small blocks too.
    assert_eq!(go_books("foreign").of("foreign", "malloc.bytes") / MIB, 8);
}

#[test]
fn the_cost_is_reported_and_a_neighbour_on_the_same_libc_bears_none() {
    let (mut subject, mut neighbour) = (churn(1, 200), churn(1, 200));
    let trace = Trace::attach(subject.pid(), &[]);
    assert_eq!([subject.step(), neighbour.step()], ["probed", "clean"]);
    let report = trace.stop();
    let books = report.books();
    let cost = |field: &str| books["cost"][field].as_u64().unwrap();
    assert!(cost("probe_hits") >= books.total("malloc.allocations") && cost("probe_hits") > 0);
    assert!(cost("cpu_nanos") > cost("probe_hits"));
    assert!(report.text(&[]).to_lowercase().contains("cost"));
    assert_eq!(subject.step(), "clean");
}

#[test]
fn a_costly_trace_is_warned_of_with_the_cheaper_options() {
    let subject = churn(4, 0);
    let mut trace = Trace::attach(subject.pid(), &[]);
    // The warning may have come before the word that the probes are live.
    let earlier =
        trace.stderr.seen.lines().find(|line| line.contains("--budget")).map(String::from);
    assert!(earlier.unwrap_or_else(|| trace.stderr.wait_for("--budget")).contains("--level maps"));
    assert_eq!(trace.stop().books()["malloc_state"], "exact");
}

#[test]
fn frozen_books_give_their_blocks_back_to_the_kernel() {
    let mut subject = Subject::start(Program::new("stress.c").command().args(["blocks", "300000"]));
    // With more room, a second table could be made, and its buckets stay.
    let options = ["--max-overhead", "10%", "--max-blocks", "500000"];
    let mut trace = Trace::watch(subject.pid(), &options);
    let in_kernel = |trace: &mut Trace| trace.now().json["tracer"]["kernel_bytes"].as_u64();
    let empty = in_kernel(&mut trace).expect("Linux 6.4 or later");
    while subject.step() == "filling" {}
    eventually("the step down", || (trace.now().books()["malloc_state"] == "frozen").then_some(()));
    // A block takes more than twice this.
    let allowed = empty + 30 * trace.now().books().total("malloc.count");
    eventually("the blocks to go", || in_kernel(&mut trace).filter(|&bytes| bytes < allowed));
}

#[test]
fn past_max_overhead_the_probes_go_and_the_figures_freeze() {
    let mut command = Program::new("churn.c").flags(&["-fno-builtin"]).command();
    // Calls made while the probes go in could use up the allowance, with none of them counted.
    let mut subject = Subject::start(command.args(["1", "0", "wait"]));
    let mut trace = Trace::watch(subject.pid(), &["--max-overhead", "0.5%"]);
    subject.step();
    eventually("the step down", || (trace.now().books()["malloc_state"] == "frozen").then_some(()));
    eventually("the probes to go", || (subject.step() == "clean").then_some(()));
    let frozen = trace.now().books();
    subject.step();
    let report = trace.stop();
    assert!(frozen.total("malloc.allocations") > 0);
    assert_eq!(report.books()["total"]["malloc"], frozen["total"]["malloc"]);
    assert_eq!(report.books()["level"], "maps");
    assert!(report.stderr.contains("overhead"), "{}", report.stderr);
    assert!(report.text(&[]).to_lowercase().contains("frozen"));
    report.books().assert_sums();
}

/// The tracer's links, and the entries of its hash maps.
fn holdings(tracer: u32) -> (usize, usize) {
    let maps = held(tracer, "map").into_iter().map(|id| id.to_string());
    let hashes = maps.filter(|id| bpftool(&["map", "show", "id", id])["type"] == "hash");
    let entries =
        hashes.map(|id| bpftool(&["map", "dump", "id", &id]).as_array().map_or(0, Vec::len));
    (held(tracer, "link").len(), entries.sum())
}

#[test]
fn fifty_processes_come_and_go_and_leave_nothing() {
    let mut subject = Subject::start(Program::new("lifecycle.c").command().arg("crowd"));
    let mut trace = Trace::watch(subject.pid(), &["--follow-forks"]);
    let tracer = trace.process.pid();
    let before = holdings(tracer);
    subject.step();
    eventually("probes in every child", || {
        let processes = trace.now().processes();
        (processes.iter().filter(|books| books["malloc_state"] == "exact").count() == 51)
            .then_some(())
    });
    subject.step();
    let crowded = holdings(tracer);
    assert!(crowded.0 > before.0 && crowded.1 >= before.1 + 1000, "{before:?}, then {crowded:?}");
    subject.step();
    // At the start, the few links and entries of the calibration may still be on their way out.
    // The parent's own thread may have gained an entry or two.
    eventually("the links and entries to go", || {
        Some(holdings(tracer)).filter(|now| now.0 <= before.0 && now.1 <= before.1 + 2)
    });
    trace.process.signal(libc::SIGTERM);
    let report = trace.wait();
    assert!(report.status.success(), "{}", report.stderr);
    let gone = report.processes().into_iter().filter(|books| books["exited"] == true);
    assert_eq!(Vec::from_iter(gone.map(|books| books.total("malloc.bytes"))), [20_000; 50]);
}

#[test]
fn names_from_the_target_cannot_reach_the_terminal_as_escapes() {
    let name = "a\x1b]0;x\x07\u{9b}2J\rb";
    let soname = format!("lib{name}.so");
    let library = Program::new("keeper.cpp").flags(&["-DBLOCKS=2"]).library(&soname).build();
    let mut host = Program::new("plugin_host.cpp").named(name).command();
    let mut subject = Subject::start(host.arg("call").arg(library));
    let pid = subject.pid().to_string();
    let trace = Trace::start(nmt_trace().args(["-v", "--level", "detail", "--pid", &pid]));
    subject.step();
    let attached = trace.stop();
    assert!(attached.stdout.contains("2J"), "{}", attached.stdout);
    let launched = Trace::spawn(nmt_trace().arg("--").arg(host.get_program()).arg("load")).wait();
    let missing = Trace::spawn(nmt_trace().args(["--", name])).wait();
    for output in [attached.stdout, attached.stderr, launched.stderr, missing.stderr] {
        assert!(!output.is_empty());
        assert!(!output.chars().any(|c| c.is_control() && c != '\n' && c != '\t'), "{output:?}");
    }
}
