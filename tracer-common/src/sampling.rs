//! Sampling by bytes.
//!
//! Sample points fall on the stream of allocated bytes with exponentially distributed gaps. Such gaps have no
//! memory, so a block holds a point with probability `1 - exp(-size / interval)` whatever came before, and
//! one random number a block decides it.

const ONE: u64 = 1 << 32;
const HALVINGS: u32 = 9;

/// How many blocks this one stands for; 0 if it is not sampled. The mean over `random` is exactly 1.
#[inline(always)]
pub fn weight(size: u64, interval: u64, random: u32) -> u64 {
    let chance = chance(size, interval);
    let random = u64::from(random);
    // Below `chance`, `random` is still uniform, so it also rounds the weight without bias.
    if random < chance { (ONE + random).checked_div(chance).unwrap_or(0) } else { 0 }
}

/// `1 - exp(-size / interval)`, in units of 2^-32.
#[inline(always)]
fn chance(size: u64, interval: u64) -> u64 {
    if size >= interval.wrapping_mul(24) {
        return ONE;
    }
    let ratio = ((size.max(1) << 28).checked_div(interval).unwrap_or(0) << 4).max(1);
    if ratio < ONE / 16 {
        return series(ratio);
    }
    (0..HALVINGS).fold(series(ratio >> HALVINGS), |p, _| (2 * p - ((p * p) >> 32)).min(ONE - 1))
}

#[inline(always)]
const fn series(x: u64) -> u64 {
    let square = (x * x) >> 32;
    x - square / 2 + ((square * x) >> 32) / 6
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chance_is_that_of_exponential_gaps() {
        for interval in [1, 1 << 10, 512 << 10, crate::limits::MAX_SAMPLE_BYTES] {
            for ratio in [0.001, 0.06, 0.07, 0.5, 1.0, 3.0, 23.9, 100.0] {
                let size = ((interval as f64 * ratio) as u64).max(1);
                let exact = 1.0 - (-(size as f64) / interval as f64).exp();
                let ours = chance(size, interval) as f64 / ONE as f64;
                assert!((ours / exact - 1.0).abs() < 1e-3, "{size}/{interval}: {ours} {exact}");
            }
        }
    }

    #[test]
    fn the_mean_weight_is_one() {
        for size in [0, 8, 100, 1024, 1500, 1 << 20] {
            let draws = (0..=u32::MAX).step_by(4099);
            let total: u64 = draws.clone().map(|random| weight(size, 1024, random)).sum();
            let mean = total as f64 / draws.count() as f64;
            assert!((mean - 1.0).abs() < 2e-3, "{size}: {mean}");
        }
    }
}
