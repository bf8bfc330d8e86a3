//! `nmt-trace top` in tmux.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use nmt_trace_tests::{
    Daemon, PATIENCE, Program, Spawned, Subject, Trace, children, eventually, nmt_trace, stdout_of,
    tracer_path,
};

/// A tmux server of its own, whose one pane runs the tracer and then says how it left the terminal.
struct Terminal {
    server: Spawned,
    directory: tempfile::TempDir,
}

impl Terminal {
    fn start(environment: &str, options: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let server = Spawned::start(tmux(directory.path()).arg("-D"));
        eventually("tmux", || directory.path().join("tmux").exists().then_some(()));
        let script = format!(
            r#"trap : INT; modes=$(stty -g); {environment} "$0" {options}; echo "status $?"
               [ "$modes" = "$(stty -g)" ] && echo "modes restored"; read _"#
        );
        let session = ["new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", &script];
        stdout_of(tmux(directory.path()).args(session).arg(tracer_path()));
        Self { server, directory }
    }

    fn command(&self, words: &str) -> String {
        stdout_of(tmux(self.directory.path()).args(words.split(' ')))
    }

    /// Presses the keys, then waits for a line that holds all of `parts`.
    #[track_caller]
    fn expect(&self, keys: &str, parts: &[&str]) -> String {
        if !keys.is_empty() {
            self.command(&format!("send-keys {keys}"));
        }
        let started = Instant::now();
        eventually("the screen", || {
            let screen = self.command("capture-pane -p");
            assert!(started.elapsed() < PATIENCE / 3, "no line with {parts:?} in\n{screen}");
            screen
                .lines()
                .any(|line| parts.iter().all(|part| line.contains(part)))
                .then_some(screen)
        })
    }

    fn top_pid(&self) -> u32 {
        children(children(self.server.pid())[0])[0]
    }

    #[track_caller]
    fn assert_restored(&self, status: u8) {
        assert!(self.expect("", &["modes restored"]).contains(&format!("status {status}\n")));
        assert_eq!(self.command("display -p #{alternate_on}#{cursor_flag}"), "01\n");
    }

    fn has_colour(&self) -> bool {
        let screen = self.command("capture-pane -p -e");
        let escapes = screen.split("\x1b[").skip(1).filter_map(|rest| rest.split('m').next());
        let mut codes = escapes.flat_map(|codes| codes.split(';')).flat_map(str::parse::<u8>);
        codes.any(|code| (30..=38).contains(&code))
    }
}

fn tmux(directory: &Path) -> Command {
    let mut command = Command::new("tmux");
    command.args(["-u", "-f", "/dev/null", "-S"]).arg(directory.join("tmux"));
    command.current_dir(directory).env_remove("TMUX").env_remove("NO_COLOR");
    command
}

fn hold() -> Subject {
    Subject::start(Program::new("hold.c").command().arg("3145728"))
}

#[test]
fn from_a_process_down_to_a_site_and_a_saved_snapshot() {
    let mut subject = hold();
    let terminal = Terminal::start("", &format!("top --pid {}", subject.at));
    terminal.expect("", &[&subject.at, "hold", "summary"]);
    assert!(terminal.has_colour());
    terminal.expect("F1", &["set the baseline"]);
    terminal.expect("x F8", &["hold", "detail"]);

    subject.step();
    terminal.expect("Enter", &["hold", "3.0MB", "+3.0MB"]);
    assert!(!terminal.expect("/ hold Enter", &["Filter: hold"]).contains("Binaries"));
    terminal.expect("Enter", &["main", "3.0MB"]);
    terminal.expect("b", &["Baseline set"]);
    subject.step();
    terminal.expect("", &["main", "6.0MB", "+3.0MB", "█"]);

    terminal.expect("c", &["6.0MB", "#2", "-byte blocks"]);
    terminal.expect("Left", &["main", "6.0MB"]);

    let screen = terminal.expect("s", &["Saved nmt-trace-"]);
    let name = screen.split_whitespace().find(|word| word.ends_with(".json")).unwrap();
    let text = stdout_of(nmt_trace().arg("report").arg(terminal.directory.path().join(name)));
    assert!(text.contains("((malloc=6144KB #2)"), "{text}");

    terminal.command("resize-window -x 140 -y 40");
    eventually("the wider screen", || {
        terminal.command("capture-pane -p").lines().nth(39)?.contains("F10Quit").then_some(())
    });
    subject.finish();
    terminal.expect("Left Left", &["hold", "exited"]);
    terminal.command("send-keys q");
    terminal.assert_restored(0);
}

#[test]
fn over_a_daemon_without_colour_until_a_signal() {
    let mut subject = hold();
    let mut daemon = Daemon::start(&["--max-overhead", "off", "--pid", &subject.at]);
    let terminal =
        Terminal::start("NO_COLOR=1", &format!("top --socket {}", daemon.socket().display()));
    terminal.expect("", &["hold", "maps"]);
    assert!(!terminal.has_colour());
    terminal.expect("+", &["hold", "summary"]);
    subject.step();
    terminal.expect("Enter", &["hold", "+3.0MB"]);
    subject.process.signal(libc::SIGKILL);
    daemon.saved("was killed");
    terminal.expect("", &["no longer watched"]);
    terminal.expect("i", &["hold", "was killed by SIGKILL"]);
    drop(daemon);
    terminal.expect("", &["Not updating"]);

    stdout_of(Command::new("sh").args(["-c", &format!("kill {}", terminal.top_pid())]));
    terminal.assert_restored(143);
}

#[test]
fn a_terminal_that_hangs_up_ends_the_trace() {
    let mut subject = hold();
    let terminal = Terminal::start("", &format!("top --pid {}", subject.at));
    terminal.expect("", &["hold", "summary"]);
    let status = format!("/proc/{}/status", terminal.top_pid());
    terminal.command("kill-server");
    let ended = || fs::read_to_string(&status).map_or(true, |text| text.contains("zombie"));
    eventually("top to end", || ended().then_some(()));
    subject.step();
}

#[test]
fn with_nothing_to_show_or_no_terminal_the_remedy_is_named() {
    let terminal = Terminal::start("", "top --socket absent");
    terminal.expect("", &["--pid"]);
    terminal.assert_restored(1);
    let piped = Trace::spawn(nmt_trace().args(["top", "--pid", &hold().at])).wait();
    assert!(piped.stderr.contains("needs a terminal"), "{}", piped.stderr);
}

#[test]
fn a_plain_trace_shows_a_status_line_and_takes_it_back() {
    let subject = hold();
    let terminal = Terminal::start("", &format!("--pid {} -o report.txt", subject.at));
    terminal.expect("", &["committed", "malloc 0B"]);
    assert!(!terminal.expect("C-c", &["status 0"]).contains("committed"));
}
