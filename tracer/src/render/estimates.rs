//! Whether an estimate rests on enough samples to be shown as a figure.

use crate::model::estimate::Estimate;
use crate::model::jvm::ClassAllocation;

/// The error of an estimate is about one over the square root of its samples: a third, at ten.
const MIN_SAMPLES: u32 = 10;

/// What stands in place of such a figure.
pub(crate) const TOO_FEW: &str = "too few samples";

pub(crate) fn class_is_known(class: &ClassAllocation) -> bool {
    // An object too large for an allocation buffer is always seen, and stands for itself alone.
    class.samples >= MIN_SAMPLES.into() || class.estimated_objects == class.samples
}

/// Sampled malloc figures with their variances. All four add up over sites or size classes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spread {
    bytes: f64,
    count: f64,
    bytes_variance: f64,
    count_variance: f64,
}

impl Spread {
    /// Of `count` blocks of like size. `sample_bytes` is None for what was counted, not sampled.
    pub(crate) fn of(bytes: u64, count: u64, sample_bytes: Option<u64>) -> Self {
        let (bytes, count) = (bytes as f64, count as f64);
        let size = (bytes / count.max(1.0)).max(1.0);
        // The odds against a block being sampled.
        let odds = sample_bytes.map_or(0.0, |gap| (size / gap as f64).exp_m1().recip());
        Self { bytes, count, bytes_variance: bytes * size * odds, count_variance: count * odds }
    }

    /// Of live bytes that were estimated from bursts. Their range is two errors to each side.
    pub(crate) fn of_bursts(bytes: u64, estimate: Estimate) -> Self {
        let error = estimate.high_bytes.saturating_sub(estimate.low_bytes) as f64 / 4.0;
        Self { bytes: bytes as f64, bytes_variance: error.powi(2), ..Self::default() }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            count: self.count + other.count,
            bytes_variance: self.bytes_variance + other.bytes_variance,
            count_variance: self.count_variance + other.count_variance,
        }
    }

    pub(crate) fn gives_bytes(self) -> bool {
        self.bytes_variance * f64::from(MIN_SAMPLES) <= self.bytes.powi(2)
    }

    pub(crate) fn gives_count(self) -> bool {
        self.count_variance * f64::from(MIN_SAMPLES) <= self.count.powi(2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GAP: u64 = 512 << 10;

    fn small_blocks(samples: u64) -> Spread {
        Spread::of(samples * GAP, samples * GAP / 32, Some(GAP))
    }

    #[test]
    fn small_blocks_need_ten_samples_and_a_large_one_stands_for_itself() {
        assert!(!small_blocks(9).gives_bytes() && !small_blocks(9).gives_count());
        assert!(small_blocks(11).gives_bytes() && small_blocks(11).gives_count());
        assert!(Spread::of(8 * GAP, 1, Some(GAP)).gives_count());
        assert!(Spread::of(32, 1, None).gives_bytes());
    }

    #[test]
    fn a_wide_range_from_bursts_gives_no_figure() {
        let range =
            |low_bytes, high_bytes| Estimate { low_bytes, high_bytes, ..Default::default() };
        assert!(Spread::of_bursts(100, range(60, 140)).gives_bytes());
        assert!(!Spread::of_bursts(100, range(1, 400)).gives_bytes());
    }

    #[test]
    fn one_small_sample_beside_a_large_block_spoils_only_the_count() {
        let both = small_blocks(1).plus(Spread::of(100 << 20, 1, Some(GAP)));
        assert!(both.gives_bytes() && !both.gives_count());
    }
}
