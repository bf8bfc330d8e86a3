//! What the kernel side must know of each language runtime to walk its frames: one file a runtime.

pub mod hotspot;
pub mod python;
pub mod v8;

/// The most words in a runtime's layout, which is a `repr(C)` struct of integers.
pub const LAYOUT_WORDS: usize = 64;

/// The words of a layout, as the map holds them.
fn padded(fields: &[u64]) -> [u64; LAYOUT_WORDS] {
    core::array::from_fn(|index| fields.get(index).copied().unwrap_or(0))
}
