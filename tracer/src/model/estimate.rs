//! Malloc figures that were estimated from bursts of tracing. docs/budget.md gives the method.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::finding::Basis;
use super::scale::human;

/// How a process that allocates too fast for its budget was traced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bursts {
    /// A share of one core.
    pub budget: f64,
    pub since: Timestamp,
    pub count: u64,
    /// The share of the time in which calls were seen.
    pub traced_share: f64,
    /// The sizes were scaled to the growth of the heap, and not by time alone.
    pub scaled_to_growth: bool,
}

/// What a site's estimated live bytes rest on, and how far off they may be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    /// `bursts` or `faults`.
    pub basis: Basis,
    /// The blocks that were seen and are still there.
    pub samples: u64,
    pub low_bytes: u64,
    pub high_bytes: u64,
    /// Lets sites be judged together once their frames have names. It is not saved.
    #[serde(skip)]
    pub(crate) survivors: Survivors,
}

/// When the samples that are still there were allocated, and what became of the others.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Survivors {
    /// The time that the samples come from.
    pub duration: Duration,
    /// The part of it since the earliest time that a survivor stands for.
    pub reach: Duration,
    pub by_third: [u64; 3],
    /// A bit for each of [`PERIODS`] equal parts of the time, set if a survivor is from that part.
    pub periods: u32,
    /// Samples that were found alive at least once, and then gone.
    pub died: u64,
    /// The bursts saw blocks like these being freed, so reading them overstates how many live.
    pub is_replacing: bool,
    /// Samples that lie in pages that the heap is known to have had before.
    pub in_old_pages: u64,
    /// They lie in pages that the heap has gained, and could stand for most of those.
    pub fills_new_pages: bool,
}

pub(crate) const PERIODS: u32 = 24;
/// No verdict rests on fewer seconds, nor without other evidence on fewer samples or periods.
const LEAST_SAMPLES: u64 = 6;
const LEAST_PERIODS: u32 = 4;
const LEAST_DURATION: Duration = Duration::from_secs(3);
/// With fewer, an uneven spread over time is likely to be chance.
pub(crate) const MANY_SAMPLES: u64 = 20;

impl Estimate {
    pub(crate) fn plus(self, other: Self) -> Self {
        let (ours, theirs) = (self.survivors, other.survivors);
        let larger = if self.low_bytes >= other.low_bytes { self } else { other };
        Self {
            basis: larger.basis,
            samples: self.samples.saturating_add(other.samples),
            low_bytes: self.low_bytes.saturating_add(other.low_bytes),
            high_bytes: self.high_bytes.saturating_add(other.high_bytes),
            survivors: Survivors {
                duration: ours.duration.max(theirs.duration),
                reach: ours.reach.max(theirs.reach),
                by_third: [0, 1, 2].map(|third| ours.by_third[third] + theirs.by_third[third]),
                periods: ours.periods | theirs.periods,
                died: ours.died + theirs.died,
                in_old_pages: ours.in_old_pages + theirs.in_old_pages,
                is_replacing: larger.survivors.is_replacing,
                fills_new_pages: ours.fills_new_pages || theirs.fills_new_pages,
            },
        }
    }

    /// Whether its blocks stay once they have lived for a moment. It may still have few samples.
    pub(crate) fn keeps_blocks(&self) -> bool {
        let Survivors { by_third: [oldest, ..], died, is_replacing, .. } = self.survivors;
        // A cache loses its oldest samples first, and a site that leaks only some blocks does not.
        let keeps_some = self.samples >= MANY_SAMPLES && oldest >= self.samples / 4;
        !is_replacing && (died <= self.samples / 4 || keeps_some)
    }

    /// For how long it has been gaining blocks, if the samples are enough to say that it does.
    pub(crate) fn gains_for(&self) -> Option<Duration> {
        let Survivors { duration, reach, by_third: [oldest, middle, _], periods, .. } =
            self.survivors;
        // A full cache stays in old pages, and it takes many samples to show that it replaces blocks.
        let keeps_to_old_pages = 3 * self.survivors.in_old_pages >= 2 * self.samples;
        let least = if keeps_to_old_pages { 2 * MANY_SAMPLES } else { LEAST_SAMPLES };
        let has_enough = self.samples >= least && periods.count_ones() >= LEAST_PERIODS;
        let is_borne_out = self.survivors.fills_new_pages && periods.count_ones() >= 2;
        let is_shown = self.keeps_blocks()
            && (has_enough || is_borne_out)
            && duration >= LEAST_DURATION
            && oldest + middle != 0;
        let began_late = oldest == 0 && self.samples >= 2 * LEAST_SAMPLES;
        is_shown.then_some(if began_late { reach } else { duration })
    }

    /// Hardly any of its samples are recent, which chance would bring about once in 400 times.
    pub(crate) fn has_levelled_off(&self) -> bool {
        self.samples >= MANY_SAMPLES * 3 / 4 && self.survivors.by_third[2] < self.samples / 10
    }

    /// `12.0MB to 30.0MB, from 17 samples`.
    pub(crate) fn range(&self) -> String {
        let (low, high) = (human(self.low_bytes), human(self.high_bytes));
        let samples = if self.samples == 1 { "sample" } else { "samples" };
        format!("{low} to {high}, from {} {samples}", self.samples)
    }
}
