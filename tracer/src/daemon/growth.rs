//! A process's recent anonymous memory, and whether it is growing.

use std::collections::VecDeque;

use crate::model::verdict::{MIN_SPANS, steady_rise};

/// Readings in one window. Half of them are enough to judge.
pub const READINGS: usize = 2 * MIN_SPANS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trend {
    Flat,
    /// At the pace of steady growth, for half a window so far.
    Rising,
    /// The floor rose through the whole window, by this many bytes.
    Steady(u64),
}

/// The last window of evenly spaced readings.
#[derive(Debug, Default)]
pub struct Growth {
    /// Each is the lower of two in a row, which ignores spikes.
    readings: VecDeque<u64>,
    latest: Option<u64>,
}

impl Growth {
    pub fn record(&mut self, anonymous_bytes: u64) {
        if self.readings.len() == READINGS {
            self.readings.pop_front();
        }
        let previous = self.latest.replace(anonymous_bytes);
        self.readings.push_back(anonymous_bytes.min(previous.unwrap_or(u64::MAX)));
    }

    /// `min_growth` is the least growth in one window that counts.
    pub fn trend(&self, min_growth: u64) -> Trend {
        match (self.rise(READINGS, min_growth), self.rise(READINGS / 2, min_growth)) {
            (Some(bytes), _) => Trend::Steady(bytes),
            (None, Some(_)) => Trend::Rising,
            (None, None) => Trend::Flat,
        }
    }

    /// The pace of the last `count` readings in bytes a window, if they rise throughout.
    fn rise(&self, count: usize, min_growth: u64) -> Option<u64> {
        let skipped = self.readings.len().checked_sub(count)?;
        let readings: Vec<u64> = self.readings.iter().skip(skipped).copied().collect();
        let rise = steady_rise(&readings).filter(|rise| rise.first_span == 0)?;
        Some((rise.bytes_per_span * READINGS as f64) as u64).filter(|&pace| pace >= min_growth)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trend(megabytes: impl IntoIterator<Item = u64>) -> Trend {
        let mut growth = Growth::default();
        megabytes.into_iter().for_each(|reading| growth.record(reading << 20));
        growth.trend(16 << 20)
    }

    #[test]
    fn a_rising_floor_is_growth() {
        assert_eq!(trend((0..40).map(|i| 100 + 2 * i)), Trend::Steady(32 << 20));
        assert_eq!(trend((0..16).map(|i| 2 * i + i % 2 * 500)), Trend::Steady(32 << 20));
        assert!(matches!(trend((0..16).map(|i| i / 3 * 20)), Trend::Steady(_)));
        assert_eq!(trend((0..8).map(|i| 2 * i)), Trend::Rising);
    }

    #[test]
    fn other_shapes_are_not() {
        assert_eq!(trend((0..16).map(|i| i / 2)), Trend::Flat, "too slow");
        assert_eq!(trend((0..16).map(|i| i + i / 11 * 900)), Trend::Flat, "one step");
        assert_eq!(trend((0..16).map(|i| i % 4 * 100)), Trend::Flat, "sawtooth");
        assert_eq!(trend((0..16).map(|i| i.min(8) * 100)), Trend::Flat, "a cache that filled");
        assert_eq!(trend((0..16).map(|i| 900 - i * 50)), Trend::Flat, "shrinking");
        assert_eq!(trend([0, 100, 200]), Trend::Flat, "too young");
    }
}
