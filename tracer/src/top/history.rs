//! Recent values and baselines of the rows on screen.

use std::collections::{HashMap, VecDeque};

use jiff::Timestamp;

use crate::model::diff::Pair;

/// Readings kept for a sparkline.
const READINGS: usize = 30;

/// Rows that are read together, by key.
pub struct History {
    /// When the baseline was taken.
    pub since: Timestamp,
    rows: HashMap<u64, Readings>,
}

#[derive(Default)]
struct Readings {
    baseline: u64,
    recent: VecDeque<u64>,
}

impl History {
    /// The first reading is the baseline.
    pub fn new(at: Timestamp, values: &[(u64, u64)]) -> Self {
        let mut history = Self { since: at, rows: HashMap::new() };
        history.record(values);
        history.set_baseline(at);
        history
    }

    /// A row that is new has grown from nothing; one that is missing is forgotten.
    pub fn record(&mut self, values: &[(u64, u64)]) {
        let mut earlier = std::mem::take(&mut self.rows);
        for &(key, value) in values {
            let mut row = earlier.remove(&key).unwrap_or_default();
            if row.recent.len() == READINGS {
                row.recent.pop_front();
            }
            row.recent.push_back(value);
            self.rows.insert(key, row);
        }
    }

    pub fn set_baseline(&mut self, at: Timestamp) {
        self.since = at;
        for row in self.rows.values_mut() {
            row.baseline = row.recent.back().copied().unwrap_or(0);
        }
    }

    pub fn growth(&self, key: u64) -> Pair<u64> {
        let pair = |row: &Readings| Some(Pair { before: row.baseline, after: *row.recent.back()? });
        self.rows.get(&key).and_then(pair).unwrap_or_default()
    }

    /// The last `width` readings, from their lowest to their highest.
    pub fn sparkline(&self, key: u64, width: usize) -> String {
        const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
        let Some(Readings { recent, .. }) = self.rows.get(&key) else { return String::new() };
        let shown = || recent.iter().skip(recent.len().saturating_sub(width)).copied();
        let (low, high) = (shown().fold(u64::MAX, u64::min), shown().fold(0, u64::max));
        // A change of under a hundredth should not look like a cliff.
        let range = high.saturating_sub(low).max(high / 100).max(1) as f64;
        shown().map(|value| BARS[((value - low) as f64 / range * 7.0).round() as usize]).collect()
    }
}
