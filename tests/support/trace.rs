//! Runs `nmt-trace` as a user would, and reads its JSON.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use jiff::Timestamp;
use serde_json::Value;

use crate::{Books, Lines, Spawned, cargo, stdout_of, target_dir};

/// The binary under test: `$NMT_TRACE`, or else a debug build made now.
pub fn tracer_path() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        env::var_os("NMT_TRACE").map(PathBuf::from).unwrap_or_else(|| {
            stdout_of(cargo().args(["build", "--quiet", "--workspace", "--bin", "nmt-trace"]));
            target_dir().join("debug/nmt-trace")
        })
    });
    &PATH
}

/// A command that runs the tracer, as root's own even when the tests run under sudo.
pub fn nmt_trace() -> Command {
    let mut command = Command::new(tracer_path());
    command.env_remove("SUDO_UID").env_remove("SUDO_GID").env_remove("SUDO_USER");
    command
}

/// A running tracer.
pub struct Trace {
    pub process: Spawned,
    pub stdout: Lines,
    pub stderr: Lines,
}

impl Trace {
    /// Attaches with JSON output, and waits until every probe is live.
    #[track_caller]
    pub fn attach(pid: u32, options: &[&str]) -> Self {
        Self::start(nmt_trace().args(["--format", "json", "--pid", &pid.to_string()]).args(options))
    }

    /// Like `attach`, with the reports at intervals that `now` needs.
    #[track_caller]
    pub fn watch(pid: u32, options: &[&str]) -> Self {
        Self::attach(pid, &[&["--interval", "100ms"], options].concat())
    }

    /// Starts any tracer command, and waits until every probe is live.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut trace = Self::spawn(command);
        trace.stderr.wait_for("nmt-trace: tracing");
        trace
    }

    /// Starts any tracer command, and does not wait.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = Spawned::start(command);
        let stdout = Lines::new(process.child.stdout.take().expect("a piped stdout"));
        let stderr = Lines::new(process.child.stderr.take().expect("a piped stderr"));
        Self { process, stdout, stderr }
    }

    /// Launches a command under the tracer and waits for its end, whatever the status. Its stdin is
    /// empty, so a subject exits at its first checkpoint with all that it holds.
    #[track_caller]
    pub fn launch(options: &[&str], command: &Command) -> Report {
        let directory = tempfile::tempdir().expect("a temporary directory");
        let output = directory.path().join("report.json");
        let mut tracer = nmt_trace();
        tracer.args(options).args([OsStr::new("-o"), output.as_os_str(), OsStr::new("--")]);
        tracer.arg(command.get_program()).args(command.get_args());
        tracer.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let mut report = Self::spawn(&mut tracer).wait();
        report.json = last_snapshot(&fs::read_to_string(output).unwrap_or_default());
        report
    }

    /// A snapshot of a `watch` that was begun after this call.
    #[track_caller]
    pub fn now(&mut self) -> Report {
        let asked = Timestamp::now();
        // The first one stamped later may have been begun earlier.
        while taken_at(&self.next_snapshot()) < asked {}
        let (json, stderr) = (self.next_snapshot(), self.stderr.seen.clone());
        Report { json, stdout: String::new(), stderr, status: ExitStatus::default() }
    }

    /// Interrupts the tracer, asserts that it succeeds, and returns its last report.
    #[track_caller]
    pub fn stop(self) -> Report {
        self.process.signal(libc::SIGINT);
        let report = self.wait();
        assert!(report.status.success(), "the tracer failed: {}\n{}", report.status, report.stderr);
        report
    }

    /// Waits for the tracer to end by itself, whatever the status.
    #[track_caller]
    pub fn wait(mut self) -> Report {
        let status = self.process.wait();
        let stdout = self.stdout.all();
        Report { json: last_snapshot(&stdout), stdout, stderr: self.stderr.all(), status }
    }

    #[track_caller]
    fn next_snapshot(&mut self) -> Value {
        let Some(line) = self.stdout.read() else {
            panic!("the tracer ended: {}", self.stderr.all())
        };
        serde_json::from_str(&line).expect("one snapshot a line")
    }
}

fn taken_at(snapshot: &Value) -> Timestamp {
    snapshot["taken_at"].as_str().and_then(|time| time.parse().ok()).expect("an RFC 3339 taken_at")
}

fn last_snapshot(text: &str) -> Value {
    let snapshots = serde_json::Deserializer::from_str(text).into_iter();
    snapshots.map_while(Result::ok).last().unwrap_or_default()
}

/// What a tracer printed.
#[derive(Debug)]
pub struct Report {
    /// The last snapshot; null if there was none.
    pub json: Value,
    pub stdout: String,
    pub stderr: String,
    pub status: ExitStatus,
}

impl Report {
    #[track_caller]
    pub fn processes(&self) -> Vec<Books> {
        let Some(processes) = self.json["processes"].as_array() else {
            panic!("no snapshot: {}\n{}", self.status, self.stderr)
        };
        processes.iter().cloned().map(Books).collect()
    }

    #[track_caller]
    pub fn process(&self, pid: u32) -> Books {
        let found = self.processes().into_iter().find(|books| books["pid"] == pid);
        found.unwrap_or_else(|| panic!("no process {pid} in {}", self.json))
    }

    /// The books of the only process.
    #[track_caller]
    pub fn books(&self) -> Books {
        let mut processes = self.processes();
        assert_eq!(processes.len(), 1, "not one process in {}", self.json);
        processes.remove(0)
    }

    /// The text report that `nmt-trace report` renders from the snapshot.
    #[track_caller]
    pub fn text(&self, options: &[&str]) -> String {
        let file = tempfile::NamedTempFile::new().expect("a temporary file");
        fs::write(&file, self.json.to_string()).expect("save the snapshot");
        stdout_of(nmt_trace().arg("report").arg(file.path()).args(options))
    }
}
