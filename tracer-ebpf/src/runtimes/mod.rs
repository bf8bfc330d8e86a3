//! Walking the frames of interpreted and JIT-compiled code: one file a runtime.

mod hotspot;
mod interface;
mod python;
mod v8;

use tracer_common::frame::FrameKind;

pub use self::interface::Visit;
use self::interface::layout;
use crate::frames::Context;
use crate::thread::want;

/// Must come before each walk that offers frames to the runtimes.
#[inline(always)]
pub fn begin(context: &mut Context) {
    if let Some(layout) = layout(context.book, FrameKind::Python) {
        python::begin(context.thread, layout);
    }
    if context.book.controls.flags & FrameKind::JavaScript.flag() != 0 {
        v8::begin(context.thread);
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
