//! Telling steady growth of anonymous memory from a step, a sawtooth or noise.

use std::collections::VecDeque;

/// Readings in one window.
pub const READINGS: usize = 12;
/// The floor of a run of readings ignores spikes.
const RUN: usize = 2;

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
    readings: VecDeque<u64>,
}

impl Growth {
    pub fn record(&mut self, anonymous_bytes: u64) {
        if self.readings.len() == READINGS {
            self.readings.pop_front();
        }
        self.readings.push_back(anonymous_bytes);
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
        let floors: Vec<u64> =
            readings.chunks(RUN).filter_map(|run| run.iter().min().copied()).collect();
        let steps: Vec<u64> =
            floors.windows(2).map(|pair| pair[1].checked_sub(pair[0])).collect::<Option<_>>()?;
        let total: u64 = steps.iter().sum();
        let pace = total / steps.len() as u64 * (READINGS / RUN) as u64;
        // Growth in bursts may rest, but most steps must take part, and the end must be no plateau.
        let moved = |step: &&u64| **step > total / (steps.len() as u64 * 8);
        let spread = steps.iter().filter(moved).count() * 2 > steps.len();
        let goes_on = steps.iter().rev().take(2).any(|step| moved(&step));
        (pace >= min_growth && spread && goes_on).then_some(pace)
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
        assert_eq!(trend((0..40).map(|i| 100 + 2 * i)), Trend::Steady(24 << 20));
        assert_eq!(trend((0..12).map(|i| 2 * i + i % 2 * 500)), Trend::Steady(24 << 20));
        assert!(matches!(trend((0..12).map(|i| i / 3 * 20)), Trend::Steady(_)));
        assert_eq!(trend((0..6).map(|i| 2 * i)), Trend::Rising);
    }

    #[test]
    fn other_shapes_are_not() {
        assert_eq!(trend(0..12), Trend::Flat, "too slow");
        assert_eq!(trend((0..12).map(|i| i + i / 8 * 900)), Trend::Flat, "one step");
        assert_eq!(trend((0..12).map(|i| i % 4 * 100)), Trend::Flat, "sawtooth");
        assert_eq!(trend((0..12).map(|i| i.min(6) * 100)), Trend::Flat, "a cache that filled");
        assert_eq!(trend((0..12).map(|i| 900 - i * 50)), Trend::Flat, "shrinking");
        assert_eq!(trend([0, 100, 200]), Trend::Flat, "too young");
    }
}
