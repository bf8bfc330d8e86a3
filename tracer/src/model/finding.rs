//! The saved form of a conclusion about a process. `findings` works them out.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::code;
use super::frame::Frame;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// One sentence that stands alone: what, how much, how fast and where.
    pub text: String,
    pub bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes_per_hour: Option<u64>,
    /// Memory from before attach that probably has the same cause; not part of `bytes`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
    pub basis: Basis,
    /// How sure it is, and why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<String>,
    /// What to do next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
    /// The innermost frame of the user's own code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frame: Option<Arc<Frame>>,
    /// The whole stack of the largest site, innermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<Arc<Frame>>,
    /// Indexes into the process's `sites`, largest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<usize>,
}

/// One line of a folded stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StackLine {
    /// `grow (table.c:42)`, not yet made printable.
    pub text: String,
    /// This is the finding's `frame`.
    pub is_user_frame: bool,
}

impl Finding {
    /// What the user's frame called, that frame, and up to three of its callers; innermost first.
    pub fn folded_stack(&self) -> Vec<StackLine> {
        let folded = code::fold(&self.stack);
        let frames = folded.callee.into_iter().chain(folded.frames.into_iter().take(4));
        let line = |frame: &Frame| StackLine {
            text: code::place(frame),
            is_user_frame: self.frame.as_deref() == Some(frame),
        };
        frames.map(line).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingKind {
    /// Memory that keeps being kept.
    Leak,
    /// Freed memory that an allocator has not given back.
    Retention,
    /// A peak far above the present size.
    Spike,
    /// Pages of a forked process that were shared and have become its own.
    Unshared,
    /// Growth that no other finding accounts for.
    #[default]
    Unexplained,
}

impl FindingKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Leak => "leak",
            Self::Retention => "retention",
            Self::Spike => "spike",
            Self::Unshared => "unshared",
            Self::Unexplained => "unexplained",
        }
    }
}

/// The kind of measurement that a finding rests on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// Allocations and mappings, followed without a break.
    Traced,
    /// Allocations, followed in bursts.
    Bursts,
    /// The stacks of page faults.
    Faults,
    /// A reading of the heaps.
    Census,
    /// The runtime's own heap profile.
    Profile,
    /// The sizes of the process and its categories.
    #[default]
    Totals,
}
