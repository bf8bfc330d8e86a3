//! Call sites and the address map of the detail level.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::code;
use super::estimate::Estimate;
use super::floors::FloorHistory;
pub use super::frame::{Frame, Language};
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
    /// Innermost first. Thousands of sites pass through the same frames, so they share them.
    pub stack: Vec<Arc<Frame>>,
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
    /// What the site held when the process's total of its kind, malloc or committed, was at its peak.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes_at_peak: Option<u64>,
    /// Its true peak may be higher: it was traced in bursts, or its code was recompiled or moved and
    /// the parts were counted apart for a moment.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub peak_is_lower_bound: bool,
    /// What the site gained and never gave back, after the first quarter of the trace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub growth_bytes: Option<u64>,
    /// If its figures come from bursts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimate: Option<Estimate>,
    /// Lets sites be judged together once their frames have names. It is not saved.
    #[serde(skip)]
    pub floors: Option<FloorHistory>,
}

impl Site {
    pub fn live_bytes(&self) -> u64 {
        self.kind.live_bytes(&self.usage)
    }

    pub fn peak_bytes(&self) -> u64 {
        match self.kind {
            SiteKind::Malloc => self.usage.malloc.peak_bytes.unwrap_or(0),
            SiteKind::Mmap => self.usage.mmap.peak_committed,
        }
    }

    /// The innermost frame of the user's own code; failing that, of a library; else none.
    pub fn user_frame(&self) -> Option<&Arc<Frame>> {
        code::user_frame(&self.stack).map(|index| &self.stack[index])
    }

    /// The stack from its [`user_frame`](Self::user_frame) outwards; all of it if there is none.
    pub fn own_frames(&self) -> &[Arc<Frame>] {
        &self.stack[code::user_frame(&self.stack).unwrap_or(0)..]
    }

    /// The user's innermost calls on one line, without parameter lists: `grow:42 < insert < main`.
    pub fn caption(&self) -> String {
        let folded = code::fold(&self.stack);
        let names = folded.frames.iter().map(|frame| code::short_name(frame));
        let mut calls: Vec<String> = names.chain(self.gap()).take(4).collect();
        // One function often allocates in several places.
        match folded.frames.first().map(|frame| (frame.line, frame.function_offset)) {
            Some((Some(line), _)) => calls[0] += &format!(":{line}"),
            Some((None, Some(offset))) => calls[0] += &format!("+{offset:#x}"),
            _ => {}
        }
        if let Some(library) = folded.callee.filter(|_| folded.calls_library) {
            calls[0] += &format!(" (via {})", code::short_name(library));
        }
        calls.join(" < ")
    }

    /// The verdict and its evidence.
    pub fn judgement(&self) -> Option<String> {
        let verdict = self.verdict?.name();
        Some(self.evidence.as_ref().map_or(verdict.into(), |why| format!("{verdict}: {why}")))
    }

    /// What to show in place of the frames missing at the outer end.
    pub fn gap(&self) -> Option<String> {
        if self.stack.is_empty() {
            return Some(format!("[{}]", self.label.as_deref().unwrap_or("no stack")));
        }
        (!self.complete).then(|| "[stack cut off]".into())
    }

    /// The memory of such a site is counted again by the malloc sites that it serves.
    pub fn backs_malloc(&self) -> bool {
        self.kind == SiteKind::Mmap && self.category == super::snapshot::builtin::ALLOCATOR
    }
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

impl SiteKind {
    /// Requested bytes for malloc, committed bytes for mappings.
    pub fn live_bytes(self, usage: &Usage) -> u64 {
        match self {
            Self::Malloc => usage.malloc.bytes.unwrap_or(0),
            Self::Mmap => usage.mmap.committed,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Malloc => "malloc",
            Self::Mmap => "mmap",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Leak,
    Steady,
    Transient,
    Undecided,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Leak => "leak",
            Self::Steady => "steady",
            Self::Transient => "transient",
            Self::Undecided => "undecided",
        }
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn caption(frames: &[(&str, &str, Option<u32>)]) -> String {
        let stack = frames.iter().map(|&(module, function, line)| {
            let (module, function) = (module.into(), Some(function.into()));
            Arc::new(Frame {
                module,
                function,
                line,
                function_offset: Some(31),
                ..Frame::default()
            })
        });
        Site { stack: stack.collect(), complete: true, ..Site::default() }.caption()
    }

    #[test]
    fn a_caption_begins_at_the_programs_own_call_and_says_where_that_is() {
        let (strdup, main) = (("libc.so.6", "strdup", None), ("app", "main", Some(7)));
        assert_eq!(caption(&[strdup, ("app", "grow(int)", Some(42)), main]), "grow:42 < main");
        assert_eq!(caption(&[("libz.so.1", "init", None), main]), "main:7 (via init)");
        assert_eq!(caption(&[strdup]), "strdup+0x1f");
        assert_eq!(caption(&[]), "[no stack]");
    }
}
