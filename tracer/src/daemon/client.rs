//! A blocking client of the daemon's control socket.

use std::io::{BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::incident::Incident;
use super::protocol::{IncidentsReply, LaterRequest, Reply, Request};
use crate::model::snapshot::{Level, Snapshot};

/// Long enough for the daemon to read the symbols of a large program.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Each call is a connection of its own, so a client outlives a restart of the daemon.
/// No pid means every watched process.
#[derive(Clone, Debug)]
pub struct Client {
    socket: PathBuf,
}

impl Client {
    pub fn new(socket: impl Into<PathBuf>) -> Self {
        Self { socket: socket.into() }
    }

    pub fn snapshot(&self, pid: Option<u32>, sites: bool) -> Result<Snapshot> {
        match self.ask(Request::Snapshot { pid, sites })? {
            Reply::Snapshot(snapshot) => Ok(snapshot),
            _ => bail!("the daemon answered with no snapshot"),
        }
    }

    pub fn set_level(&self, pid: u32, level: Level) -> Result<()> {
        self.ask(Request::SetLevel { pid, level }).map(drop)
    }

    pub fn set_baseline(&self, pid: Option<u32>) -> Result<()> {
        self.ask(Request::Baseline { pid }).map(drop)
    }

    /// The baseline, and a snapshot of now.
    pub fn since_baseline(&self, pid: Option<u32>, sites: bool) -> Result<(Snapshot, Snapshot)> {
        match self.ask(Request::SinceBaseline { pid, sites })? {
            Reply::SinceBaseline { baseline, now } => Ok((baseline, now)),
            _ => bail!("the daemon answered with no baseline"),
        }
    }

    /// Newest first.
    pub fn incidents(&self) -> Result<Vec<Incident>> {
        match self.exchange(LaterRequest::Incidents)? {
            IncidentsReply::Incidents(incidents) => Ok(incidents),
            IncidentsReply::Error(message) if message.contains("malformed") => {
                bail!("the daemon is of a version that keeps no incidents: restart it")
            }
            IncidentsReply::Error(message) => bail!(message),
        }
    }

    fn ask(&self, request: Request) -> Result<Reply> {
        match self.exchange(request)? {
            Reply::Error(message) => bail!(message),
            reply => Ok(reply),
        }
    }

    fn exchange<T: DeserializeOwned>(&self, request: impl Serialize) -> Result<T> {
        let socket = self.socket.display();
        let mut stream = UnixStream::connect(&self.socket).map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                anyhow!("no daemon listens on {socket}: start `nmt-trace daemon`, or pass --socket")
            }
            ErrorKind::PermissionDenied => anyhow!("only root may use {socket}: run with sudo"),
            _ => anyhow!("cannot connect to {socket}: {error}"),
        })?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        let no_answer = || format!("the daemon on {socket} did not answer");
        let line = serde_json::to_string(&request)? + "\n";
        stream.write_all(line.as_bytes()).with_context(no_answer)?;
        serde_json::from_reader(BufReader::new(stream)).with_context(no_answer)
    }
}
