//! Which process this is, as far as /proc has told.

use jiff::Timestamp;

use crate::process::{Target, Vitals};

pub struct Identity {
    pub pid: u32,
    /// None until the process has been found in /proc.
    pub target: Option<Target>,
    pub started_at: Timestamp,
    pub vitals: Vitals,
    /// A parent in whose memory it may still be running.
    pub vfork_parent: Option<Target>,
}
