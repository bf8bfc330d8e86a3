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
}

#[derive(Clone, Copy, Debug, Default)]
struct Point {
    last: u64,
    highest: u64,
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
        Self { capacity, stride: 1, room: 0, at: Vec::new(), series: BTreeMap::new() }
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
        for points in self.series.values_mut() {
            points.resize(now + 1, Point::default());
            points[now].last = 0;
        }
        for (name, value) in values {
            let blank = || vec![Point::default(); now + 1];
            let point = &mut self.series.entry(name.to_owned()).or_insert_with(blank)[now];
            *point = Point { last: value, highest: point.highest.max(value) };
        }
    }

    fn halve(&mut self) {
        self.stride *= 2;
        self.at = self.at.chunks_exact(2).map(|two| two[1]).collect();
        for points in self.series.values_mut() {
            let merge =
                |two: &[Point]| Point { highest: two[0].highest.max(two[1].highest), ..two[1] };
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
            });
        Timeline { at: self.at.clone(), series: series.collect() }
    }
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
        let Timeline { at, series } = recorder.timeline();
        assert!((8..=16).contains(&at.len()));
        let seconds: Vec<u64> = at.iter().map(|at| at.as_second() as u64).collect();
        assert_eq!(seconds.last(), Some(&86_399));
        assert_eq!(series[0].committed, seconds);
        assert_eq!(series[1].committed, vec![0; at.len()]);
        let spike = series[1].highest.iter().position(|&bytes| bytes == 900).unwrap();
        assert!(seconds[spike - 1] < 40_001 && 40_001 <= seconds[spike]);
    }
}
