//! The test's half of the handshake in `programs/subject.h`: the subject prints a line at each
//! checkpoint, then waits for a newline on its stdin.

use std::io::Write;
use std::process::{ChildStdin, Command, ExitStatus, Stdio};

use crate::{Lines, Spawned};

pub struct Subject {
    pub process: Spawned,
    /// The line of the checkpoint where the subject waits.
    pub at: String,
    stdin: Option<ChildStdin>,
    stdout: Lines,
}

impl Subject {
    /// Starts the command and waits for its first checkpoint.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut process = Spawned::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let stdin = process.child.stdin.take();
        let stdout = Lines::new(process.child.stdout.take().expect("a piped stdout"));
        let mut subject = Self { process, at: String::new(), stdin, stdout };
        subject.arrive();
        subject
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// Lets the subject run to its next checkpoint, and returns that line.
    #[track_caller]
    pub fn step(&mut self) -> &str {
        self.resume();
        self.arrive()
    }

    /// The first half of `step`: lets the subject run.
    #[track_caller]
    pub fn resume(&mut self) {
        let stdin = self.stdin.as_mut().expect("the subject is not finished");
        stdin.write_all(b"\n").expect("the subject is alive");
    }

    /// The second half of `step`: waits for the next checkpoint.
    #[track_caller]
    pub fn arrive(&mut self) -> &str {
        match self.stdout.read() {
            Some(line) => self.at = line,
            None => panic!("the subject ended after {:?}: {}", self.at, self.process.wait()),
        }
        &self.at
    }

    /// Closes the pipe, so that the subject exits at its checkpoint, and waits for that.
    #[track_caller]
    pub fn finish(&mut self) -> ExitStatus {
        self.stdin = None;
        self.process.wait()
    }
}
