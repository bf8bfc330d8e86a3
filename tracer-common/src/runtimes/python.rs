//! CPython's frames and code objects, as the kernel side reads and reports them.
//!
//! A frame's value is the id of its code: a hash of the name, the file and the line table. The
//! kernel side sends those as [`Piece`]s before the first stack with that id, so the code need not outlive
//! the call. The frame's detail is the offset of its instruction, in bytes.

use super::LAYOUT_WORDS;
use crate::owner::mix;

/// The id of code that could not be read.
pub const UNKNOWN_CODE: u64 = 0;
/// In a detail: the texts were in absent pages. The value is then the code object's address, and
/// the upper half of the detail is its [`address_check`].
pub const BY_ADDRESS: u64 = 1 << 63;

/// The objects that name a frame, in the order in which they are sent.
pub const NAME: usize = 0;
pub const FILE: usize = 1;
pub const LINE_TABLE: usize = 2;
pub const TEXTS: usize = 3;

pub const PIECE_BYTES: usize = 128;
/// What is sent of a longer text.
pub const LONGEST_TEXT: u64 = 64 << 10;
/// The parts into which the compiler may split the interpreter's loop.
pub const EVAL_RANGES: usize = 3;

/// The header of a `str` or a `bytes` has its length, its hash and a string's state in a row.
pub const LENGTH_OFFSET: u64 = 16;
pub const BYTES_DATA_OFFSET: u64 = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Layout {
    /// The starts and ends of `_PyEval_EvalFrameDefault`.
    pub eval: [[u64; 2]; EVAL_RANGES],
    /// The address of the head of the list of interpreters.
    pub interpreters: u64,
    /// When this changes, the kernel side forgets which code it has sent.
    pub salt: u64,
    pub offsets: Offsets,
}

impl Layout {
    pub fn words(self) -> [u64; LAYOUT_WORDS] {
        // SAFETY: the struct is integers, and its size is that of its fields together.
        let fields: [u64; 14] = unsafe { core::mem::transmute(self) };
        super::padded(&fields)
    }
}

/// Where fields lie in CPython's structs. Those that a version may lack are then 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Offsets {
    pub interpreter_next: u16,
    pub interpreter_threads: u16,
    pub thread_next: u16,
    pub thread_id: u16,
    /// The current frame, or the `_PyCFrame` that holds it.
    pub thread_frame: u16,
    pub has_cframe: u16,
    pub cframe_frame: u16,
    /// How much of a frame holds the fields below.
    pub frame_bytes: u16,
    pub frame_previous: u16,
    pub frame_code: u16,
    /// A pointer into the code object, or an index if `instruction_bytes` is set.
    pub frame_instruction: u16,
    pub instruction_bytes: u16,
    /// 3.11: set in the outermost frame of one call of the interpreter's loop.
    pub frame_is_entry: u16,
    /// From 3.12: tells a frame without code, which the loop puts below its outermost one.
    pub frame_owner: u16,
    /// 3.11: a number that no other function has had. The function is a frame's first word.
    pub function_version: u16,
    /// From 3.12: a number that no other code object has had.
    pub code_version: u16,
    /// The size of a code object's header. From 3.11 the instructions follow it.
    pub code_bytes: u16,
    pub code_texts: [u16; TEXTS],
    pub code_first_line: u16,
    pub code_first_traceable: u16,
    pub ascii_data: u16,
    pub unicode_data: u16,
}

impl Offsets {
    /// Where the characters of a string with this state begin, and the bytes in each. None unless
    /// they follow its header, as they do in all but instances of subclasses.
    #[inline(always)]
    pub const fn characters(&self, state: u64) -> Option<(u64, u64)> {
        const COMPACT: u64 = 1 << 5;
        const ASCII: u64 = 1 << 6;
        let start = if state & ASCII != 0 { self.ascii_data } else { self.unicode_data };
        if state & COMPACT != 0 { Some((start as u64, state >> 2 & 7)) } else { None }
    }
}

/// Part of one of the texts of a code object. An empty text is one empty piece.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Piece {
    pub id: u64,
    pub first_line: u32,
    /// The index of the first instruction at which tracebacks show the frame.
    pub first_traceable: u32,
    /// [`NAME`], [`FILE`] or [`LINE_TABLE`].
    pub text: u32,
    /// The bytes in a character.
    pub width: u32,
    /// Where this piece begins in its text, and the length of that, in bytes.
    pub start: u32,
    pub length: u32,
    pub words: [u64; PIECE_BYTES / 8],
}

impl Piece {
    pub fn from_words(words: &[u64]) -> Option<Self> {
        let words: [u64; 4 + PIECE_BYTES / 8] = *words.first_chunk()?;
        // SAFETY: the struct is integers, so any bits make one.
        Some(unsafe { core::mem::transmute::<[u64; 4 + PIECE_BYTES / 8], Self>(words) })
    }
}

/// Tells a code object from most that had its address before, without reading its texts.
#[inline(always)]
pub const fn address_check(texts: &[u64; TEXTS], first_line: u32) -> u64 {
    let hash =
        mix(mix(mix(mix(0, texts[NAME]), texts[FILE]), texts[LINE_TABLE]), first_line as u64);
    (hash | BY_ADDRESS) >> 32 << 32
}
