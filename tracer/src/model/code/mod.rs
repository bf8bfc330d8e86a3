//! Whose code a frame is, and how to name it to someone who wrote only part of the stack.

mod author;
mod names;
mod package;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(crate) use author::{Author, authors, each_author, interpreter};
pub(crate) use names::{place, short_name};
pub(crate) use package::package;

use super::frame::Frame;

/// The index of the innermost frame of the user's own code, or else of a library.
pub(crate) fn user_frame(stack: &[Arc<Frame>]) -> Option<usize> {
    let mut library = None;
    for (index, author) in each_author(stack).enumerate() {
        match author {
            Author::User => return Some(index),
            Author::Library => library = library.or(Some(index)),
            Author::Runtime | Author::Interpreter => {}
        }
    }
    library
}

/// A stack without the frames that a reader would skip.
pub(crate) struct Folded<'a> {
    /// What the user's frame called.
    pub callee: Option<&'a Frame>,
    /// The callee is an installed library's, not the runtime's.
    pub calls_library: bool,
    /// The user's frame and its callers outside the runtime; all named frames if it has none.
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
    let callers = frames().skip(own).filter(|(_, author)| *author >= Author::Library);
    Folded {
        callee: callee.map(|it| it.0),
        calls_library: callee.is_some_and(|it| it.1 == Author::Library),
        frames: callers.map(|it| it.0).collect(),
    }
}
