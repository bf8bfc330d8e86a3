//! Counters that many threads change at once.

use core::intrinsics::{AtomicOrdering::SeqCst, atomic_cxchg, atomic_xadd};

/// Each failed round means that another thread has just raised the same value.
const ROUNDS: u32 = 8;

/// Returns the sum.
#[inline(always)]
pub fn add(counter: &mut u64, amount: u64) -> u64 {
    // SAFETY: the reference makes the pointer valid and aligned.
    unsafe { atomic_xadd::<_, _, { SeqCst }>(counter, amount) }.wrapping_add(amount)
}

#[inline(always)]
pub fn subtract(counter: &mut u64, amount: u64) -> u64 {
    add(counter, amount.wrapping_neg())
}

/// Returns whether `value` became the new peak.
#[inline(always)]
pub fn raise(peak: &mut u64, value: u64) -> bool {
    let mut seen = load(peak);
    for _ in 0..ROUNDS {
        if seen >= value {
            break;
        }
        // SAFETY: the reference makes the pointer valid and aligned.
        let (found, _) = unsafe { atomic_cxchg::<_, { SeqCst }, { SeqCst }>(peak, seen, value) };
        if found == seen {
            return true;
        }
        seen = found;
    }
    false
}

/// A read that the compiler neither repeats, reorders nor reasons about.
#[inline(always)]
pub fn load(value: &u64) -> u64 {
    // SAFETY: the reference makes the pointer valid and aligned.
    unsafe { core::ptr::read_volatile(value) }
}
