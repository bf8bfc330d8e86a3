//! A stack as lines, with each run of runtime and framework frames folded.

use std::sync::Arc;

use crate::model::code::{self, Author};
use crate::model::printable;
use crate::model::site::Frame;

/// Neighbouring lines that are all shown, or all folded.
pub struct Run {
    pub is_folded: bool,
    /// What to call its frames while it is folded.
    pub kind: &'static str,
    /// Each with whether it is the user's frame.
    pub lines: Vec<(String, bool)>,
}

/// Innermost first. `gap` stands for the frames that are missing at the outer end.
pub fn runs(stack: &[Arc<Frame>], gap: Option<String>) -> Vec<Run> {
    let (authors, user_frame) = (code::authors(stack), code::user_frame(stack));
    // A stack that is all runtime has nothing else to show.
    let is_folded = |index: usize| {
        // The libraries that the user's frame called matter; the frameworks that called it do not.
        let least_shown =
            user_frame.map(|own| if index < own { Author::Library } else { authors[own] });
        least_shown.is_some_and(|least| authors[index] < least)
    };
    let indexes = Vec::from_iter(0..stack.len());
    let run = |indexes: &[usize]| {
        let line =
            |&index: &usize| (printable(&stack[index].describe()), user_frame == Some(index));
        let has_library = indexes.iter().any(|&index| authors[index] == Author::Library);
        let kind = if has_library { "framework" } else { "runtime" };
        Run { is_folded: is_folded(indexes[0]), kind, lines: indexes.iter().map(line).collect() }
    };
    let gap =
        gap.map(|gap| Run { is_folded: false, kind: "", lines: vec![(printable(&gap), false)] });
    indexes.chunk_by(|&a, &b| is_folded(a) == is_folded(b)).map(run).chain(gap).collect()
}
