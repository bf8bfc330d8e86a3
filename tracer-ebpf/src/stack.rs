//! Recording the frames of a stack, and the site that they make.

use tracer_common::book::{Book, Loss};
use tracer_common::event::Kind;
use tracer_common::frame::FrameKind;
use tracer_common::ledger::{Site, key};
use tracer_common::limits::FRAMES;
use tracer_common::owner::mix;

use crate::maps::{SITE_ALIASES, SITES, entry, entry_or_zeros};
use crate::thread::{Thread, Walk, found};
use crate::{atomic, events, target};

/// Adds the frame that the walk stands at. Returns whether there was room.
#[inline(always)]
pub fn push_native(thread: &mut Thread) -> bool {
    let Thread { walk, stack, frame, .. } = thread;
    let Some(slot) = stack.frames.get_mut(atomic::load(&walk.depth) as usize) else { return false };
    *slot = walk.registers.pc;
    // With its file in the hash, a new build at an old address makes a new site.
    walk.hash = mix(walk.hash, walk.registers.pc.wrapping_add(frame.code.0));
    walk.depth += 1;
    true
}

/// Adds a frame of a language runtime. Returns whether there was room.
#[inline(always)]
pub fn push(thread: &mut Thread, kind: FrameKind, value: u64, detail: u64) -> bool {
    let Thread { walk, stack, .. } = thread;
    let depth = atomic::load(&walk.depth) as usize;
    if depth >= FRAMES {
        return false;
    }
    (stack.frames[depth], stack.details[depth]) = (kind.word(value), detail);
    walk.hash = mix(mix(walk.hash, kind.word(value)), detail);
    walk.found |= found::RUNTIME_FRAME;
    walk.depth += 1;
    true
}

/// Sets `walk.site`. Returns the site if the tracer has yet to get its frames.
#[inline(always)]
pub fn new_site(book: &mut Book, walk: &mut Walk) -> Option<&'static mut Site> {
    let site_key = key(book.controls.ledger, mix(walk.hash, walk.owner.0.into()) >> 16);
    if walk.found & found::RUNTIME_FRAME != 0
        && let Some(first) = entry(&SITE_ALIASES, site_key)
    {
        walk.site = *first;
        return None;
    }
    let Some(site) = entry_or_zeros(&SITES, site_key) else {
        target::lose(book, Loss::Sites);
        return None;
    };
    walk.site = site_key;
    (site.announced == 0).then_some(site)
}

#[inline(always)]
pub fn announce(book: &mut Book, thread: &mut Thread, site: &mut Site) {
    let Thread { walk, stack, .. } = thread;
    site.owner = walk.owner;
    let depth = atomic::load(&walk.depth).min(FRAMES as u64);
    (stack.head.site, stack.head.owner, stack.head.length) = (walk.site, walk.owner, depth);
    stack.head.argument = u64::from(walk.found & found::FIRST_FRAME != 0);
    let has_details = walk.found & found::RUNTIME_FRAME != 0;
    stack.head.flags = has_details.into();
    let words = depth as usize + if has_details { FRAMES } else { 0 };
    let event = core::ptr::from_mut(stack).cast();
    site.announced = events::send_with_tail(book, event, Kind::Stack, words * 8).into();
}
