//! Recognises the state of a zlib stream, which is what a forgotten `Deflater` or `compressobj` holds.

use crate::process::memory::Block;

pub const DEFLATE: &str = "zlib deflate streams";
pub const INFLATE: &str = "zlib inflate streams";

/// The values that a deflate stream's `status` and an inflate stream's `mode` take.
const STATUSES: [u32; 8] = [42, 57, 69, 73, 91, 103, 113, 666];
const MODES: std::ops::RangeInclusive<u32> = 16180..=16211;

/// The name of the stream's class, and the addresses of its buffers.
pub fn stream(block: Block) -> Option<(&'static str, Vec<u64>)> {
    let int = |at: usize| Some(u32::from_le_bytes(*block.head.get(at..)?.first_chunk()?));
    let word = |at: usize| Some(u64::from_le_bytes(*block.head.get(at..)?.first_chunk()?));
    match block.size {
        5800..6200 if STATUSES.contains(&int(8)?) => {
            // The window's size, bits and mask, and its address: from zlib 1.2.9, and before.
            let is_window = |at| {
                let (size, bits, mask) = (int(at)?, int(at + 4)?, int(at + 8)?);
                Some((8..=15).contains(&bits) && size == 1 << bits && mask == size - 1)
            };
            let (_, window) =
                [(80, 96), (68, 80)].into_iter().find(|it| is_window(it.0) == Some(true))?;
            Some((
                DEFLATE,
                [16, window, window + 16, window + 24].into_iter().flat_map(word).collect(),
            ))
        }
        7100..7300 if MODES.contains(&int(8)?) && int(56)? <= 15 => {
            Some((INFLATE, vec![word(72)?]))
        }
        _ => None,
    }
}
