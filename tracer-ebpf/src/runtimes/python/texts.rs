//! Reads the name, the file and the line table of a code object, a piece at a time.

use tracer_common::runtimes::python::{
    BYTES_DATA_OFFSET, FILE, LENGTH_OFFSET, LINE_TABLE, LONGEST_TEXT, NAME, PIECE_BYTES, Piece,
    TEXTS,
};

use crate::kernel::{DONE, GO_ON, read_user_into};
use crate::runtime_state::python::Python;

pub const MOST_PIECES: u32 = (TEXTS * LONGEST_TEXT as usize / PIECE_BYTES) as u32;

/// Goes to the start of the first text of `code`.
#[inline(always)]
pub fn read_header(python: &mut Python) -> bool {
    let Python { layout, record, texts, event, code, .. } = python;
    let offsets = &layout.offsets;
    if !record.read(*code, offsets.code_bytes) {
        return false;
    }
    for text in [NAME, FILE, LINE_TABLE] {
        texts[text] = record.field(offsets.code_texts[text]);
    }
    event.piece.first_line = record.field(offsets.code_first_line) as u32;
    event.piece.first_traceable = match offsets.code_first_traceable {
        0 => 0,
        offset => record.field(offset) as u32,
    };
    (event.piece.text, event.piece.start) = (0, 0);
    true
}

#[inline(always)]
pub fn next_text(piece: &mut Piece) -> u64 {
    (piece.text, piece.start) = (piece.text + 1, 0);
    if piece.text as usize == TEXTS { DONE } else { GO_ON }
}

/// Sets where a text's bytes are and how many. Returns the hash that Python keeps in it.
#[inline(always)]
pub fn open_text(python: &mut Python, object: u64) -> Option<u64> {
    let Python { record, layout, event, data, .. } = python;
    if !record.read(object.wrapping_add(LENGTH_OFFSET), 24) {
        return None;
    }
    let (start, width) = match event.piece.text as usize {
        LINE_TABLE => (BYTES_DATA_OFFSET, 1),
        _ => layout.offsets.characters(record.field(16))?,
    };
    *data = object.wrapping_add(start);
    event.piece.width = width as u32;
    event.piece.length = record.field(0).wrapping_mul(width).min(LONGEST_TEXT) as u32;
    Some(record.field(8))
}

/// Returns the number of bytes. The rest of their last word is zeros.
#[inline(always)]
pub fn read_piece(python: &mut Python) -> Option<usize> {
    let piece = &mut python.event.piece;
    let bytes = (piece.length.wrapping_sub(piece.start) as usize).min(PIECE_BYTES);
    piece.words[bytes / 8 % (PIECE_BYTES / 8)] = 0;
    let address = python.data.wrapping_add(piece.start.into());
    read_user_into(&mut piece.words, address, bytes as u64).then_some(bytes)
}
