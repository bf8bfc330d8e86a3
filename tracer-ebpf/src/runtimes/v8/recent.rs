//! Frames that were read a moment ago, which spares a loop that allocates most of its reads.
//!
//! They are known by the address of their code. For that to become another function's takes a full
//! collection and then a compilation, which is far longer than a moment. In the few built-ins that run
//! any function, the closure's address tells them apart, and its reuse takes two collections.

use tracer_common::limits::FRAME_CACHE_BITS;
use tracer_common::owner::mix;

use crate::atomic::load;
use crate::maps::{FRAME_CACHE, element};

/// It lasts a quarter of a millisecond.
#[inline(always)]
pub fn moment(nanos: u64) -> u64 {
    nanos >> 18
}

/// The value and the detail of the frame with a well-mixed key.
#[inline(always)]
pub fn recall(key: u64, moment: u64) -> Option<(u64, u64)> {
    let entry = entry(key)?;
    let (value, detail) = (load(&entry[1]), load(&entry[2]));
    (load(&entry[0]) == check(key, moment, value, detail)).then_some((value, detail))
}

#[inline(always)]
pub fn remember(key: u64, moment: u64, value: u64, detail: u64) {
    if let Some(entry) = entry(key) {
        *entry = [check(key, moment, value, detail), value, detail];
    }
}

#[inline(always)]
fn entry(key: u64) -> Option<&'static mut [u64; 3]> {
    element(&FRAME_CACHE, (key >> (64 - FRAME_CACHE_BITS)) as u32)
}

/// The entries are shared without a lock, so this must fail for one that is torn, too.
#[inline(always)]
fn check(key: u64, moment: u64, value: u64, detail: u64) -> u64 {
    mix(key ^ value, moment) ^ detail
}
