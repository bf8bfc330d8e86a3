//! Walking the frames of interpreted and JIT-compiled code: one file a runtime.

mod hotspot;
mod python;
mod v8;

use tracer_common::book::Book;
use tracer_common::frame::FrameKind;
use tracer_common::ledger::key;
use tracer_common::runtimes::LAYOUT_WORDS;

use crate::frames::Context;
use crate::maps::{RUNTIME_LAYOUTS, entry};
use crate::thread::want;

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

/// Must come before each walk that offers frames to the runtimes.
#[inline(always)]
pub fn begin(context: &mut Context) {
    if let Some(layout) = layout(context.book, FrameKind::Python) {
        python::begin(context.thread, layout);
    }
}

/// Offers a frame to the process's runtimes. `thread.frame` has been looked up for it.
#[inline(always)]
pub fn visit(context: &mut Context) -> Visit {
    if context.thread.walk.wants & want::PYTHON != 0 {
        let visit = python::visit(context);
        if visit != Visit::Native {
            return visit;
        }
    }
    if context.book.controls.flags & FrameKind::JavaScript.flag() != 0 {
        let visit = v8::visit(context);
        if visit != Visit::Native {
            return visit;
        }
    }
    // No file backs the code that HotSpot generates.
    if context.thread.frame.code.0 == 0
        && let Some(layout) = layout(context.book, FrameKind::Java)
    {
        return hotspot::visit(layout, context.thread);
    }
    Visit::Native
}

/// Sends what the tracer needs to name the frames of a new site, before its stack is sent.
#[inline(always)]
pub fn announce(context: &mut Context) {
    if context.thread.walk.wants & want::PYTHON != 0 {
        python::send_codes(context);
    }
}

/// The layout that the tracer has published for the process's runtime of this kind.
#[inline(always)]
fn layout<T>(book: &Book, kind: FrameKind) -> Option<&'static T> {
    const { assert!(size_of::<T>() <= LAYOUT_WORDS * 8) };
    if book.controls.flags & kind.flag() == 0 {
        return None;
    }
    let words = entry(&RUNTIME_LAYOUTS, key(book.controls.process, kind as u64))?;
    // SAFETY: the words are enough for a `T`, and every layout is plain integers.
    Some(unsafe { &*words.as_ptr().cast() })
}
