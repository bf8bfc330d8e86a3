//! The scratch space of a walk through Java frames.

use tracer_common::runtimes::hotspot::HASHED_BYTES;

#[repr(C)]
pub struct State {
    /// Numbers the short span of time in which the walk began.
    pub period: u64,
    /// The frame at hand has called native code directly.
    pub calls_native: u64,
    /// The walk has come out of the code cache.
    pub has_left: u64,
    pub frame: InterpreterFrame,
    /// The search for the start of a blob: the segment at hand, and the map that leads on from it.
    pub segment: u64,
    pub segment_map: u64,
    pub is_at_start: u64,
    /// Part of a name or of a line table.
    pub text: [u64; HASHED_BYTES as usize / 8],
}

/// The fixed part of an interpreted frame on x86-64.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct InterpreterFrame {
    pub bytecode: u64,
    _locals_cache_profile_and_mirror: [u64; 4],
    pub method: u64,
    _last_sp: u64,
    /// As it was before an adapter made room for the arguments.
    pub caller_sp: u64,
    /// The frame pointer points here.
    pub link: Link,
}

/// The top two words of every frame of generated code.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Link {
    pub caller_fp: u64,
    pub return_address: u64,
}
