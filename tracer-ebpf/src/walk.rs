//! Walking a user stack, to find who owns an allocation and at which site it was made.

use tracer_common::book::{Book, flag};
use tracer_common::frame::RUNTIME_FLAGS;
use tracer_common::limits::FRAMES;
use tracer_common::owner::Owner;
use tracer_common::table::{Code, Role};
use tracer_common::unwind::{Kind, Stop, step};

use crate::arch::{WORD, is_trampoline, is_user_address};
use crate::frames::{self, Context};
use crate::kernel::{self, DONE, GO_ON, repeat};
use crate::runtimes::{self, Visit};
use crate::thread::{Thread, Walk, found, want};
use crate::{atomic, stack, target};

/// Walks from `thread.walk.registers`, and sets the owner and what was found.
#[inline(always)]
pub fn run(book: &mut Book, thread: &mut Thread, wants: u64) {
    let walk = &mut thread.walk;
    let rules = if book.controls.flags & flag::RULES != 0 { want::RULE } else { 0 };
    walk.wants = rules | wants;
    (walk.found, walk.depth, walk.hash, walk.owner, walk.site) = (0, 0, 0, Owner::UNKNOWN, 0);
    walk.began = if walk.wants != 0 { kernel::now() } else { 0 };
    thread.window.clear();
    let mut context = Context { book, thread };
    frames::begin(&mut context);
    if wants_runtimes(&context) {
        runtimes::begin(&mut context);
    }
    repeat(FRAMES as u32, visit, &mut context);
    if thread.walk.wants != 0 {
        let nanos = kernel::now().wrapping_sub(thread.walk.began);
        atomic::add(&mut target::work(book).walk_nanos, nanos);
    }
    // A stack wholly inside the runtime belongs to its outermost file; one cut short, to nobody.
    if thread.walk.found & (found::OWNER | found::FIRST_FRAME) == 0 {
        thread.walk.owner = Owner::UNKNOWN;
    }
}

/// Sets `thread.walk.site` for the stack just walked and its final owner, and sends a new site's frames.
#[inline(never)]
pub fn register_site(book: &mut Book, thread: &mut Thread) {
    if let Some(site) = stack::new_site(book, &mut thread.walk) {
        runtimes::announce(&mut Context { book, thread });
        stack::announce(book, thread, site);
    }
}

#[inline(always)]
fn wants_runtimes(context: &Context) -> bool {
    context.book.controls.flags & RUNTIME_FLAGS != 0 && context.thread.walk.wants & want::SITE != 0
}

extern "C" fn visit(_: u64, context: &mut Context) -> u64 {
    let pc = context.thread.walk.registers.pc;
    frames::look_up(context, pc.wrapping_sub(1));
    if wants_runtimes(context) {
        match runtimes::visit(context) {
            Visit::Native => {}
            Visit::Stepped => return GO_ON,
            Visit::Broken => return DONE,
        }
    }
    if !stack::push_native(context.thread) {
        return DONE;
    }
    let Thread { walk, frame, heap, suspended, window, .. } = &mut *context.thread;
    charge(walk, frame.code);
    let looks_further = walk.wants & (want::RULE | want::JVM_PART) != 0;
    let enough = if looks_further { found::RULE } else { found::OWNER };
    if walk.wants & want::SITE == 0 && walk.found & enough != 0 {
        return DONE;
    }
    // A pending return probe has put its trampoline in place of one return address.
    let restore = |at, word| match word {
        _ if !is_trampoline(word) => word,
        _ if at == heap.slot => heap.return_address,
        _ if at == suspended.call.slot => suspended.call.return_address,
        _ => word,
    };
    let (rule, registers) = (frame.rule, &mut walk.registers);
    let base = if rule.is(Kind::FromSp) { registers.sp } else { registers.fp };
    let top = base.wrapping_add(rule.offset()).wrapping_sub(2 * WORD);
    let is_plain = rule.is(Kind::FromSp) || rule.is(Kind::FromFp) && registers.fp_slot == 0;
    // Most frames need only their top two words: the return address and maybe a frame pointer.
    let stepped = if is_plain && top >= registers.sp {
        let [fp, return_address] = window.read(top);
        let return_address = restore(top.wrapping_add(WORD), return_address);
        let stepped = step(rule, registers, |_| Some(return_address));
        if registers.fp_slot == top {
            (registers.fp, registers.fp_slot) = (fp, 0);
        }
        stepped
    } else {
        step(rule, registers, |at| Some(restore(at, kernel::read_user(at)?)))
    };
    match stepped {
        Ok(()) if is_user_address(walk.registers.pc) => return GO_ON,
        Err(Stop::Outermost) => walk.found |= found::FIRST_FRAME,
        // Python keeps its own list of frames, so those are still to be had.
        _ if walk.wants & want::PYTHON != 0 => {
            walk.found |= found::DEAD_END;
            return GO_ON;
        }
        _ => {}
    }
    DONE
}

#[inline(always)]
fn charge(walk: &mut Walk, code: Code) {
    if code.is(Role::JvmPart) && walk.wants & want::JVM_PART == 0 {
        return;
    }
    if (code.is(Role::Rule) || code.is(Role::JvmPart)) && walk.found & found::RULE == 0 {
        walk.owner = code.owner();
        walk.found |= found::RULE | found::OWNER;
    }
    if walk.found & found::OWNER != 0 {
        return;
    }
    walk.owner = code.owner();
    if code.is(Role::Owner) {
        walk.found |= found::OWNER;
    } else if code.is(Role::ThreadStart) {
        walk.found |= found::THREAD_START;
    } else if code.is(Role::Allocator) && walk.depth != 1 {
        // The innermost frame may be an allocator's stand-in for `mmap`, which anyone calls.
        walk.found |= found::ALLOCATOR;
    }
}
