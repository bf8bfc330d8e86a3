//! What a thread keeps for walking V8's frames.

use tracer_common::runtimes::v8::{Layout, SCRIPT_ID_WORD};

/// The words around a frame pointer.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Fixed {
    pub bytecode_offset: u64,
    pub bytecode: u64,
    pub argument_count: u64,
    pub function: u64,
    pub context_or_mark: u64,
    pub caller_fp: u64,
    pub return_address: u64,
}

/// Scratch space, and what earlier frames have shown, which saves reading it again.
#[repr(C)]
pub struct State {
    pub fixed: Fixed,
    pub object: [u64; SCRIPT_ID_WORD + 1],
    /// That of the frame cache when the layout was copied. It changes with the program.
    pub salt: u64,
    pub layout: Layout,
    /// When the walk began, in the units in which recent frames are remembered.
    pub moment: u64,
    pub shared_map: u64,
    pub script_map: u64,
    pub interpreter_pc: u64,
    /// The script of the last frame that was pushed, and the hash of the walk after it.
    pub script: u64,
    pub script_id: u64,
    pub hash: u64,
}
