use std::ffi::OsString;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::super::launch::{Launch, Running};
use super::Holder;

/// Notes each hold by the first letter of its kind, or `v` for a fork that shares memory.
#[derive(Clone, Default)]
struct Notes {
    holds: Arc<Mutex<String>>,
    refuses: bool,
}

impl Notes {
    fn note(&self, kind: char) {
        self.holds.lock().unwrap().push(kind);
    }
}

impl Holder for Notes {
    fn at_exec(&mut self, _: u32) -> Result<()> {
        if self.refuses {
            bail!("refused");
        }
        self.note('e');
        Ok(())
    }

    fn at_fork(&mut self, _: u32, _: u32, shares_memory: bool) {
        self.note(if shares_memory { 'v' } else { 'f' });
    }

    fn at_signal(&mut self, _: u32, _: i32) -> bool {
        self.note('s');
        true
    }

    fn at_exit(&mut self, pid: u32, _: u32) {
        let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        self.note(if maps.contains("[stack]") { 'x' } else { '?' });
    }
}

fn start(command: &[&str], follow_forks: bool, notes: Notes) -> Result<Running> {
    Launch::prepare(&Vec::from_iter(command.iter().map(OsString::from)))?.start(follow_forks, notes)
}

/// The script's status as a shell would give it, and its holds.
fn run(script: &str, follow_forks: bool) -> (i32, String) {
    use std::os::unix::process::ExitStatusExt;
    let notes = Notes::default();
    let status = start(&["sh", "-c", script], follow_forks, notes.clone()).unwrap().wait();
    let holds = notes.holds.lock().unwrap().clone();
    (status.code().unwrap_or_else(|| 128 + status.signal().unwrap()), holds)
}

// One test, since a child that waits at its gate holds any other launch's pipes open.
#[test]
fn a_command_is_held_at_each_turn_of_its_life_and_otherwise_left_alone() {
    assert_eq!(run("exec sh -c 'exit 7'", false), (7, "eex".into()));
    assert_eq!(run("(exit 1); exit 2", false), (2, "ex".into()));
    assert_eq!(run("(exit 1); exit 2", true), (2, "efxx".into()));
    assert_eq!(run("kill -TERM $$", false), (143, "ex".into()));
    assert_eq!(run("kill -PIPE $$", false), (141, "ex".into()));
    assert_eq!(run("trap 'exit 3' 40; kill -40 $$", false), (3, "ex".into()));
    assert_eq!(run("trap 'exit 4' WINCH; kill -WINCH $$", false), (4, "ex".into()));

    let stopped = start(&["sh", "-c", "kill -STOP $$; exit 5"], false, Notes::default()).unwrap();
    // Nothing tells us when it has stopped, but left alone it would soon have exited.
    std::thread::sleep(std::time::Duration::from_millis(100));
    assert!(stopped.status().is_none());
    while stopped.status().is_none() {
        let _ = kill(Pid::from_raw(stopped.pid() as i32), Signal::SIGCONT);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    assert_eq!(stopped.wait().code(), Some(5));

    let missing = start(&["/no/such\x1bprogram"], false, Notes::default()).err().unwrap();
    let message = format!("{missing:#}");
    assert!(message.starts_with("cannot run /no/such") && !message.contains('\x1b'), "{message}");
    assert!(message.contains("No such file"), "{message}");

    let directory = tempfile::tempdir().unwrap();
    let trace = directory.path().join("ran");
    let touch = ["touch", trace.to_str().unwrap()];
    let refused = start(&touch, false, Notes { refuses: true, ..Notes::default() }).err().unwrap();
    assert_eq!(refused.to_string(), "refused");
    drop(Launch::prepare(&touch.map(OsString::from)).unwrap());
    assert!(!trace.exists());
}
