//! CPython's frames. Each call of the interpreter's loop gets the frames that it runs, just inside it.

mod code;
mod send;
mod texts;
mod threads;

use tracer_common::frame::FrameKind;
use tracer_common::limits::FRAMES;
use tracer_common::runtimes::python::{BY_ADDRESS, Layout, UNKNOWN_CODE};
use tracer_common::unwind::Kind;

use super::Visit;
use crate::frames::Context;
use crate::kernel::{DONE, GO_ON, repeat};
use crate::thread::{Thread, found, want};
use crate::{atomic, stack};
pub use send::send_codes;

/// The least `owner` of a frame that has no code.
const OWNED_BY_INTERPRETER: u8 = 3;

/// Must come before each walk.
#[inline(always)]
pub fn begin(thread: &mut Thread, layout: &Layout) {
    thread.walk.wants |= want::PYTHON;
    let python = &mut thread.python;
    python.layout = *layout;
    (python.frame, python.interpreter, python.exhausted) = (0, 0, 0);
    python.hashed = [0; 3];
    python.frames.clear();
}

/// Pushes the frames that the native frame at hand runs.
#[inline(always)]
pub fn visit(context: &mut Context) -> Visit {
    let thread = &mut *context.thread;
    let python = &mut thread.python;
    let pc = thread.walk.registers.pc.wrapping_sub(1);
    // `throw` links a generator's frame without a call of the loop, so some may be left at the end.
    let is_left_over = thread.frame.rule.is(Kind::Outermost) && python.frame != 0;
    python.takes_all = u64::from(is_left_over) | thread.walk.found & found::DEAD_END;
    let is_in = |[start, end]: &[u64; 2]| pc.wrapping_sub(*start) < end.wrapping_sub(*start);
    if atomic::load(&python.takes_all) == 0 && !python.layout.eval.iter().any(is_in) {
        return Visit::Native;
    }
    // From 3.12 a frame without code may stand after each one that has.
    repeat(2 * FRAMES as u32, step, context);
    if context.thread.walk.found & found::DEAD_END != 0 { Visit::Broken } else { Visit::Native }
}

extern "C" fn step(_: u64, context: &mut Context) -> u64 {
    let goes_on = push_frame(context);
    let python = &context.thread.python;
    if goes_on || atomic::load(&python.takes_all) != 0 && python.frame != 0 { GO_ON } else { DONE }
}

/// Returns whether the next frame belongs to the same call of the loop.
#[inline(always)]
fn push_frame(context: &mut Context) -> bool {
    if context.thread.python.frame == 0 && !threads::find_frame(context) {
        return false;
    }
    let python = &mut context.thread.python;
    let address = core::mem::take(&mut python.frame);
    if !python.frames.go_to(address, &python.layout.offsets) {
        // Its page is swapped out or being moved. A frame without a name shows that callers are missing.
        python.exhausted = 1;
        stack::push(context.thread, FrameKind::Python, UNKNOWN_CODE, BY_ADDRESS);
        return false;
    }
    let (offsets, record) = (&python.layout.offsets, &python.frames);
    python.frame = record.field(offsets.frame_previous);
    if offsets.frame_owner != 0 && record.field(offsets.frame_owner) as u8 >= OWNED_BY_INTERPRETER {
        // It lies in its loop's native frame. If that is behind us, the present one is still to come.
        return address < context.thread.walk.registers.sp;
    }
    let is_last = match offsets.frame_is_entry {
        0 => offsets.frame_owner == 0,
        is_entry => record.field(is_entry) as u8 != 0,
    };
    // From 3.14 the low bits of a frame's references are tags.
    python.code = record.field(offsets.frame_code) & !7;
    let instruction = record.field(offsets.frame_instruction);
    let offset = match offsets.instruction_bytes {
        0 => instruction.wrapping_sub(python.code).wrapping_sub(offsets.code_bytes.into()),
        bytes => instruction.wrapping_mul(bytes.into()),
    };
    (python.detail, python.is_last) = (u64::from(offset as u32), is_last.into());
    code::identify(context);
    let Thread { python, walk, .. } = &mut *context.thread;
    if let Some(slot) = python.codes.get_mut(atomic::load(&walk.depth) as usize) {
        *slot = python.code;
    }
    let (value, detail) = (python.value, python.detail);
    if !stack::push(context.thread, FrameKind::Python, value, detail) {
        (context.thread.python.frame, context.thread.python.exhausted) = (0, 1);
        return false;
    }
    context.thread.python.is_last == 0
}
