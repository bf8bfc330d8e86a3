//! The command line as a user meets it: launching, stopping, saving, and bad input.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nmt_trace_tests::{
    Program, Report, Subject, Trace, eventually, nmt_trace, stdout_of, tracer_path,
};

const NOBODY: u32 = 65534;

fn hold() -> Subject {
    Subject::start(Program::new("hold.c").command().arg("1000"))
}

fn run(arguments: &[&str]) -> Report {
    Trace::spawn(nmt_trace().args(arguments)).wait()
}

/// Asserts a failure with one line, which holds `cause`, and nothing traced.
#[track_caller]
fn assert_refused(report: Report, cause: &str) {
    assert_eq!(report.status.code(), Some(1), "{}", report.stderr);
    assert_eq!(
        (report.stdout.as_str(), report.stderr.lines().count()),
        ("", 1),
        "{}",
        report.stderr
    );
    assert!(report.stderr.starts_with("nmt-trace: "), "{}", report.stderr);
    assert!(report.stderr.contains(cause), "no {cause:?} in {}", report.stderr);
}

#[test]
fn a_launched_command_keeps_its_stdout_and_the_report_goes_to_stderr() {
    let report = run(&["--", "echo", "--pid", "a  b"]);
    assert!(report.status.success(), "{}", report.stderr);
    assert_eq!(report.stdout, "--pid a  b\n");
    assert!(report.stderr.contains("nmt-trace: tracing"), "{}", report.stderr);
    assert!(report.stderr.contains("Native Memory Tracking:"), "{}", report.stderr);
}

#[test]
fn a_launched_commands_failure_is_passed_on() {
    for (script, status) in [("exit 42", 42), ("kill -TERM $$", 143), ("kill -KILL $$", 137)] {
        let report = Trace::launch(&[], Command::new("sh").args(["-c", script]));
        assert_eq!(report.status.code(), Some(status), "{}", report.stderr);
        assert_eq!(report.books()["exited"], true);
    }
}

#[test]
fn a_launched_command_starts_as_it_would_untraced() {
    // The shell reads its own status: while it starts a child, it blocks every signal.
    let signals = "while read line; do case $line in Sig[BI]*) echo $line; esac; done";
    let script =
        ["-c", &format!("{signals} < /proc/$$/status; ls /proc/$$/fd; ulimit -n; ulimit -l")];
    let report = run(&[&["--", "sh"], &script[..]].concat());
    assert_eq!(report.stdout, Trace::spawn(Command::new("sh").args(script)).wait().stdout);
}

#[test]
fn under_sudo_the_command_runs_as_the_user_who_called_sudo() {
    let mut tracer = nmt_trace();
    tracer.envs([("SUDO_USER", "nobody"), ("SUDO_UID", "65534"), ("SUDO_GID", "65534")]);
    let script = "id -u; id -ru; id -G; grep CapEff /proc/self/status";
    let report = Trace::spawn(tracer.args(["--", "sh", "-c", script])).wait();
    assert_eq!(
        report.stdout, "65534\n65534\n65534\nCapEff:\t0000000000000000\n",
        "{}",
        report.stderr
    );
}

#[test]
fn a_duration_ends_the_trace_and_a_late_attach_is_explained() {
    let mut subject = hold();
    let report = run(&["--pid", &subject.pid().to_string(), "--duration", "200ms", "--scale", "m"]);
    assert!(report.status.success(), "{}", report.stderr);
    for text in ["Native Memory Tracking:", "Total: reserved=", "MB", "owner"] {
        assert!(report.stdout.contains(text), "no {text:?} in\n{}", report.stdout);
    }
    assert!(subject.finish().success());
}

#[test]
fn the_output_file_is_replaced_whole_at_the_end() {
    let (mut subject, directory) = (hold(), tempfile::tempdir().unwrap());
    let output = directory.path().join("books.json");
    fs::write(&output, "earlier").unwrap();
    let trace = Trace::start(nmt_trace().args(["--pid", &subject.at, "-o"]).arg(&output));
    subject.step();
    assert_eq!(fs::read_to_string(&output).unwrap(), "earlier");
    assert_eq!(trace.stop().stdout, "");
    let snapshot: serde_json::Value = serde_json::from_slice(&fs::read(output).unwrap()).unwrap();
    assert_eq!(snapshot["processes"][0]["total"]["malloc"]["bytes"], 1000);
    assert!(snapshot["tracer"]["resident"].as_u64() > Some(0));
    assert!(snapshot["tracer"]["kernel_bytes"].as_u64() > Some(0));
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}

#[test]
fn what_is_no_traceable_process_is_refused() {
    assert_refused(run(&["--pid", "4194305"]), "4194305");
    assert_refused(run(&["--", "/no/such/program"]), "/no/such/program");

    let threaded = Subject::start(Program::new("lifecycle.c").command().arg("main_thread_exits"));
    let pid = threaded.pid().to_string();
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let thread = tasks.map(|task| task.unwrap().file_name()).find(|name| *name != *pid).unwrap();
    assert_refused(run(&["--pid", thread.to_str().unwrap()]), &pid);

    let mut itself = Command::new("sh");
    itself.args(["-c", r#"exec "$0" --pid $$"#]).arg(tracer_path());
    assert_refused(Trace::spawn(&mut itself).wait(), "itself");

    let zombie = hold();
    zombie.process.signal(libc::SIGKILL);
    let status = || fs::read_to_string(format!("/proc/{}/status", zombie.at)).unwrap();
    eventually("the zombie", || status().contains("zombie").then_some(()));
    assert_refused(run(&["--pid", &zombie.at]), &zombie.at);
}

#[test]
#[ignore = "names a process that is not the test's own, so it runs under `cargo xtask vm`"]
fn guest_kernel_threads_are_refused() {
    nmt_trace_tests::require_guest();
    assert_refused(run(&["--pid", "2"]), "kernel thread");
}

#[test]
fn a_32_bit_target_is_refused() {
    let program = Program::new("hold.c").flags(&["-m32"]).build();
    let mut subject = Subject::start(Command::new(&program).arg("1"));
    assert_refused(run(&["--pid", &subject.at]), "32-bit");
    assert!(subject.finish().success());
    assert_refused(run(&["--", program.to_str().unwrap(), "1"]), "32-bit");
}

#[test]
fn an_unwritable_output_fails_before_the_command_starts() {
    let directory = tempfile::tempdir().unwrap();
    for output in ["/no/such/directory/books.json", directory.path().to_str().unwrap()] {
        assert_refused(run(&["-o", output, "--", "echo", "started"]), output);
    }
}

#[test]
fn without_privilege_the_remedy_is_named() {
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
    stdout_of(Command::new("cp").args([tracer_path(), directory.path()]));
    let mut tracer = Command::new(directory.path().join("nmt-trace"));
    let subject = hold();
    tracer.uid(NOBODY).gid(NOBODY).args(["--pid", &subject.at]);
    assert_refused(Trace::spawn(&mut tracer).wait(), "sudo");
}

#[test]
fn a_kernel_without_btf_is_named_as_the_cause() {
    let script = r#"mount -t tmpfs empty /sys/kernel/btf && exec "$0" -- true"#;
    let mut tracer = Command::new("unshare");
    tracer.args(["--mount", "sh", "-c", script]).arg(tracer_path());
    assert_refused(Trace::spawn(&mut tracer).wait(), "BTF");
}

/// Traces `true` with a file of the kernel's replaced, for the tracer alone.
fn with_replaced(path: &str, contents: &[u8]) -> Report {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    let script = r#"mount --bind "$1" "$2" && exec "$0" -- true"#;
    let mut tracer = Command::new("unshare");
    tracer.args(["--mount", "sh", "-c", script]).arg(tracer_path()).arg(file.path()).arg(path);
    Trace::spawn(&mut tracer).wait()
}

#[test]
fn a_kernel_is_judged_by_its_features_and_not_by_its_release() {
    let report = with_replaced("/proc/sys/kernel/osrelease", b"5.14.0-503.el9.x86_64\n");
    assert!(report.status.success(), "{}", report.stderr);

    let (path, name) = ("/sys/kernel/btf/vmlinux", b"\0bpf_mem_alloc\0");
    let mut types = std::fs::read(path).unwrap();
    let at = types.windows(name.len()).position(|it| it == name).unwrap();
    types[at + 1] = b'x';
    assert_refused(with_replaced(path, &types), "lacks the BPF memory allocator");
}

#[test]
fn wrong_usage_exits_with_2_and_names_the_value() {
    for (option, value) in [
        ("--pid", "twelve"),
        ("--level", "all"),
        ("--duration", "soon"),
        ("--interval", "0s"),
        ("--scale", "furlong"),
        ("--max-blocks", "0"),
        ("--max-overhead", "lots"),
        ("--max-overhead", "NaN%"),
        ("--sample-bytes", "some"),
    ] {
        let report = run(&[option, value, "--", "echo", "started"]);
        assert_eq!(
            (report.status.code(), report.stdout.as_str()),
            (Some(2), ""),
            "{option} {value}"
        );
        assert!(report.stderr.contains(value), "{}", report.stderr);
    }
    assert_eq!(run(&[]).status.code(), Some(2));
    assert_eq!(run(&["--pid", &hold().at, "--", "true"]).status.code(), Some(2));
}
