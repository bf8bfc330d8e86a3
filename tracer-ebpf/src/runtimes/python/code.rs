//! Gives a code object its id.
//!
//! Python's allocator hands the addresses of a freed code object and its strings straight to the next
//! one, so only their contents, or a version number, tell the two apart.

use tracer_common::frame::FrameKind;
use tracer_common::owner::mix;
use tracer_common::runtimes::python::{
    FILE, LINE_TABLE, NAME, PIECE_BYTES, TEXTS, UNKNOWN_CODE, address_check,
};

use super::texts::{MOST_PIECES, next_text, open_text, read_header, read_piece};
use crate::atomic::load;
use crate::frames::{self, Context};
use crate::kernel::{DONE, GO_ON, read_user, repeat};
use crate::runtime_state::python::Python;

/// Without a version the texts are hashed at every call, so past this their address stands in.
const HASHED_AT_EVERY_CALL: u32 = 4 * PIECE_BYTES as u32;
const NO_HASH: u64 = u64::MAX;

/// Sets `value`, and completes `detail`, for `code`. `frames` stands at its frame.
#[inline(always)]
pub fn identify(context: &mut Context) {
    let python = &mut context.thread.python;
    python.version_key = version_key(python);
    if python.version_key != 0
        && let Some(id) = frames::recall(python.version_key)
    {
        python.value = id;
        return;
    }
    python.value = UNKNOWN_CODE;
    if read_header(python) {
        hash_texts(context);
    }
}

#[inline(always)]
fn version_key(python: &Python) -> u64 {
    let offsets = &python.layout.offsets;
    let address = match (offsets.code_version, offsets.function_version) {
        (0, 0) => return 0,
        (0, offset) => python.frames.field(0).wrapping_add(offset.into()),
        (offset, _) => python.code.wrapping_add(offset.into()),
    };
    match read_user(address).unwrap_or(0) as u32 {
        0 => 0,
        // Each interpreter counts versions for itself.
        version => {
            mix(mix(python.layout.salt ^ python.interpreter << 16, python.code), version.into())
        }
    }
}

#[inline(always)]
fn hash_texts(context: &mut Context) {
    repeat(MOST_PIECES, hash_piece, context);
    let python = &mut context.thread.python;
    let (hashes, event) = (&python.hashes, &python.event);
    if event.piece.text as usize != TEXTS {
        python.value = python.code;
        python.detail |= address_check(&python.texts, event.piece.first_line);
        return;
    }
    let texts = mix(mix(mix(0, hashes[NAME]), hashes[FILE]), hashes[LINE_TABLE]);
    let numbers = u64::from(event.piece.first_line) << 32 | u64::from(event.piece.first_traceable);
    python.value = FrameKind::Native.word(mix(texts, numbers) >> 8);
    if python.version_key != 0 {
        frames::remember(python.version_key, python.value);
    }
}

extern "C" fn hash_piece(_: u64, context: &mut Context) -> u64 {
    let python = &mut context.thread.python;
    let text = python.event.piece.text as usize;
    if text >= TEXTS {
        return DONE;
    }
    let object = python.texts[text];
    if python.event.piece.start == 0 {
        // Two frames of one stack live at once, so one address means one text.
        if python.hashed[text] == object {
            return next_text(&mut python.event.piece);
        }
        python.hashed[text] = 0;
        let Some(hash) = open_text(python, object) else { return DONE };
        python.hashes[text] = mix(hash, python.event.piece.length.into());
        if hash != NO_HASH {
            python.hashed[text] = object;
            return next_text(&mut python.event.piece);
        }
    }
    let Some(bytes) = read_piece(python) else { return DONE };
    let piece = &mut python.event.piece;
    let mut hash = python.hashes[text];
    for (index, word) in piece.words.iter().enumerate() {
        if index * 8 >= bytes {
            break;
        }
        hash = mix(hash, load(word));
    }
    piece.start += PIECE_BYTES as u32;
    if piece.start < piece.length {
        if python.version_key != 0 || piece.start < HASHED_AT_EVERY_CALL {
            python.hashes[text] = hash;
            return GO_ON;
        }
        hash = mix(mix(hash, object), python.code);
    }
    (python.hashes[text], python.hashed[text]) = (hash, object);
    next_text(piece)
}
