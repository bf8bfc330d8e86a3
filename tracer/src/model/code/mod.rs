//! Whose code a frame is, and how to name it to someone who wrote only part of the stack.

mod author;
mod names;
mod package;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::Arc;

pub(crate) use author::{Author, authors, each_author, interpreter};
pub(crate) use names::{place, short_name};
pub(crate) use package::{package, package_of};

use super::frame::Frame;

/// How many of its callers may stand in for a frame that has no name.
const NAMED_WITHIN: usize = 2;

/// The index of the innermost frame of the user's own code, or else of a library.
pub(crate) fn user_frame(stack: &[Arc<Frame>]) -> Option<usize> {
    let by = |wanted| (0..).zip(each_author(stack)).filter(move |it| it.1 == wanted).map(|it| it.0);
    [Author::User, Author::Library].into_iter().find_map(|author| {
        let mut frames = by(author).take(1 + NAMED_WITHIN).peekable();
        let innermost = *frames.peek()?;
        // A stripped file names only what it exports, and an address tells a reader nothing.
        let same_file = |&index: &usize| stack[index].module == stack[innermost].module;
        let named = frames.take_while(same_file).find(|&index| stack[index].function.is_some());
        Some(named.unwrap_or(innermost))
    })
}

/// A stack without the frames that a reader would skip.
pub(crate) struct Folded<'a> {
    /// What the user's frame called.
    pub callee: Option<&'a Frame>,
    /// The callee is an installed library's, not the runtime's.
    pub calls_library: bool,
    /// The user's frame and its callers in the user's code, each function once; all named frames if
    /// there is none.
    pub frames: Vec<&'a Frame>,
}

pub(crate) fn fold(stack: &[Arc<Frame>]) -> Folded<'_> {
    let authors = authors(stack);
    let frames = || stack.iter().map(|frame| &**frame).zip(authors.iter().copied());
    let Some(own) = user_frame(stack) else {
        let any_named = stack.iter().any(|frame| frame.function.is_some());
        let named = frames().map(|it| it.0).filter(|it| it.function.is_some() || !any_named);
        return Folded { callee: None, calls_library: false, frames: named.collect() };
    };
    let callee = (frames().take(own).rev())
        .find(|(frame, author)| *author != Author::Interpreter && frame.function.is_some());
    let is_named = stack[own].function.is_some();
    let mut seen = HashSet::new();
    let callers = (frames().skip(own))
        .filter(|(frame, author)| {
            *author >= authors[own] && (frame.function.is_some() || !is_named)
        })
        .filter(|(frame, _)| seen.insert((frame.name(), &frame.file)));
    Folded {
        callee: callee.map(|it| it.0),
        calls_library: callee.is_some_and(|it| it.1 == Author::Library),
        frames: callers.map(|it| it.0).collect(),
    }
}
