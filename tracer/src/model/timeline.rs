//! Records each category over time in a fixed number of points.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::history::{Series, Timeline};

#[derive(Clone, Debug)]
pub struct Recorder {
    capacity: usize,
    /// Readings in a full point; it doubles whenever the points run out.
    stride: u64,
    /// Readings that the last point still takes.
    room: u64,
    at: Vec<Timestamp>,
    series: BTreeMap<String, Vec<Point>>,
    anonymous: Vec<Option<u64>>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Point {
    last: u64,
    highest: u64,
    resident: Option<u64>,
}

impl Default for Recorder {
    fn default() -> Self {
        Self::with_points(120)
    }
}

impl Recorder {
    /// Keeps at most `points` (rounded down to an even number, at least 2).
    pub fn with_points(points: usize) -> Self {
        let capacity = points.max(2) & !1;
        let (at, series, anonymous) = Default::default();
        Self { capacity, stride: 1, room: 0, at, series, anonymous }
    }

    /// One reading of every category. A category that is left out reads as zero.
    pub fn record<'a>(&mut self, at: Timestamp, values: impl IntoIterator<Item = (&'a str, u64)>) {
        if self.room == 0 {
            if self.at.len() == self.capacity {
                self.halve();
            }
            self.at.push(at);
            self.room = self.stride;
        }
        self.room -= 1;
        let now = self.at.len() - 1;
        self.at[now] = at;
        self.anonymous.resize(now + 1, None);
        for points in self.series.values_mut() {
            points.resize(now + 1, Point::default());
            points[now].last = 0;
        }
        for (name, value) in values {
            let blank = || vec![Point::default(); now + 1];
            let point = &mut self.series.entry(name.to_owned()).or_insert_with(blank)[now];
            *point = Point { last: value, highest: point.highest.max(value), ..*point };
        }
    }

    /// Adds the process's resident anonymous bytes plus swap to the reading just recorded.
    pub(crate) fn record_anonymous(&mut self, bytes: u64) {
        if let Some(last) = self.anonymous.last_mut() {
            *last = Some(bytes);
        }
    }

    /// Adds freshly read resident bytes to the reading just recorded. A category that is left out has none.
    pub(crate) fn record_resident<'a>(&mut self, values: impl IntoIterator<Item = (&'a str, u64)>) {
        let values: BTreeMap<&str, u64> = values.into_iter().collect();
        for (name, points) in &mut self.series {
            if let Some(last) = points.last_mut() {
                last.resident = Some(values.get(name.as_str()).copied().unwrap_or(0));
            }
        }
    }

    fn halve(&mut self) {
        self.stride *= 2;
        self.at = self.at.chunks_exact(2).map(|two| two[1]).collect();
        self.anonymous = self.anonymous.chunks_exact(2).map(|two| two[1].or(two[0])).collect();
        for points in self.series.values_mut() {
            let merge = |two: &[Point]| Point {
                last: two[1].last,
                highest: two[0].highest.max(two[1].highest),
                resident: two[1].resident.or(two[0].resident),
            };
            *points = points.chunks_exact(2).map(merge).collect();
        }
    }

    /// Without the categories that never held anything.
    pub fn timeline(&self) -> Timeline {
        let series = (self.series.iter())
            .filter(|(_, points)| points.iter().any(|point| point.highest > 0))
            .map(|(name, points)| Series {
                category: name.clone(),
                committed: points.iter().map(|point| point.last).collect(),
                highest: points.iter().map(|point| point.highest).collect(),
                resident: if_measured(points.iter().map(|point| point.resident).collect()),
            });
        let anonymous = if_measured(self.anonymous.clone());
        Timeline { at: self.at.clone(), series: series.collect(), anonymous }
    }
}

/// Nothing at all in place of a row of unknowns.
fn if_measured(values: Vec<Option<u64>>) -> Vec<Option<u64>> {
    if values.iter().any(Option::is_some) { values } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_fits_and_keeps_a_one_second_spike() {
        let mut recorder = Recorder::with_points(16);
        for second in 0..86_400 {
            let spike = (second == 40_001).then_some(("spike", 900));
            let at = Timestamp::from_second(second).unwrap();
            recorder.record(at, [("clock", second as u64)].into_iter().chain(spike));
        }
        let Timeline { at, series, .. } = recorder.timeline();
        assert!((8..=16).contains(&at.len()));
        let seconds: Vec<u64> = at.iter().map(|at| at.as_second() as u64).collect();
        assert_eq!(seconds.last(), Some(&86_399));
        assert_eq!(series[0].committed, seconds);
        assert_eq!(series[1].committed, vec![0; at.len()]);
        let spike = series[1].highest.iter().position(|&bytes| bytes == 900).unwrap();
        assert!(seconds[spike - 1] < 40_001 && 40_001 <= seconds[spike]);
    }

    #[test]
    fn a_merged_point_keeps_its_latest_resident_reading() {
        let mut recorder = Recorder::with_points(4);
        for second in 0..8 {
            recorder.record(Timestamp::from_second(second).unwrap(), [("heap", 100)]);
            recorder.record_anonymous(second as u64);
            if second % 4 == 0 {
                recorder.record_resident([("heap", 10 + second as u64)]);
            }
        }
        let timeline = recorder.timeline();
        assert_eq!(timeline.anonymous, [1, 3, 5, 7].map(Some));
        assert_eq!(timeline.series[0].resident, [Some(10), None, Some(14), None]);
    }
}
