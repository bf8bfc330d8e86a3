//! What a thread keeps while its Python frames are walked.

use tracer_common::event::Event;
use tracer_common::limits::FRAMES;
use tracer_common::runtimes::python::{Layout, Offsets, Piece, TEXTS};

use crate::arch::PAGE;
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
    pub record: Record<32>,
    pub frames: FrameWindow,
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
pub struct Record<const WORDS: usize>([u64; WORDS]);

impl<const WORDS: usize> Record<WORDS> {
    #[inline(always)]
    pub fn read(&mut self, address: u64, bytes: u16) -> bool {
        read_user_into(&mut self.0, address, bytes.into())
    }

    /// The bytes from an offset to the end of their word.
    #[inline(always)]
    pub fn field(&self, offset: u16) -> u64 {
        self.0[usize::from(offset) / 8 % WORDS] >> (offset % 8 * 8)
    }
}

/// A copy of a frame and of what lies below it. From 3.11 that is its callers, so one read serves several.
#[repr(C)]
pub struct FrameWindow {
    start: u64,
    end: u64,
    /// Where the present frame is in the copy.
    offset: u64,
    copy: Record<WINDOW_WORDS>,
}

const WINDOW_WORDS: usize = 64;

impl FrameWindow {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.end = 0;
    }

    /// Goes to the frame at `address`. Returns whether it could be read.
    #[inline(always)]
    pub fn go_to(&mut self, address: u64, offsets: &Offsets) -> bool {
        let end = address.wrapping_add(offsets.frame_bytes.into());
        if address < self.start || end > self.end {
            // The page below may be absent. Frames that have an index for their instruction lie anywhere.
            let lowest =
                if offsets.instruction_bytes == 0 { address / PAGE * PAGE } else { address };
            (self.start, self.end) = (lowest.max(end.wrapping_sub(WINDOW_WORDS as u64 * 8)), end);
            if !self.copy.read(self.start, end.wrapping_sub(self.start) as u16) {
                return false;
            }
        }
        self.offset = address.wrapping_sub(self.start);
        true
    }

    #[inline(always)]
    pub fn field(&self, offset: u16) -> u64 {
        self.copy.field(offset.wrapping_add(self.offset as u16))
    }
}
