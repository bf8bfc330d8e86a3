//! Finds the current thread's own state, which it has with or without the GIL.

use tracer_common::limits::PYTHON_THREADS;

use crate::frames::Context;
use crate::kernel::{self, DONE, GO_ON, repeat};
use crate::runtime_state::python::Python;

/// Sets `frame` to the innermost one that the thread runs in the next interpreter that has any.
/// Subinterpreters come first in the list, and their frames first on the stack.
#[inline(always)]
pub fn find_frame(context: &mut Context) -> bool {
    let python = &mut context.thread.python;
    if python.exhausted != 0 {
        return false;
    }
    python.candidate = 0;
    if python.interpreter == 0 {
        python.interpreter = word(python.layout.interpreters, 0);
        if python.interpreter == python.known_interpreter && is_running(python, python.known_state)
        {
            return true;
        }
        python.candidate = word(python.interpreter, python.layout.offsets.interpreter_threads);
    }
    repeat(PYTHON_THREADS, try_candidate, context);
    let python = &mut context.thread.python;
    python.exhausted = u64::from(python.frame == 0);
    python.frame != 0
}

extern "C" fn try_candidate(_: u64, context: &mut Context) -> u64 {
    let python = &mut context.thread.python;
    if python.candidate == 0 {
        python.interpreter = word(python.interpreter, python.layout.offsets.interpreter_next);
        python.candidate = word(python.interpreter, python.layout.offsets.interpreter_threads);
        return if python.interpreter == 0 { DONE } else { GO_ON };
    }
    if is_running(python, python.candidate) {
        (python.known_interpreter, python.known_state) = (python.interpreter, python.candidate);
        return DONE;
    }
    python.candidate = word(python.candidate, python.layout.offsets.thread_next);
    GO_ON
}

/// Whether this is a state of the current thread, with a frame. One that was freed, or made for a
/// thread that has yet to start, may carry the same id but has no frame.
#[inline(always)]
fn is_running(python: &mut Python, state: u64) -> bool {
    let (offsets, record) = (&python.layout.offsets, &mut python.record);
    // The id is `pthread_self`, which glibc and musl both keep in the thread pointer.
    if !record.read(state, offsets.thread_id.max(offsets.thread_frame).wrapping_add(8))
        || record.field(offsets.thread_id) != kernel::thread_pointer()
    {
        return false;
    }
    let frame = record.field(offsets.thread_frame);
    python.frame = if offsets.has_cframe != 0 { word(frame, offsets.cframe_frame) } else { frame };
    python.frame != 0
}

/// A pointer in a struct; 0 if there is no struct, or it cannot be read.
#[inline(always)]
fn word(base: u64, offset: u16) -> u64 {
    if base == 0 { 0 } else { kernel::read_user(base.wrapping_add(offset.into())).unwrap_or(0) }
}
