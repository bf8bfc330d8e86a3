//! A launched command behaves as it does untraced: signals, job control, the terminal, its status.

use std::io::Write;
use std::process::{Command, Stdio};

use nmt_trace_tests::{
    Lines, Program, Spawned, Trace, children, nmt_trace, stdout_of, tracer_path,
};

const REPORT: &str = "Native Memory Tracking:";

/// An interactive bash on a pseudo-terminal, in which `$T` is the tracer.
struct Terminal {
    script: Spawned,
    screen: Lines,
}

impl Terminal {
    fn start() -> Self {
        let mut command = Command::new("script");
        command.args([
            "-qfc",
            "stty rows 24 cols 200; exec bash --norc --noediting -i",
            "/dev/null",
        ]);
        command.env("T", tracer_path()).env("TERM", "vt100").env("HISTFILE", "");
        command.env_remove("SUDO_UID").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut script = Spawned::start(&mut command);
        let screen = Lines::new(script.child.stdout.take().unwrap());
        Self { script, screen }
    }

    /// Types `keys`, then waits for a line with `text`.
    #[track_caller]
    fn expect(&mut self, keys: &str, text: &str) {
        self.script.child.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
        self.screen.wait_for(text);
    }

    #[track_caller]
    fn assert_status(&mut self, status: u8) {
        self.expect("echo \"ended\" with $?.\n", "ended with");
        let line = self.screen.seen.lines().last().unwrap();
        assert!(line.contains(&format!("ended with {status}.")), "{}", self.screen.seen);
    }
}

/// What bash prints for a script in which `$T` is the tracer.
fn bash(script: &str) -> String {
    let mut command = Command::new("bash");
    stdout_of(command.args(["-c", script]).env("T", tracer_path()).env_remove("SUDO_UID"))
}

#[test]
fn only_a_signal_with_a_handler_interrupts_a_wait() {
    for case in ["child_exits", "timeouts", "handled"] {
        let mut command = Program::new("waiter.c").command();
        stdout_of(command.arg(case));
        let report = Trace::launch(&[], &command);
        assert!(report.status.success(), "{case}: {}", report.stderr);
    }
}

#[test]
fn ctrl_z_stops_the_job_and_fg_continues_it() {
    let mut terminal = Terminal::start();
    // top restores the terminal and then stops itself; sed is stopped by the kernel.
    terminal.expect("$T -- top -d 0.2 -p $$\n", "COMMAND");
    terminal.expect("\x1a", "Stopped");
    terminal.expect("fg\n", "load average");
    terminal.expect("q", REPORT);
    terminal.assert_status(0);

    terminal
        .expect("$T --follow-forks -- sh -c 'sed -u s/in/out/; exit 6'\n", "nmt-trace: tracing");
    terminal.expect("in 1\n", "out 1");
    terminal.expect("\x1a", "Stopped");
    // In the background it stops again, at its read of the terminal.
    terminal.expect("bg; wait %%; echo \"stopped\" $?\n", "stopped 149");
    terminal.expect("fg\nin 2\n", "out 2");
    terminal.expect("\x04", REPORT);
    terminal.assert_status(6);
}

#[test]
fn ctrl_c_belongs_to_the_command_and_the_report_comes_when_it_ends() {
    let mut terminal = Terminal::start();
    terminal
        .expect("$T -- python3 -qic 'import os, time; print(\"at\", \"prompt\")'\n", "at prompt");
    for _ in 0..2 {
        terminal
            .expect("print('now', 'busy'); [time.sleep(0.01) for _ in range(99999)]\n", "now busy");
        terminal.expect("\x03", "KeyboardInterrupt");
    }
    terminal.expect("time.sleep(1); print('still', 'here')\n", "still here");
    assert!(!terminal.screen.seen.contains(REPORT), "{}", terminal.screen.seen);
    terminal.expect("os._exit(5)\n", REPORT);
    terminal.assert_status(5);

    // The shell leaves a loop only if its child dies of the signal.
    terminal.expect("for i in 1 2; do $T -- sleep 1000; done\n", "nmt-trace: tracing");
    terminal.expect("\x03", REPORT);
    terminal.assert_status(130);
}

#[test]
fn a_signal_to_the_tracer_alone_ends_the_trace_and_not_the_command() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        let mut trace = Trace::start(nmt_trace().args(["--level", "maps", "--", "sleep", "1000"]));
        let command = children(trace.process.pid())[0];
        trace.process.signal(signal);
        let status = trace.process.wait();
        let state = std::fs::read_to_string(format!("/proc/{command}/status")).unwrap();
        // SAFETY: kill touches no memory.
        unsafe { libc::kill(command as i32, libc::SIGKILL) };
        assert!(status.success() && state.contains("TracerPid:\t0\n"), "{status}\n{state}");
        assert!(!state.contains("zombie") && trace.stderr.all().contains(REPORT), "{state}");
    }
}

#[test]
fn ignored_and_blocked_signals_and_closed_streams_are_inherited() {
    let show = "grep -E '^Sig(Blk|Ign)' /proc/self/status";
    let cases = [
        "--default-signal",
        "--ignore-signal=PIPE",
        "--ignore-signal=INT,QUIT,TSTP,CHLD,RTMIN --block-signal=USR1,TERM,RTMAX",
    ];
    for signals in cases {
        assert_eq!(
            bash(&format!("env {signals} $T -- {show}")),
            bash(&format!("env {signals} {show}"))
        );
    }
    assert_eq!(bash("$T -- test -e /proc/self/fd/0 <&-; echo $?"), "1\n");
}

#[test]
fn the_exit_status_outlives_the_reader_of_the_report() {
    let status = |line: &str| bash(&format!("{line} > /dev/null; echo ${{PIPESTATUS[0]}}"));
    for options in ["", "--interval 100ms"] {
        assert_eq!(
            status(&format!("$T {options} -- sh -c 'sleep 1; exit 7' 2>&1 | head -1")),
            "7\n"
        );
    }
    let leak = "import time; kept = [(bytes(100_000), time.sleep(0.02)) for _ in range(400)]";
    let gate = "--fail-on-leak 1M --age-unit 100ms --interval 1s";
    assert_eq!(status(&format!("$T {gate} -- python3 -c '{leak}' 2>&1 | grep -m1 Total")), "3\n");
}
