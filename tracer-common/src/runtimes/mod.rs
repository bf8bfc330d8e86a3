//! What the kernel side must know of each language runtime to walk its frames: one file a runtime.

pub mod python;
pub mod v8;

/// The most words in a runtime's layout, which is a `repr(C)` struct of integers.
pub const LAYOUT_WORDS: usize = 64;
