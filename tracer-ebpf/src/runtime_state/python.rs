//! What a thread keeps while its Python frames are walked.

use tracer_common::event::Event;
use tracer_common::limits::FRAMES;
use tracer_common::runtimes::python::{Layout, Piece, TEXTS};

use crate::kernel::read_user_into;

#[repr(C)]
pub struct Python {
    /// A copy, which saves a look-up at every frame.
    pub layout: Layout,
    /// The next frame to push, or 0.
    pub frame: u64,
    /// The interpreter that was searched last, and the thread state to look at next.
    pub interpreter: u64,
    pub candidate: u64,
    /// There are no more frames to find.
    pub exhausted: u64,
    /// The present native frame gets all the Python frames that are left.
    pub takes_all: u64,
    /// Where an earlier walk found this thread's state.
    pub known_interpreter: u64,
    pub known_state: u64,
    /// The present frame's code object, what is pushed for it, and whether its loop has no more.
    pub code: u64,
    pub value: u64,
    pub detail: u64,
    pub is_last: u64,
    /// The key under which the code's id is remembered; 0 if nothing tells it from earlier code.
    pub version_key: u64,
    /// The code's texts, those that were hashed last in this walk, and the hashes of those.
    pub texts: [u64; TEXTS],
    pub hashed: [u64; TEXTS],
    pub hashes: [u64; TEXTS],
    /// The address of the bytes of the text being read.
    pub data: u64,
    /// The index in the stack of the next frame whose code may have to be sent.
    pub unsent: u64,
    pub record: Record,
    pub event: PieceEvent,
    /// The code object of each Python frame of the stack.
    pub codes: [u64; FRAMES],
}

#[repr(C)]
pub struct PieceEvent {
    pub head: Event,
    pub piece: Piece,
}

/// A copy of the start of a struct.
#[repr(C)]
pub struct Record([u64; RECORD_WORDS]);

const RECORD_WORDS: usize = 32;

impl Record {
    #[inline(always)]
    pub fn read(&mut self, address: u64, bytes: u16) -> bool {
        read_user_into(&mut self.0, address, bytes.into())
    }

    /// The bytes from an offset to the end of their word.
    #[inline(always)]
    pub fn field(&self, offset: u16) -> u64 {
        self.0[usize::from(offset) / 8 % RECORD_WORDS] >> (offset % 8 * 8)
    }
}
