//! A running `nmt-trace daemon`, with a socket, a state directory and a loopback port of its own.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Books, Cgroup, PATIENCE, Trace, eventually, nmt_trace, stdout_of};

pub struct Daemon {
    pub trace: Trace,
    pub port: u16,
    pub home: TempDir,
}

impl Daemon {
    #[track_caller]
    pub fn on(cgroup: &Cgroup, options: &[&str]) -> Self {
        Self::start(&[&["--cgroup", &cgroup.path().to_string_lossy()], options].concat())
    }

    #[track_caller]
    pub fn start(options: &[&str]) -> Self {
        let home = tempfile::tempdir().expect("a temporary directory");
        Self::run(&mut Self::command(home.path(), options), home)
    }

    /// The command that keeps its socket and its state in `home`.
    pub fn command(home: &Path, options: &[&str]) -> Command {
        let mut command = nmt_trace();
        command.args(["daemon", "--listen", "127.0.0.1:0"]).args(options);
        command.arg("--socket").arg(home.join("socket")).arg("--state-dir").arg(home.join("state"));
        command
    }

    /// Runs such a command, and waits until it serves.
    #[track_caller]
    pub fn run(command: &mut Command, home: TempDir) -> Self {
        let mut trace = Trace::spawn(command);
        let line = trace.stderr.wait_for("nmt-trace: tracing");
        let port =
            line.split("127.0.0.1:").nth(1).and_then(|rest| rest.split(' ').next()?.parse().ok());
        Self { trace, port: port.expect("the daemon names its port"), home }
    }

    pub fn pid(&self) -> u32 {
        self.trace.process.pid()
    }

    pub fn socket(&self) -> PathBuf {
        self.home.path().join("socket")
    }

    pub fn query_command(&self, words: &str) -> Command {
        let mut command = nmt_trace();
        command.arg("query").arg("--socket").arg(self.socket()).args(words.split_whitespace());
        command
    }

    #[track_caller]
    pub fn query(&self, words: &str) -> String {
        stdout_of(&mut self.query_command(words))
    }

    /// The body of a page that must exist.
    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        let (status, body) = http_get(self.port, path).expect("the daemon answers");
        let body = String::from_utf8_lossy(&body).into_owned();
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    #[track_caller]
    pub fn processes(&self) -> Vec<Books> {
        processes(&self.get("/v1/processes"))
    }

    #[track_caller]
    pub fn books(&self, pid: u32) -> Books {
        processes(&self.get(&format!("/v1/processes/{pid}"))).remove(0)
    }

    /// Waits until the daemon lists exactly these processes.
    #[track_caller]
    pub fn wait_until_watching(&self, pids: &[u32]) {
        eventually("the daemon's list of processes", || {
            let listed = self.processes();
            let has = |pid: &u32| listed.iter().any(|books| books["pid"] == *pid);
            (listed.len() == pids.len() && pids.iter().all(has)).then_some(())
        });
    }

    /// Waits for the log line with this news, and returns it and the snapshot that it names.
    #[track_caller]
    pub fn saved(&mut self, news: &str) -> (String, Books) {
        let line = self.trace.stderr.wait_for(news);
        let Some((_, path)) = line.split_once("; saved ") else { panic!("nothing saved: {line}") };
        assert!(Path::new(path).starts_with(self.home.path().join("state")), "{line}");
        let books = processes(&fs::read_to_string(path).expect("read the snapshot")).remove(0);
        (line, books)
    }
}

#[track_caller]
fn processes(json: &str) -> Vec<Books> {
    let snapshot: Value = serde_json::from_str(json).expect("a JSON snapshot");
    snapshot["processes"].as_array().expect("processes").iter().cloned().map(Books).collect()
}

/// The status and the body; `None` if the server on this loopback port gives no answer.
pub fn http_get(port: u16, path: &str) -> Option<(u16, Vec<u8>)> {
    http_exchange(port, format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
}

/// Like `http_get`, for any bytes as the request.
pub fn http_exchange(port: u16, request: &[u8]) -> Option<(u16, Vec<u8>)> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok()?;
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    // A server that refuses a request may reset the connection, with its answer already sent.
    let mut response = Vec::new();
    let _ = stream.write_all(request);
    let _ = stream.read_to_end(&mut response);
    let status = str::from_utf8(response.get(9..12)?).ok()?.parse().ok()?;
    let head = response.windows(4).position(|bytes| bytes == b"\r\n\r\n")?;
    Some((status, response.split_off(head + 4)))
}
