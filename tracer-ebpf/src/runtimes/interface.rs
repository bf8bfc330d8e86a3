//! What every runtime is given, and what it answers.

use tracer_common::book::Book;
use tracer_common::frame::FrameKind;
use tracer_common::ledger::key;
use tracer_common::runtimes::LAYOUT_WORDS;

use crate::maps::{RUNTIME_LAYOUTS, entry};

/// What a runtime did with the frame at `thread.walk.registers`.
#[derive(PartialEq, Eq)]
pub enum Visit {
    /// The walk records it as a native frame, after any that the runtime pushed, and steps over it.
    Native,
    /// The runtime has pushed what there was to push and set the registers for the next round.
    Stepped,
    /// The stack cannot be followed further.
    Broken,
}

/// The layout that the tracer has published for the process's runtime of this kind.
#[inline(always)]
pub fn layout<T>(book: &Book, kind: FrameKind) -> Option<&'static T> {
    const { assert!(size_of::<T>() <= LAYOUT_WORDS * 8) };
    if book.controls.flags & kind.flag() == 0 {
        return None;
    }
    let words = entry(&RUNTIME_LAYOUTS, key(book.controls.process, kind as u64))?;
    // SAFETY: the words are enough for a `T`, and every layout is plain integers.
    Some(unsafe { &*words.as_ptr().cast() })
}
