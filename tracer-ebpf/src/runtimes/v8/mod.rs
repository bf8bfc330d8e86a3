//! V8's frames. Its code has no unwind data, and every frame of it has a frame pointer.

mod recent;

use tracer_common::frame::FrameKind;
use tracer_common::owner::mix;
use tracer_common::runtimes::v8::{
    Identity, LITERAL_ID_WORD, Layout, MAP_TYPE, OBJECT_TAG, Place, SCRIPT_ID_WORD, call_check,
    is_compiled, is_object, pack,
};
use tracer_common::unwind::{Kind, Registers};

use super::{Visit, layout};
use crate::arch::{WORD, is_user_address};
use crate::frames::Context;
use crate::kernel::{read_user, read_user_into};
use crate::runtime_state::v8::{Fixed, State};
use crate::stack;
use crate::thread::Thread;

/// `mov rcx, [r15 + r10 * 8]; call rcx`: the one call from which the interpreter runs a function.
const DISPATCH: u64 = 0xd1ff_d70c_8b4b;
/// What lies between V8's built-ins. No call of theirs ends in it.
const PADDING: u64 = 0xcc;
/// Frames that are not a function's have twice their type in place of a context.
const LAST_MARK: u64 = 2 * 40;

/// Must come before each walk.
#[inline(always)]
pub fn begin(thread: &mut Thread) {
    thread.v8.moment = recent::moment(thread.walk.began);
}

/// Spares native frames a call.
#[inline(always)]
pub fn visit(context: &mut Context) -> Visit {
    let has_no_rule = context.thread.frame.rule.is(Kind::FramePointer);
    if has_no_rule { visit_generated(context) } else { Visit::Native }
}

#[inline(never)]
fn visit_generated(context: &mut Context) -> Visit {
    let Context { book, thread } = context;
    let state = &mut thread.v8;
    if state.salt != thread.frame.salt {
        let Some(layout) = layout::<Layout>(book, FrameKind::JavaScript) else {
            return Visit::Native;
        };
        (state.salt, state.layout) = (thread.frame.salt, *layout);
        (state.shared_map, state.script_map, state.interpreter_pc) = (0, 0, 0);
    }
    let code = thread.frame.code;
    if code.0 != 0 && u64::from(code.owner().0) != state.layout.owner {
        return Visit::Native;
    }
    let Registers { sp, fp, fp_slot, .. } = thread.walk.registers;
    let fp = if fp_slot == 0 { fp } else { read_user(fp_slot).unwrap_or(0) };
    let below = core::mem::offset_of!(Fixed, caller_fp) as u64;
    if fp < sp {
        return Visit::Native;
    }
    state.fixed = thread.window.read(fp.wrapping_sub(below));
    if state.fixed.return_address == 0 {
        return Visit::Native;
    }
    let mark = state.fixed.context_or_mark;
    if is_object(mark) {
        match visit_function(thread) {
            Visit::Stepped => {}
            other => return other,
        }
    } else if !is_stub(mark, &state.layout) {
        return Visit::Native;
    }
    let Fixed { caller_fp, return_address: pc, .. } = thread.v8.fixed;
    thread.walk.registers = Registers { pc, sp: fp + 2 * WORD, fp: caller_fp, fp_slot: 0 };
    if is_user_address(pc) { Visit::Stepped } else { Visit::Broken }
}

/// V8's stubs are left out, as they differ with how far their caller is optimised.
#[inline(always)]
fn is_stub(mark: u64, layout: &Layout) -> bool {
    let is_mark = mark & 1 == 0 && (1..=LAST_MARK).contains(&mark);
    is_mark && mark != layout.wasm_mark && mark != layout.regexp_mark
}

#[inline(always)]
fn visit_function(thread: &mut Thread) -> Visit {
    let (state, pc) = (&mut thread.v8, thread.walk.registers.pc);
    // The interpreter's frames point to their bytecode, which is as good as their function.
    let (closure, place_key) = if pc == state.interpreter_pc {
        (0, mix(state.fixed.bytecode, state.fixed.bytecode_offset))
    } else {
        (state.fixed.function, pc)
    };
    let key = mix(mix(state.salt, place_key), closure);
    if let Some((value, detail)) = recent::recall(key, state.moment) {
        return push(thread, value, detail);
    }
    let shared = shared_of(state);
    if !is_object(state.fixed.function) || !read_object(state, shared) {
        return Visit::Native;
    }
    if state.object[0] != state.shared_map {
        if type_in(state.object[0]) != state.layout.shared_type {
            return Visit::Native;
        }
        state.shared_map = state.object[0];
    }
    let word = state.layout.shared_script_word as usize;
    if word >= state.object.len() - LITERAL_ID_WORD {
        return Visit::Native;
    }
    let script = state.object[word];
    let literal_id = (state.object[word + LITERAL_ID_WORD] >> 32) as u32;
    if script != state.script || thread.walk.hash != state.hash {
        if !read_object(state, script) {
            return Visit::Native;
        }
        if state.object[0] != state.script_map {
            match type_in(state.object[0]) {
                found if found == state.layout.script_type => state.script_map = state.object[0],
                // A built-in, such as `forEach`, is left out too: the optimiser dissolves it.
                found if found == state.layout.oddball_type => return Visit::Stepped,
                _ => return Visit::Native,
            }
        }
        (state.script, state.script_id) = (script, state.object[SCRIPT_ID_WORD] >> 32);
    }
    let function = Identity { shared, script_id: state.script_id as u32, literal_id };
    let (value, detail) = pack(function, place(state, pc));
    // A key made from the return address does not say where an interpreted frame stands.
    if place_key != pc || is_compiled(value) {
        recent::remember(key, state.moment, value, detail);
    }
    let visit = push(thread, value, detail);
    thread.v8.hash = thread.walk.hash;
    visit
}

#[inline(always)]
fn shared_of(state: &State) -> u64 {
    let field = state.fixed.function.wrapping_add(state.layout.function_shared);
    read_user(field.wrapping_sub(OBJECT_TAG)).unwrap_or(0)
}

#[inline(always)]
fn push(thread: &mut Thread, value: u64, detail: u64) -> Visit {
    let had_room = stack::push(thread, FrameKind::JavaScript, value, detail);
    if had_room { Visit::Stepped } else { Visit::Broken }
}

/// An interpreted frame returns to the interpreter's one call or, if a deoptimisation has made it, to
/// the start of a built-in.
#[inline(always)]
fn place(state: &mut State, pc: u64) -> Place {
    if pc != state.interpreter_pc {
        let before = read_user(pc.wrapping_sub(WORD)).unwrap_or(0);
        if before >> 16 == DISPATCH {
            state.interpreter_pc = pc;
        } else if before >> 56 != PADDING || !pc.is_multiple_of(32) {
            return Place::Compiled { pc, call: call_check(before) };
        }
    }
    Place::Interpreted((state.fixed.bytecode_offset >> 32) as u32)
}

/// False too for an object that has moved, whose first word is no longer a map.
#[inline(always)]
fn read_object(state: &mut State, pointer: u64) -> bool {
    is_object(pointer)
        && read_user_into(&mut state.object, pointer - OBJECT_TAG, u64::MAX)
        && is_object(state.object[0])
}

/// No object's type is `u64::MAX`.
#[inline(always)]
fn type_in(map: u64) -> u64 {
    read_user(map.wrapping_add(MAP_TYPE - OBJECT_TAG)).map_or(u64::MAX, |word| word & 0xffff)
}
