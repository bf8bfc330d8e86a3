//! Sends the tracer what names the Python frames of a new site, while their code is sure to exist.

use aya_ebpf::bindings::BPF_RB_AVAIL_DATA;
use tracer_common::event::Kind;
use tracer_common::frame::FrameKind;
use tracer_common::limits::{EVENT_BUFFER_BYTES, FRAMES};
use tracer_common::owner::mix;
use tracer_common::runtimes::python::{BY_ADDRESS, PIECE_BYTES, Piece, TEXTS};

use super::texts::{MOST_PIECES, next_text, open_text, read_header, read_piece};
use crate::atomic::load;
use crate::events;
use crate::frames::{self, Context};
use crate::kernel::{DONE, GO_ON, repeat};
use crate::maps::EVENTS;
use crate::thread::Thread;

/// In place of a text: no code is being sent.
const NO_TEXT: u32 = TEXTS as u32;

#[inline(always)]
pub fn send_codes(context: &mut Context) {
    // Names must not crowd out the events that byte totals depend on.
    if EVENTS.query(BPF_RB_AVAIL_DATA.into()) < u64::from(EVENT_BUFFER_BYTES / 2) {
        let python = &mut context.thread.python;
        (python.unsent, python.event.piece.text) = (0, NO_TEXT);
        repeat(FRAMES as u32 + 2 * MOST_PIECES, send_piece, context);
    }
}

extern "C" fn send_piece(_: u64, context: &mut Context) -> u64 {
    let python = &mut context.thread.python;
    let Some(&object) = python.texts.get(python.event.piece.text as usize) else {
        return begin_next_code(context.thread);
    };
    if python.event.piece.start == 0 && open_text(python, object).is_none()
        || read_piece(python).is_none()
    {
        python.event.piece.text = NO_TEXT;
        return GO_ON;
    }
    python.event.head.flags = FrameKind::Python as u64;
    let event = core::ptr::from_mut(&mut python.event).cast();
    if !events::send_with_tail(context.book, event, Kind::Runtime, size_of::<Piece>()) {
        return DONE;
    }
    let piece = &mut python.event.piece;
    piece.start += PIECE_BYTES as u32;
    if piece.start >= piece.length && next_text(piece) == DONE {
        frames::remember(mix(python.layout.salt, piece.id), 0);
    }
    GO_ON
}

#[inline(always)]
fn begin_next_code(thread: &mut Thread) -> u64 {
    let Thread { python, stack, walk, .. } = thread;
    let index = load(&python.unsent) as usize;
    if index >= FRAMES || index as u64 >= load(&walk.depth) {
        return DONE;
    }
    python.unsent += 1;
    let (word, detail) = (stack.frames[index], stack.details[index]);
    let id = FrameKind::Native.word(word);
    (python.code, python.event.piece.id) = (python.codes[index], id);
    let has_id = word == FrameKind::Python.word(id) && detail & BY_ADDRESS == 0;
    if has_id && frames::recall(mix(python.layout.salt, id)).is_none() {
        read_header(python);
    }
    GO_ON
}
