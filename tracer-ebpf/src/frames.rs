//! What the code at a return address is, and how to step over its frame.

use tracer_common::book::Book;
use tracer_common::limits::{FRAME_CACHE_BITS, FRESH_CODE};
use tracer_common::owner::mix;
use tracer_common::table::{Code, Role, SPAN_WORDS};
use tracer_common::unwind::{Kind, Rule};

use crate::atomic::load;
use crate::kernel::{DONE, GO_ON, repeat};
use crate::maps::{FRAME_CACHE, KNOWN_FILES, element, entry};
use crate::tables;
use crate::thread::Thread;

pub struct Context<'a> {
    pub book: &'a mut Book,
    pub thread: &'a mut Thread,
}

/// Must come before each walk.
#[inline(always)]
pub fn begin(context: &mut Context) {
    let book = &*context.book;
    // Mixed on its own: two processes' epochs are often as close as two addresses are.
    let layout = mix(0, load(&book.controls.epoch));
    context.thread.frame.salt = mix(layout, book.code_generation ^ book.execs << 32);
}

/// Fills in `thread.frame` for the instruction at `pc`.
#[inline(always)]
pub fn look_up(context: &mut Context, pc: u64) {
    let key = mix(context.thread.frame.salt, pc);
    let Some(cached) = element(&FRAME_CACHE, (key >> (64 - FRAME_CACHE_BITS)) as u32) else {
        return;
    };
    let frame = &mut context.thread.frame;
    // The entry is shared without a lock: one that is torn fails the check like one for another address.
    let (check, code, rule) = (load(&cached[0]), load(&cached[1]), load(&cached[2]));
    if check ^ code ^ rule << 16 == key {
        (frame.code, frame.rule) = (Code(code), Rule(rule as u32));
        return;
    }
    frame.pc = pc;
    search(context);
    let frame = &context.thread.frame;
    let (code, rule) = (frame.code.0, u64::from(frame.rule.0));
    *cached = [key ^ code ^ rule << 16, code, rule];
}

/// What was remembered under a well-mixed key, unless another entry has taken its place.
#[inline(always)]
pub fn recall(key: u64) -> Option<u64> {
    let cached = element(&FRAME_CACHE, (key >> (64 - FRAME_CACHE_BITS)) as u32)?;
    let (check, value) = (load(&cached[0]), load(&cached[1]));
    (check ^ value == key).then_some(value)
}

#[inline(always)]
pub fn remember(key: u64, value: u64) {
    if let Some(cached) = element(&FRAME_CACHE, (key >> (64 - FRAME_CACHE_BITS)) as u32) {
        *cached = [key ^ value, value, 0];
    }
}

#[inline(always)]
fn search(context: &mut Context) {
    let frame = &mut context.thread.frame;
    (frame.code, frame.rule) = (Code(0), Rule::plain(Kind::Unsupported));
    frame.generation = context.book.code_generation;
    repeat(FRESH_CODE as u32, try_fresh_code, context);
    let Context { book, thread } = context;
    if book.execs != book.controls.execs && thread.frame.code.0 == 0 {
        return;
    }
    if thread.frame.code.0 == 0 {
        thread.frame.rule = Rule::plain(Kind::FramePointer);
        let layout = load(&book.controls.layout);
        let span = tables::find(&mut thread.search, layout, SPAN_WORDS, thread.frame.pc);
        if span == 0 || thread.frame.pc >= tables::read(layout, span + 1) {
            return;
        }
        thread.frame.bias = tables::read(layout, span + 2);
        thread.frame.code = Code(tables::read(layout, span + 3));
    }
    let file_offset = thread.frame.pc.wrapping_sub(thread.frame.bias);
    let rows = thread.frame.code.rows();
    let row = tables::find(&mut thread.search, rows, 1, file_offset << 32 | u64::from(u32::MAX));
    if row != 0 {
        thread.frame.rule = Rule(tables::read(rows, row) as u32);
    }
}

/// Looks at the code mapped since the layout was made, newest first. It has unwind rows only if
/// the tracer has read that file before.
extern "C" fn try_fresh_code(_: u64, context: &mut Context) -> u64 {
    let frame = &mut context.thread.frame;
    if frame.generation <= context.book.controls.code_generation {
        return DONE;
    }
    let fresh = &context.book.fresh_code[frame.generation as usize % FRESH_CODE];
    frame.generation -= 1;
    if !(fresh.start..fresh.end).contains(&frame.pc) {
        return GO_ON;
    }
    let role = if fresh.is_runtime != 0 { Role::Runtime } else { Role::Owner };
    let known = entry(&KNOWN_FILES, fresh.identity);
    frame.code = known.map_or(Code::new(fresh.owner, role, 0), |code| Code(*code));
    frame.bias = fresh.bias;
    DONE
}
