//! Finding the blob of generated code that a return address is in.

use tracer_common::runtimes::hotspot::{COMPILE_ID_BITS, Layout};

use crate::atomic::load;
use crate::kernel::{DONE, GO_ON, read_user_or_zero as read, repeat};
use crate::runtime_state::hotspot::State;

/// A block that was joined from many free ones takes a hop for each of them.
const MOST_HOPS: u32 = 1024;
const FREE_SEGMENT: u64 = 0xff;

const OFFSET_BITS: u32 = 24;
const FRAME_BITS: u32 = 14;
const ID_SHIFT: u32 = OFFSET_BITS + FRAME_BITS;
const _: () = assert!(ID_SHIFT + COMPILE_ID_BITS <= 61);
const NMETHOD: u64 = 1 << 61;
const BYTECODES: u64 = 1 << 62;
const DEOPTIMISED: u64 = 1 << 63;

/// All that the walk needs to know of one return address, in a word. 0 if it is in no blob.
#[derive(Clone, Copy)]
pub struct Blob(pub u64);

impl Blob {
    /// From the blob to the return address.
    pub fn offset(self) -> u64 {
        self.0 & ((1 << OFFSET_BITS) - 1)
    }

    /// 0 for a stub whose frame is found by the frame pointer.
    pub fn frame_words(self) -> u64 {
        self.0 >> OFFSET_BITS & ((1 << FRAME_BITS) - 1)
    }

    pub fn compile_id(self) -> u64 {
        self.0 >> ID_SHIFT & ((1 << COMPILE_ID_BITS) - 1)
    }

    pub fn is_nmethod(self) -> bool {
        self.0 & NMETHOD != 0
    }

    /// It was compiled from bytecodes, unlike a stub or the wrapper of a native method.
    pub fn has_bytecodes(self) -> bool {
        self.0 & BYTECODES != 0
    }

    pub fn is_deoptimised(self) -> bool {
        self.0 & DEOPTIMISED != 0
    }
}

#[inline(never)]
pub fn find(layout: &Layout, mut state: &mut State, pc: u64) -> u64 {
    // The heaps are in address order, and those that do not exist repeat the last one.
    let index = layout.heaps[1..].iter().map(|heap| usize::from(pc >= heap.code.start)).sum();
    let Some(heap) = layout.heaps.get::<usize>(core::hint::black_box(index)) else { return 0 };
    if !heap.code.contains(pc) {
        return 0;
    }
    state.segment = (pc - heap.code.start) >> (layout.segment_shift & 63);
    (state.segment_map, state.is_at_start) = (heap.segment_map, 0);
    repeat(MOST_HOPS, hop, &mut state);
    let block = heap.code.start.wrapping_add(state.segment << (layout.segment_shift & 63));
    let (fields, blob) = (&layout.blob, block.wrapping_add(layout.blob.in_block));
    let field = |offset: u64| read(blob.wrapping_add(offset));
    let offset = pc.wrapping_sub(blob);
    let frame_words = (field(fields.frame_words) as i32).max(0) as u64;
    if load(&state.is_at_start) == 0 || offset >> OFFSET_BITS != 0 || frame_words >> FRAME_BITS != 0
    {
        return 0;
    }
    let found = offset | frame_words << OFFSET_BITS;
    if field(fields.header_size) & 0xffff != fields.nmethod_header {
        return found;
    }
    let base = if fields.handlers_are_relative != 0 { 0 } else { blob };
    let handler = |index: usize| field(fields.deopt_handlers[index]).wrapping_sub(base) as u32;
    let (plain, for_method_handles) = (handler(0), handler(1));
    // The wrapper of a native method has a null handler, or one at its very start.
    let has_bytecodes = plain != 0 && plain != base.wrapping_neg() as u32;
    let is_deoptimised = plain == offset as u32 || for_method_handles == offset as u32;
    let compile_id = field(fields.compile_id) & ((1 << COMPILE_ID_BITS) - 1);
    let flags = (u64::from(has_bytecodes) * BYTECODES) | (u64::from(is_deoptimised) * DEOPTIMISED);
    found | compile_id << ID_SHIFT | NMETHOD | flags
}

extern "C" fn hop(_: u64, state: &mut &mut State) -> u64 {
    // An aligned word never reaches into a page that the map has not touched.
    let at = state.segment_map.wrapping_add(state.segment);
    let back = read(at & !7) >> (at % 8 * 8) & 0xff;
    state.is_at_start = u64::from(back == 0);
    if back == 0 || back == FREE_SEGMENT {
        return DONE;
    }
    state.segment = state.segment.wrapping_sub(back);
    GO_ON
}
