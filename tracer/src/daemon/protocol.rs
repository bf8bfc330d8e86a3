//! What crosses the control socket: one line of JSON each way, then the connection closes.

use serde::{Deserialize, Serialize};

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
