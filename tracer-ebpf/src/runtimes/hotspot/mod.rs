//! HotSpot's frames: interpreted ones by their frame pointer, compiled ones by their blob's frame size.

mod blob;

use core::mem::offset_of;

use tracer_common::frame::FrameKind;
use tracer_common::limits::FRAMES;
use tracer_common::owner::mix;
use tracer_common::runtimes::hotspot::{JavaFrame, Layout, hash_words};
use tracer_common::unwind::Registers;

use self::blob::Blob;
use super::Visit;
use crate::arch::{WORD, is_user_address};
use crate::atomic::load;
use crate::frames::{recall, remember};
use crate::kernel::{DONE, GO_ON, read_user_into, read_user_or_zero as read, repeat};
use crate::runtime_state::hotspot::{InterpreterFrame, Link, State};
use crate::stack;
use crate::thread::{Thread, found};

/// What was read of a method or a blob is trusted for a quarter of a millisecond. To free one that
/// was on a stack and run another at its address takes a whole collection, which is far longer.
const PERIOD_SHIFT: u32 = 18;

struct Run<'a> {
    layout: &'a Layout,
    thread: &'a mut Thread,
}

/// Pushes every frame from here to where the stack leaves the code cache.
#[inline(never)]
pub fn visit(layout: &Layout, thread: &mut Thread) -> Visit {
    let Thread { walk, java, frame, .. } = &mut *thread;
    if !layout.code_cache.contains(walk.registers.pc) {
        return Visit::Native;
    }
    if walk.found & found::OWNER == 0 {
        // Generated code owns what it calls malloc for, as it does when no frames are read.
        (walk.owner, walk.found) = (frame.code.owner(), walk.found | found::OWNER);
    }
    if walk.registers.fp_slot != 0 {
        (walk.registers.fp, walk.registers.fp_slot) = (read(walk.registers.fp_slot), 0);
    }
    (java.period, java.calls_native, java.has_left) = (walk.began >> PERIOD_SHIFT, 1, 0);
    repeat(FRAMES as u32, step, &mut Run { layout, thread });
    let goes_on = load(&thread.java.has_left) != 0 && is_user_address(thread.walk.registers.pc);
    if goes_on { Visit::Stepped } else { Visit::Broken }
}

extern "C" fn step(_: u64, Run { layout, thread }: &mut Run) -> u64 {
    let Registers { pc, sp, .. } = thread.walk.registers;
    if !layout.code_cache.contains(pc) {
        thread.java.has_left = 1;
        return DONE;
    }
    let caller_sp = if layout.interpreter.contains(pc) {
        push_interpreted(layout, thread)
    } else if pc != layout.return_barrier {
        push_generated(layout, thread)
    } else {
        None
    };
    let Some(sp) = caller_sp.filter(|&caller_sp| caller_sp > sp) else { return DONE };
    let Link { caller_fp: fp, return_address: pc } = thread.java.frame.link;
    thread.walk.registers = Registers { pc, sp, fp, fp_slot: 0 };
    thread.java.calls_native = 0;
    GO_ON
}

/// Reads the frame's link too, and returns the caller's stack pointer.
#[inline(always)]
fn push_interpreted(layout: &Layout, thread: &mut Thread) -> Option<u64> {
    let Registers { sp, fp, .. } = thread.walk.registers;
    let start = fp.wrapping_sub(offset_of!(InterpreterFrame, link) as u64);
    thread.java.frame = thread.window.read(start);
    if fp < sp || thread.java.frame.link.return_address == 0 {
        return None;
    }
    let method = thread.java.frame.method;
    let fingerprint =
        cached(thread, method, |thread| fingerprint(layout, &mut thread.java, method));
    let bytecode = thread.java.frame.bytecode;
    push(thread, JavaFrame::Interpreted { method, fingerprint, bytecode })
        .then_some(thread.java.frame.caller_sp)
}

/// The same for a compiled method, or for a stub, which counts as a native frame.
#[inline(always)]
fn push_generated(layout: &Layout, thread: &mut Thread) -> Option<u64> {
    let pc = thread.walk.registers.pc;
    let blob = Blob(cached(thread, pc, |thread| blob::find(layout, &mut thread.java, pc)));
    let Registers { pc, sp, fp, .. } = thread.walk.registers;
    let has_room = if blob.is_nmethod() {
        let (nmethod, mut offset) = (pc.wrapping_sub(blob.offset()), blob.offset());
        if blob.is_deoptimised() {
            let slot = read(nmethod.wrapping_add(layout.blob.original_pc)) as u32;
            offset = read(sp.wrapping_add(slot.into())).wrapping_sub(nmethod);
        }
        push(thread, JavaFrame::Compiled { nmethod, compile_id: blob.compile_id(), offset })
    } else {
        stack::push_native(thread)
    };
    // Only a collector's barrier and the like are called without a stub, and the method may have
    // pushed registers around that call, so its frame size cannot be trusted.
    if !has_room || blob.0 == 0 || blob.has_bytecodes() && thread.java.calls_native != 0 {
        return None;
    }
    let link = match blob.frame_words() {
        0 => fp,
        words => sp.wrapping_add(words * WORD).wrapping_sub(size_of::<Link>() as u64),
    };
    thread.java.frame.link = thread.window.read(link);
    (thread.java.frame.link.return_address != 0)
        .then_some(link.wrapping_add(size_of::<Link>() as u64))
}

#[inline(always)]
fn push(thread: &mut Thread, frame: JavaFrame) -> bool {
    let (value, detail) = frame.encode();
    stack::push(thread, FrameKind::Java, value, detail)
}

#[inline(never)]
fn fingerprint(layout: &Layout, state: &mut State, method: u64) -> u64 {
    layout.method.fingerprint(method, read, |address, bytes| hash_bytes(state, address, bytes))
}

#[inline(never)]
fn hash_bytes(state: &mut State, address: u64, bytes: u64) -> u64 {
    state.text = Default::default();
    read_user_into(&mut state.text, address, bytes);
    hash_words(state.text.iter().map(load))
}

/// The period goes in the key's low bits, so that a new value takes the place of the old one.
#[inline(always)]
fn cached(thread: &mut Thread, address: u64, find: impl FnOnce(&mut Thread) -> u64) -> u64 {
    let key = mix(thread.frame.salt, FrameKind::Java.word(address)) ^ thread.java.period;
    recall(key).unwrap_or_else(|| {
        let value = find(thread);
        remember(key, value);
        value
    })
}
