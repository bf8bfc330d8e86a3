//! How a probed call relates to one that its thread has begun and not finished.
//!
//! The earlier call may be using this one, as `realloc` uses `malloc`. It may have been interrupted
//! by a signal. Or it may be over, left unseen by an exception or a longjmp.

use tracer_common::book::Book;
use tracer_common::table::Role;
use tracer_common::unwind::{Kind, step};

use crate::arch::{SMALLEST_SIGNAL_FRAME, WORD, is_trampoline};
use crate::frames::{self, Context};
use crate::kernel::{self, DONE, GO_ON, field, read_user, repeat};
use crate::thread::{Call, Thread};

/// More frames than an allocator has between two of its functions.
const MOST_FRAMES: u32 = 24;

/// Values of `NestingWalk::relation`. They are plain numbers since they live in a map.
pub mod relation {
    /// The earlier call does its work through this one, which must not be counted again.
    pub const NESTED: u64 = 0;
    /// This call is a signal handler's, and the earlier one will go on.
    pub const INTERRUPTED: u64 = 1;
    /// The program's own code made this call. The earlier one is over, or has called the program back.
    pub const APART: u64 = 2;
    pub const OVER: u64 = 3;
}

/// Whether the call has a return probe that has not fired.
#[inline(always)]
fn awaits_return(call: &Call) -> bool {
    call.diverted != 0 && read_user(call.slot).is_some_and(is_trampoline)
}

#[inline(always)]
fn is_on_signal_stack(address: u64) -> bool {
    let task = kernel::current_task();
    let start = field(task, |it| &it.task_signal_stack);
    address.wrapping_sub(start) < field(task, |it| &it.task_signal_stack_size)
}

/// Whether `call` waits on another stack, at lower addresses, for the code at `slot` to finish.
#[inline(never)]
pub fn waits_below(call: &Call, slot: u64) -> bool {
    // A handler can switch its alternate stack off, so the pending return probe counts too.
    call.slot != 0
        && call.slot < slot
        && (is_on_signal_stack(slot) && !is_on_signal_stack(call.slot) || awaits_return(call))
}

/// Whether a system call made with the stack pointer at `sp` is the work of `call`.
#[inline(always)]
pub fn encloses(call: &Call, sp: u64) -> bool {
    // The return address of a call that an exception left can linger under a large buffer.
    let near = call.slot.wrapping_sub(sp) < 2 * SMALLEST_SIGNAL_FRAME;
    sp <= call.slot
        && (awaits_return(call) || near && read_user(call.slot) == Some(call.return_address))
}

/// How the call with its return address at `slot` relates to the thread's pending heap or pool call.
///
/// `thread.walk.registers` are those of the new call's caller.
#[inline(never)]
pub fn relate(book: &mut Book, thread: &mut Thread, slot: u64, is_pool: bool) -> u64 {
    let earlier = if is_pool { &thread.pool } else { &thread.heap };
    if slot > earlier.slot {
        return if waits_below(earlier, slot) { relation::INTERRUPTED } else { relation::OVER };
    }
    let awaited = awaits_return(earlier);
    if awaited && earlier.slot - slot < SMALLEST_SIGNAL_FRAME {
        return relation::NESTED;
    }
    // Without a return probe a tail call cannot be told from the next call, so it takes over.
    if slot == earlier.slot {
        return relation::OVER;
    }
    if earlier.diverted != 0 && !awaited {
        // The kernel's trampoline writes over the slot, and a signal can come just then.
        return relation::APART;
    }
    if !awaited && read_user(earlier.slot) != Some(earlier.return_address) {
        return relation::OVER;
    }
    let nesting = &mut thread.nesting;
    (nesting.goal, nesting.registers) = (earlier.slot, thread.walk.registers);
    // A pool's functions are the program's own code, so such frames tell nothing there.
    (nesting.relation, nesting.through_program) = (relation::NESTED, is_pool.into());
    let mut context = Context { book, thread };
    frames::begin(&mut context);
    repeat(MOST_FRAMES, step_towards_pending_call, &mut context);
    context.thread.nesting.relation
}

extern "C" fn step_towards_pending_call(_: u64, context: &mut Context) -> u64 {
    let pc = context.thread.nesting.registers.pc;
    frames::look_up(context, pc.wrapping_sub(1));
    let Thread { nesting, frame, .. } = &mut *context.thread;
    // The trampoline hides the caller of a call that was skipped, having been found to be nested.
    if frame.code.0 == 0 && is_trampoline(pc) {
        return DONE;
    }
    if frame.rule.is(Kind::Signal) {
        nesting.relation = relation::INTERRUPTED;
    } else if nesting.through_program == 0
        && (frame.code.is(Role::Owner) || frame.code.is(Role::Rule))
    {
        nesting.relation = relation::APART;
    } else if step(frame.rule, &mut nesting.registers, read_user).is_ok() {
        let slot = nesting.registers.sp.wrapping_sub(WORD);
        if slot < nesting.goal {
            return GO_ON;
        }
        if slot > nesting.goal {
            nesting.relation = relation::OVER;
        }
    }
    DONE
}
