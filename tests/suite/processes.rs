//! Whatever a process does and wherever it runs, its figures are right or the gap is reported.

use std::fs;
use std::process::Command;

use nmt_trace_tests::{
    Books, MIB, Program, Subject, Trace, children, eventually, stdout_of, tracer_path,
};
use serde_json::json;

fn hold(size: u64) -> Command {
    let mut command = Program::new("hold.c").command();
    command.arg(size.to_string());
    command
}

fn lifecycle(case: &str) -> Command {
    let mut command = Program::new("lifecycle.c").command();
    command.arg(case);
    command
}

fn wrapped<'a>(wrapper: &'a mut Command, inner: &Command) -> &'a mut Command {
    wrapper.arg(inner.get_program()).args(inner.get_args())
}

/// Attaches to `pid`, which is `subject` or its child, and checks one step of `hold 3 MiB`.
fn assert_sees_one_block(subject: &mut Subject, pid: u32) {
    let trace = Trace::attach(pid, &[]);
    subject.step();
    let books = trace.stop().process(pid);
    books.assert_exact();
    books.assert_balanced();
    assert_eq!([books.of("hold", "malloc.bytes"), books.total("malloc.count")], [3 * MIB, 1]);
}

/// Pid and mount namespaces of the test's own, with their own /proc.
struct Container(Subject);

impl Container {
    fn unshare() -> Command {
        let mut unshare = Command::new("unshare");
        unshare.args(["--pid", "--mount-proc", "--fork", "--kill-child"]);
        unshare
    }

    fn create() -> Self {
        Self(Subject::start(wrapped(&mut Self::unshare(), &hold(1))))
    }

    fn enter(&self) -> Command {
        let mut nsenter = Command::new("nsenter");
        nsenter.args(["--pid", "--mount", "--target", &children(self.0.pid())[0].to_string()]);
        nsenter
    }

    fn trace(&self, pids: &str) -> Trace {
        let options = ["--format", "json", "--interval", "100ms", "--pid", pids];
        Trace::start(self.enter().arg(tracer_path()).args(options))
    }
}

#[test]
fn a_target_with_its_own_namespaces_and_libc_is_traced_under_our_pid_for_it() {
    // The copies have the paths of the host's files, in a root that only the target can see.
    let script = r#"mount -t tmpfs root "$0" && cp "$1" "$0/hold" &&
        cp --parents $(ldd "$1" | grep -o '/[^ ]*') "$0" && exec chroot "$0" /hold "$2""#;
    for compiler in ["gcc", "musl-gcc"] {
        let root = tempfile::tempdir().unwrap();
        let program = Program::new("hold.c").compiler(compiler).build();
        let script = match compiler {
            "gcc" => script.to_owned(),
            _ => script.replace("$(ldd \"$1\" | grep -o '/[^ ]*')", "/lib/ld-musl-x86_64.so.1"),
        };
        let mut command = Container::unshare();
        command
            .args(["sh", "-c", &script])
            .args([root.path(), &program])
            .arg((3 * MIB).to_string());
        let mut subject = Subject::start(&mut command);
        assert_eq!(subject.at, "1");
        let pid = children(subject.pid())[0];
        assert_sees_one_block(&mut subject, pid);
    }
}

#[test]
fn the_tracer_works_inside_a_container() {
    let container = Container::create();
    let mut subject = Subject::start(wrapped(&mut container.enter(), &hold(3 * MIB)));
    let trace = container.trace(&subject.at);
    let pid = subject.step().parse().unwrap();
    subject.finish();
    let books = trace.wait().process(pid);
    books.assert_exact();
    assert_eq!(books.of("hold", "malloc.bytes"), 3 * MIB);
    assert_eq!(books["exited"], true);
}

#[test]
fn a_reused_pid_is_not_taken_for_the_old_process() {
    let container = Container::create();
    let mut old = Subject::start(wrapped(&mut container.enter(), &hold(3 * MIB)));
    let mut trace = container.trace(&format!("1,{}", old.at));
    let pid: u32 = old.step().parse().unwrap();
    old.finish();

    let script = format!(r#"echo {} > /proc/sys/kernel/ns_last_pid; "$0" "$1"; exit"#, pid - 1);
    let mut new =
        Subject::start(wrapped(container.enter().args(["sh", "-c", &script]), &hold(50 * MIB)));
    assert_eq!(new.step(), pid.to_string());
    let books = trace.now().process(pid);
    assert_eq!(books["exited"], true);
    assert_eq!(books.total("malloc.bytes"), 3 * MIB);
    assert!(books.total("reserved") < 50 * MIB);
}

#[test]
fn binaries_deleted_or_replaced_since_the_start_are_traced() {
    let directory = tempfile::tempdir().unwrap();
    let [program, libc] = ["hold", "libc.so.6"].map(|name| directory.path().join(name));
    // Copied by another process: a descriptor of ours could leak into a fork and make the file busy.
    let originals = [Program::new("hold.c").build(), "/lib/x86_64-linux-gnu/libc.so.6".into()];
    stdout_of(Command::new("cp").args(originals).arg(directory.path()));
    let mut command = Command::new(&program);
    command.arg((3 * MIB).to_string()).env("LD_LIBRARY_PATH", directory.path());
    let mut subject = Subject::start(&mut command);
    fs::remove_file(program).unwrap();
    fs::remove_file(&libc).unwrap();
    fs::copy("/lib/x86_64-linux-gnu/libm.so.6", libc).unwrap();
    let pid = subject.pid();
    assert_sees_one_block(&mut subject, pid);
}

#[test]
fn several_targets_keep_separate_books() {
    let mut subjects = [1000, 2000].map(|size| Subject::start(&mut hold(size)));
    let pids = subjects.each_ref().map(|subject| subject.pid());
    let mut tracer = nmt_trace_tests::nmt_trace();
    let trace =
        Trace::start(tracer.args(["--format=json", &format!("--pid={},{}", pids[0], pids[1])]));
    for subject in &mut subjects {
        subject.step();
    }
    let report = trace.stop();
    assert_eq!(pids.map(|pid| report.process(pid).total("malloc.bytes")), [1000, 2000]);
}

#[test]
fn two_tracers_on_one_process_agree() {
    let mut subject = Subject::start(&mut hold(1000));
    let traces = [(); 2].map(|()| Trace::attach(subject.pid(), &[]));
    subject.step();
    assert_eq!(traces.map(|trace| trace.stop().books().total("malloc.bytes")), [1000; 2]);
}

/// The blocks of 1 MiB: threads, and their cancellation, keep a few small ones too.
fn mebibytes(books: &Books) -> u64 {
    books.total("malloc.bytes") / MIB
}

#[test]
fn threads_are_counted_after_the_main_thread_has_exited() {
    let mut subject = Subject::start(&mut lifecycle("main_thread_exits"));
    let mut trace = Trace::watch(subject.pid(), &[]);
    subject.step();
    let books = trace.now().books();
    books.assert_exact();
    assert_eq!(mebibytes(&books), 150);

    // The probes hung on the main thread. A snapshot waits for them to be on another.
    assert_eq!(subject.step(), "without the main thread");
    eventually("the probes to move", || (trace.now().books().lost() != 0).then_some(()));
    subject.step();
    let books = trace.stop().books();
    assert_eq!(books["exited"], false);
    assert_eq!((mebibytes(&books), &books["lost"]), (300, &json!({ "probed_thread_ended": 1 })));
    assert!(books.total("reserved") > 300 * MIB);
}

#[test]
fn threads_that_die_together_are_no_loss_whichever_goes_first() {
    let mut subject = Subject::start(&mut lifecycle("main_thread_exits"));
    let trace = Trace::attach(subject.pid(), &[]);
    subject.step();
    subject.process.signal(libc::SIGKILL);
    let books = trace.wait().books();
    books.assert_exact();
    assert_eq!(mebibytes(&books), 150);
}

#[test]
fn a_process_whose_main_thread_has_exited_can_be_attached() {
    let mut subject = Subject::start(&mut lifecycle("main_thread_exits"));
    subject.step();
    subject.step();
    let trace = Trace::attach(subject.pid(), &[]);
    subject.step();
    let books = trace.stop().books();
    assert_eq!(books["exited"], false);
    assert_eq!(mebibytes(&books), 150);
    assert!(books.total("reserved") > 300 * MIB);
}

#[test]
fn probes_move_on_when_the_worker_that_they_hang_on_ends() {
    let mut subject = Subject::start(&mut lifecycle("threads_end_in_turn"));
    let mut trace = Trace::watch(subject.pid(), &[]);
    subject.step();
    eventually("the thread's end", || (trace.now().books()["threads"] == 1).then_some(()));
    trace.now();
    subject.step();
    let books = trace.stop().books();
    assert_eq!((mebibytes(&books), &books["lost"]["probed_thread_ended"]), (1, &1.into()));
}

#[test]
fn a_program_that_came_and_went_between_two_execs_leaves_no_mark() {
    // Its heap lies below the next program's in about half of all runs.
    let start = |_| Subject::start(wrapped(lifecycle("exec").arg("/usr/bin/env"), &hold(1000)));
    let mut subjects = Vec::from_iter((0..8).map(start));
    let pids = Vec::from_iter(subjects.iter().map(|it| it.pid().to_string())).join(",");
    let trace = Trace::attach(subjects[0].pid(), &["--level", "maps", "--pid", &pids]);
    trace.process.signal(libc::SIGSTOP);
    for subject in &mut subjects {
        (0..3).for_each(|_| _ = subject.step());
    }
    trace.process.signal(libc::SIGCONT);
    for books in trace.stop().processes() {
        assert_eq!(books["comm"], "hold");
        assert!(books.total("mmap.peak_committed") < 16 * MIB, "{}", books["total"]);
    }
}

#[test]
fn an_exec_starts_the_books_afresh() {
    let mut subject = Subject::start(wrapped(&mut lifecycle("exec"), &hold(1000)));
    let mut trace = Trace::watch(subject.pid(), &[]);
    subject.step();
    assert_eq!(trace.now().books().total("malloc.bytes"), 10 * MIB);
    // An attached process is not held, so its first blocks may outrun the probes.
    let books = eventually("a block of the new program", || {
        subject.step();
        Some(trace.now().books()).filter(|books| books.of_or_zero("hold", "malloc.count") > 0)
    });
    assert_eq!(books["comm"], "hold");
    assert_eq!(books.total("malloc.bytes"), 1000 * books.total("malloc.count"));
    assert!(books.total("malloc.peak_bytes") < MIB);
    books.assert_balanced();
}

fn launched_fork(command: &Command) -> Vec<u64> {
    let report = Trace::launch(&["--follow-forks"], command);
    assert!(report.status.success(), "{}", report.stderr);
    report.processes().iter().for_each(Books::assert_exact);
    let mut bytes =
        Vec::from_iter(report.processes().iter().map(|books| books.total("malloc.bytes")));
    bytes.sort();
    bytes
}

#[test]
fn a_launched_fork_has_exact_books_of_its_own() {
    assert_eq!(launched_fork(&lifecycle("fork_at_once")), [5 * MIB, 10 * MIB]);
}

#[test]
fn a_launched_fork_that_execs_starts_afresh() {
    assert_eq!(launched_fork(wrapped(&mut lifecycle("fork_at_once"), &hold(1))), [0, 10 * MIB]);
}

#[test]
fn an_attached_fork_is_followed_and_its_gap_reported() {
    let mut subject = Subject::start(&mut lifecycle("fork_in_steps"));
    let mut trace = Trace::watch(subject.pid(), &["--follow-forks"]);
    let child: u32 = subject.step().parse().unwrap();
    eventually("the child's probes", || {
        let probed = |books: &Books| books["pid"] == child && books["malloc_state"] == "exact";
        trace.now().processes().into_iter().find(probed)
    });
    subject.step();
    let report = trace.stop();
    assert_eq!(report.process(subject.pid()).total("malloc.bytes"), 10 * MIB);
    assert_eq!(report.process(child).total("malloc.bytes"), 5 * MIB);
    assert!(report.process(child).lost() > 0);
    report.process(child).assert_balanced();
}

#[test]
fn a_fork_that_is_not_followed_leaves_the_parents_books_alone() {
    let mut subject = Subject::start(&mut lifecycle("fork_in_steps"));
    let trace = Trace::attach(subject.pid(), &[]);
    while subject.step() != "done" {}
    let books = trace.stop().books();
    books.assert_exact();
    assert_eq!([books.total("malloc.bytes"), books.total("malloc.count")], [10 * MIB, 1]);
}

#[test]
fn a_killed_target_leaves_its_last_books() {
    let mut subject = Subject::start(&mut hold(3 * MIB));
    let trace = Trace::attach(subject.pid(), &[]);
    subject.step();
    let size = nmt_trace_tests::proc_bytes(subject.pid(), "status", "VmSize");
    subject.process.signal(libc::SIGKILL);
    let report = trace.wait();
    assert!(report.status.success(), "{}", report.stderr);
    let books = report.books();
    assert_eq!(books["exited"], true);
    assert_eq!(books.of("hold", "malloc.bytes"), 3 * MIB);
    // The kernel adds its page for the probes with no syscall.
    assert!(
        books.total("reserved").abs_diff(size) <= 8192,
        "{} of {size}",
        books.total("reserved")
    );
    books.assert_sums();
}
