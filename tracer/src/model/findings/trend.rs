//! How a size changed over the trace, from the timeline.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::history::Timeline;
use crate::model::snapshot::Process;
use crate::model::verdict::{MIN_SPANS, steady_rise};
use crate::model::words::elapsed;

/// Readings of one size, oldest first; never empty.
#[derive(Clone, Debug)]
pub(crate) struct Trend {
    points: Vec<(Timestamp, u64)>,
}

impl Trend {
    /// None without a reading.
    pub fn new(points: Vec<(Timestamp, u64)>) -> Option<Self> {
        (!points.is_empty()).then_some(Self { points })
    }

    /// Resident anonymous memory and swap; committed memory where a snapshot was saved without them.
    pub fn of(process: &Process) -> Option<Self> {
        Self::anonymous(process).or_else(|| Self::committed(process))
    }

    pub fn anonymous(process: &Process) -> Option<Self> {
        Self::from_timeline(process, |timeline, point| *timeline.anonymous.get(point)?)
    }

    /// The sum over the categories, which memory that changes its category leaves as it is.
    pub fn committed(process: &Process) -> Option<Self> {
        Self::from_timeline(process, |timeline, point| {
            let sizes = timeline.series.iter().filter_map(|it| it.committed.get(point).copied());
            sizes.reduce(u64::saturating_add)
        })
    }

    /// From the points at which `read` has a value, up to an exited program's teardown.
    pub fn from_timeline(
        process: &Process,
        read: impl Fn(&Timeline, usize) -> Option<u64>,
    ) -> Option<Self> {
        let timeline = process.timeline.as_ref()?;
        let readings = timeline.at.iter().enumerate();
        let mut points: Vec<_> =
            readings.filter_map(|(point, &at)| Some((at, read(timeline, point)?))).collect();
        if process.exited {
            points.truncate(before_teardown(&Vec::from_iter(points.iter().map(|it| it.1))));
        }
        Self::new(points)
    }

    pub fn first(&self) -> u64 {
        self.points[0].1
    }

    pub fn last(&self) -> u64 {
        self.points[self.points.len() - 1].1
    }

    pub fn duration(&self) -> Duration {
        elapsed(self.points[0].0, self.points[self.points.len() - 1].0)
    }

    pub fn is_long_enough(&self) -> bool {
        self.points.len() >= MIN_SPANS
    }

    /// The last `duration` of it, from the reading nearest to that time.
    pub fn tail(&self, duration: Duration) -> Self {
        let end = self.points[self.points.len() - 1].0;
        let distance = |&index: &usize| elapsed(self.points[index].0, end).abs_diff(duration);
        let start = (0..self.points.len()).min_by_key(distance).unwrap_or(0);
        Self { points: self.points[start..].to_vec() }
    }

    /// From the first reading to the last.
    pub fn rise(&self) -> u64 {
        self.last().saturating_sub(self.first())
    }

    /// The rise, less what batches that come and go could have contributed to it.
    pub fn lasting_rise(&self) -> u64 {
        let (mut highest, mut deepest_fall) = (0, 0);
        for &(_, bytes) in &self.points {
            highest = bytes.max(highest);
            deepest_fall = deepest_fall.max(highest - bytes);
        }
        let count = self.points.len();
        let lows = [0, 1, 2].map(|third| {
            let part = &self.points[third * count / 3..(third + 1) * count / 3];
            part.iter().map(|it| it.1).min().unwrap_or(self.first())
        });
        let climb = if lows[0] < lows[1] && lows[1] < lows[2] { lows[2] - lows[0] } else { 0 };
        self.rise().saturating_sub(deepest_fall).max(climb)
    }

    /// It rises as a leaking site does, and neither slows nor stalls.
    pub fn rises_steadily(&self) -> bool {
        steady_rise(&Vec::from_iter(self.points.iter().map(|it| it.1))).is_some()
    }
}

/// How many of an exited program's sizes come before it began to free everything.
pub(super) fn before_teardown(sizes: &[u64]) -> usize {
    let earliest = sizes.len().saturating_sub(1 + (sizes.len() / 8).max(2));
    (earliest..sizes.len()).max_by_key(|&index| sizes[index]).map_or(0, |highest| highest + 1)
}
