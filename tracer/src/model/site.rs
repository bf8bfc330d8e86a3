//! Call sites and the address map of the detail level.

use serde::{Deserialize, Serialize};

use super::usage::Usage;

/// One stack that allocates or maps. A malloc site has no mmap figures, and the other way round.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub category: String,
    #[serde(default)]
    pub kind: SiteKind,
    #[serde(flatten)]
    pub usage: Usage,
    /// The stack reaches the thread's first frame.
    pub complete: bool,
    /// Innermost first.
    pub stack: Vec<Frame>,
    /// Why the stack is empty, for a site that gathers the bytes without one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// The reason for the verdict, in one line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<String>,
    /// How fast the floor of a leak rises.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leak_bytes_per_hour: Option<u64>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum SiteKind {
    #[default]
    Malloc,
    /// The `Allocator` category's mapping sites hold the memory that malloc sites are served from.
    Mmap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Leak,
    Steady,
    Transient,
    Undecided,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: Option<String>,
    /// The base name of the file; `[anonymous]` for generated code.
    pub module: String,
    /// The return address as the ELF file counts addresses; the process address for generated code.
    pub offset: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// The distance from the start of the function.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function_offset: Option<u64>,
    /// The compiler inlined this call into the next frame, with which it shares `offset`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inlined: bool,
}

/// A run of pages with one owner and one access state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub committed: bool,
    pub category: String,
    /// An index into the process's `sites`; none for a region from before attach.
    pub site: Option<usize>,
}
