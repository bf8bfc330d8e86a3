//! What crosses the control socket: one line of JSON each way, then the connection closes.

use serde::{Deserialize, Serialize};

use super::incident::Incident;
use crate::model::snapshot::{Level, Snapshot};

pub const DEFAULT_SOCKET: &str = "/run/nmt-trace/control.sock";

/// No pid means every watched process.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum Request {
    Snapshot { pid: Option<u32>, sites: bool },
    Baseline { pid: Option<u32> },
    SinceBaseline { pid: Option<u32>, sites: bool },
    SetLevel { pid: u32, level: Level },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    Snapshot(Snapshot),
    SinceBaseline { baseline: Snapshot, now: Snapshot },
    Error(String),
}

/// Requests that came after [`Request`] was released, to which no variant may be added.
#[derive(Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub(super) enum LaterRequest {
    Incidents,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum IncidentsReply {
    Incidents(Vec<Incident>),
    Error(String),
}
