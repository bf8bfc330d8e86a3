//! The saved form of a cgroup's memory: all that counts against its limit, whoever holds it.

mod causes;
mod charge;
mod growth;

use serde::{Deserialize, Serialize};

pub use self::causes::{Causes, Holder};
pub(crate) use self::charge::list_parts;
pub use self::charge::{Charge, KernelMemory, OomKill, Part};
pub use self::growth::{Growth, PartGrowth};
use super::finding::Finding;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cgroup {
    /// As in /proc/PID/cgroup.
    pub path: String,
    #[serde(flatten)]
    pub charge: Charge,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub growth: Option<Growth>,
    /// The fullest reading around the last OOM kill that was seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oom_kill: Option<OomKill>,
    /// It names files and sockets, and so is never served over HTTP.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub causes: Option<Causes>,
    /// Most important first. A finding's `category` is the name of a part.
    #[serde(default)]
    pub findings: Vec<Finding>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
    /// It was not asked for, but is that of a traced process.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub implied: bool,
}
