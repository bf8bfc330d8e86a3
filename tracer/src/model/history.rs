//! Saved figures about sizes and time.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The blocks of more than `min_size - 1` and at most `max_size` bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SizeClass {
    pub min_size: u64,
    /// None for the largest class.
    pub max_size: Option<u64>,
    pub bytes: u64,
    pub count: u64,
    pub allocations: u64,
    pub allocated_bytes: u64,
}

impl SizeClass {
    /// `<=4KB`, or `>1GB` for the largest class.
    pub fn label(&self) -> String {
        let size = |bytes| super::scale::human(bytes).replace(".0", "");
        match self.max_size {
            Some(max) => format!("<={}", size(max)),
            None => format!(">{}", size(self.min_size.saturating_sub(1))),
        }
    }
}

/// How long a category's malloc bytes live.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ages {
    /// The length of one age.
    pub unit_millis: u64,
    /// Ages 0 to 9 singly, then in tens; only those with something observed.
    pub rows: Vec<AgeRow>,
    /// What the predicted rates leave alive of an hour's allocation. None until enough was seen.
    pub expected_growth_per_hour: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AgeRow {
    pub first_age: u32,
    pub last_age: u32,
    /// Bytes that reached one of these ages and have had the time to reach the next.
    pub observed_bytes: u64,
    /// The share of them that did, from 0 to 1.
    pub survival: f64,
    /// The same from a decaying average of recent cohorts.
    pub predicted: f64,
}

impl AgeRow {
    /// `3`, or `10-19`.
    pub fn label(&self) -> String {
        match (self.first_age, self.last_age) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        }
    }
}

/// Each category over time. Neighbouring points merge as it fills, so its size is bounded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    /// When each point ends.
    pub at: Vec<Timestamp>,
    pub series: Vec<Series>,
    /// The process's resident anonymous bytes plus its swap, at the end of each point.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub anonymous: Vec<Option<u64>>,
}

/// One value for each point of the timeline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub category: String,
    /// The category's `committed` at the end of the point.
    pub committed: Vec<u64>,
    /// The highest `committed` read during the point.
    pub highest: Vec<u64>,
    /// The resident bytes of the category's mappings, at the points during which they were read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resident: Vec<Option<u64>>,
}
