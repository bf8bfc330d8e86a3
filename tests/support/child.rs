//! Child processes that cannot outlive their test.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};

use crate::{PATIENCE, eventually};

/// Runs a command to its end, asserts that it succeeded, and returns what it printed.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{stderr}", output.status);
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// The ids of a process's children.
pub fn children(parent: u32) -> Vec<u32> {
    let child = |entry: std::fs::DirEntry| {
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let is_ours = stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse() == Ok(parent);
        entry.file_name().to_str()?.parse().ok().filter(|_| is_ours)
    };
    std::fs::read_dir("/proc").expect("list /proc").flatten().filter_map(child).collect()
}

/// A child in a process group of its own. The group is killed on drop, and the child also when the
/// thread that started it ends.
pub struct Spawned {
    pub child: Child,
    reaped: bool,
}

impl Spawned {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        // SAFETY: both calls are async-signal-safe and touch no memory.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                // The tests may have been started in the background, where a shell ignores these.
                for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                Ok(())
            });
        }
        let child = command.process_group(0).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("{command:?}: {error}")), reaped: false }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Signals the child alone.
    #[track_caller]
    pub fn signal(&self, signal: i32) {
        assert!(!self.reaped, "the child has ended");
        // SAFETY: kill touches no memory, and an unreaped child's id cannot have been reused.
        assert_eq!(unsafe { libc::kill(self.pid() as i32, signal) }, 0);
    }

    /// The exit status, if the child has ended.
    pub fn status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().expect("wait for a child");
        self.reaped = status.is_some();
        status
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("a child to exit", || self.status())
    }
}

impl Drop for Spawned {
    fn drop(&mut self) {
        if !self.reaped {
            // SAFETY: killpg touches no memory, and the unreaped leader keeps the group's id ours.
            unsafe { libc::killpg(self.pid() as i32, libc::SIGKILL) };
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

/// A pipe read line by line on a thread, so that its writer never blocks and its reader never hangs.
pub struct Lines {
    receiver: Receiver<String>,
    /// Every line that `wait_for` and `all` have read.
    pub seen: String,
}

impl Lines {
    pub fn new(pipe: impl Read + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            let mut lines = BufReader::new(pipe).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        Self { receiver, seen: String::new() }
    }

    /// The next line, or `None` once the pipe is closed.
    #[track_caller]
    pub fn read(&mut self) -> Option<String> {
        match self.receiver.recv_timeout(PATIENCE) {
            Ok(line) => Some(line),
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("no more output after:\n{}", self.seen),
        }
    }

    /// Reads on to the first line that contains `text`.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        while let Some(line) = self.record() {
            if line.contains(text) {
                return line;
            }
        }
        panic!("the output ended without {text:?}:\n{}", self.seen)
    }

    /// Reads on until the pipe is closed, and returns `seen`.
    #[track_caller]
    pub fn all(&mut self) -> String {
        while self.record().is_some() {}
        self.seen.clone()
    }

    #[track_caller]
    fn record(&mut self) -> Option<String> {
        self.read().inspect(|line| self.seen.extend([line, "\n"]))
    }
}
