//! The live blocks, in a small first table and a large second one. No key is in both.
//!
//! A hash map takes all its buckets at once, so the second is made only for a heap that needs it.

use tracer_common::ledger::Block;
use tracer_common::limits::{BLOCKS_A_COUNT, BLOCKS_TO_GROW};
use tracer_common::owner::mix;

use crate::atomic;
use crate::maps::{BLOCK_COUNT, BLOCKS, BLOCKS_FILLING, MORE_BLOCKS, element, entry};

const EEXIST: i32 = 17;

/// Returns whether the block was there.
#[inline(always)]
pub fn take(key: u64, block: &mut Block) -> bool {
    if let Some(more) = MORE_BLOCKS.get(0)
        // SAFETY: the value is copied while the kernel keeps the entry.
        && let Some(found) = unsafe { more.get(key) }
    {
        *block = *found;
        return more.remove(key).is_ok();
    }
    let Some(found) = entry(&BLOCKS, key) else { return false };
    *block = *found;
    if let Some(count) = count_for(key) {
        atomic::subtract(count, 1);
    }
    BLOCKS.remove(key).is_ok()
}

/// Returns whether the block was stored. `flags` are those of a map's update.
#[inline(always)]
pub fn insert(key: u64, block: &Block, flags: u64) -> bool {
    if let Some(more) = MORE_BLOCKS.get(0) {
        if entry(&BLOCKS, key).is_none() {
            let stored = more.insert(key, block, flags);
            if stored.is_ok() || stored == Err(-EEXIST) {
                return stored.is_ok();
            }
        }
    } else if let Some(count) = count_for(key)
        && atomic::add(count, 1).cast_signed() >= (BLOCKS_TO_GROW / BLOCKS_A_COUNT).into()
    {
        // If there is no room, the tracer has been told already.
        let _ = BLOCKS_FILLING.output::<u64>(key, 0);
    }
    BLOCKS.insert(key, block, flags).is_ok()
}

/// Few keys are counted, so that CPUs seldom contend for the counter.
#[inline(always)]
fn count_for(key: u64) -> Option<&'static mut u64> {
    let is_counted = mix(0, key) < u64::MAX / u64::from(BLOCKS_A_COUNT);
    is_counted.then(|| element(&BLOCK_COUNT, 0))?
}
