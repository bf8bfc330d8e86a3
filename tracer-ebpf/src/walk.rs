//! Walking a user stack, to find who owns an allocation and at which site it was made.

use tracer_common::book::{Book, Loss, flag};
use tracer_common::event::Kind;
use tracer_common::ledger::key;
use tracer_common::limits::FRAMES;
use tracer_common::owner::{Owner, mix};
use tracer_common::table::{Code, Role};
use tracer_common::unwind::{Stop, step};

use crate::frames::{self, Context};
use crate::kernel::{self, DONE, GO_ON, repeat};
use crate::maps::{SITES, entry_or_zeros};
use crate::thread::{Thread, Walk};
use crate::{atomic, events, target};

pub mod want {
    pub const SITE: u64 = 1;
    pub const RULE: u64 = 1 << 1;
    /// It counts as a rule that matched.
    pub const JVM_PART: u64 = 1 << 2;
}

pub mod found {
    pub const OWNER: u64 = 1;
    pub const RULE: u64 = 1 << 1;
    /// Between the system call and the owner.
    pub const ALLOCATOR: u64 = 1 << 2;
    pub const THREAD_START: u64 = 1 << 3;
    pub const FIRST_FRAME: u64 = 1 << 4;
}

/// Walks from `thread.walk.registers`, and sets the owner and what was found.
#[inline(always)]
pub fn run(book: &mut Book, thread: &mut Thread, wants: u64) {
    let walk = &mut thread.walk;
    let rules = if book.controls.flags & flag::RULES != 0 { want::RULE } else { 0 };
    walk.wants = rules | wants;
    (walk.found, walk.depth, walk.hash, walk.owner, walk.site) = (0, 0, 0, Owner::UNKNOWN, 0);
    let began = if walk.wants != 0 { kernel::now() } else { 0 };
    repeat(FRAMES as u32, visit, &mut Context { book, thread });
    if thread.walk.wants != 0 {
        atomic::add(&mut target::work(book).walk_nanos, kernel::now().wrapping_sub(began));
    }
    // A stack wholly inside the runtime belongs to its outermost file; one cut short, to nobody.
    if thread.walk.found & (found::OWNER | found::FIRST_FRAME) == 0 {
        thread.walk.owner = Owner::UNKNOWN;
    }
}

extern "C" fn visit(_: u64, context: &mut Context) -> u64 {
    let pc = context.thread.walk.registers.pc;
    frames::look_up(context, pc.wrapping_sub(1));
    let Thread { walk, stack, frame, heap, .. } = &mut *context.thread;
    let Some(slot) = stack.frames.get_mut(atomic::load(&walk.depth) as usize) else { return DONE };
    *slot = walk.registers.pc;
    walk.hash = mix(walk.hash, walk.registers.pc);
    charge(walk, frame.code);
    walk.depth += 1;
    let looks_further = walk.wants & (want::RULE | want::JVM_PART) != 0;
    let enough = if looks_further { found::RULE } else { found::OWNER };
    if walk.wants & want::SITE == 0 && walk.found & enough != 0 {
        return DONE;
    }
    // A pending return probe has put its trampoline in place of one return address.
    let read = |at| if at == heap.slot { Some(heap.return_address) } else { kernel::read_user(at) };
    match step(frame.rule, &mut walk.registers, read) {
        Ok(()) if walk.registers.pc != 0 => return GO_ON,
        Err(Stop::Outermost) => walk.found |= found::FIRST_FRAME,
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
    } else if code.is(Role::Allocator) && walk.depth != 0 {
        // The innermost frame may be an allocator's stand-in for `mmap`, which anyone calls.
        walk.found |= found::ALLOCATOR;
    }
}

/// Sets `thread.walk.site` for the stack just walked and its final owner, and sends a new site's frames.
#[inline(never)]
pub fn register_site(book: &mut Book, thread: &mut Thread) {
    let Thread { walk, stack, .. } = thread;
    let site_key = key(book.controls.ledger, mix(walk.hash, walk.owner.0.into()) >> 16);
    let Some(site) = entry_or_zeros(&SITES, site_key) else {
        return target::lose(book, Loss::Sites);
    };
    walk.site = site_key;
    if site.announced != 0 {
        return;
    }
    site.owner = walk.owner;
    let depth = atomic::load(&walk.depth).min(FRAMES as u64);
    (stack.head.site, stack.head.owner, stack.head.length) = (site_key, walk.owner, depth);
    stack.head.argument = u64::from(walk.found & found::FIRST_FRAME != 0);
    let event = core::ptr::from_mut(stack).cast();
    site.announced = events::send_with_tail(book, event, Kind::Stack, depth as usize * 8).into();
}
