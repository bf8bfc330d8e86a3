//! How the parts of a charge change, from a bounded number of readings.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::cgroup::{Charge, Growth, KernelMemory, Part, PartGrowth};
use crate::model::findings::trend::Trend;
use crate::model::rate::per_hour;

const POINTS: usize = 60;
/// Less is noise, however steady.
const LEAST_RISE: u64 = 2 << 20;
/// A rise that is not steady must be this large, and a fiftieth of the charge.
const LEAST_STEP: u64 = 8 << 20;

#[derive(Clone, Copy)]
struct Point {
    at: Timestamp,
    current: u64,
    needed: u64,
    parts: [Option<u64>; Part::ALL.len()],
    kernel: Option<KernelMemory>,
}

/// The first reading, the last, and evenly spread ones in between.
#[derive(Clone, Default)]
pub(crate) struct History {
    points: Vec<Point>,
    /// Readings older than this are forgotten.
    window: Option<Duration>,
}

impl History {
    pub fn sliding(window: Duration) -> Self {
        Self { points: Vec::new(), window: Some(window) }
    }

    pub fn record(&mut self, charge: &Charge) {
        let (Some(at), Some(current)) = (charge.read_at, charge.current) else { return };
        let age = |point: &Point| at.duration_since(point.at).unsigned_abs();
        self.points.retain(|point| self.window.is_none_or(|window| age(point) <= window));
        if self.points.len() == POINTS {
            let gap = |&index: &usize| {
                self.points[index + 1].at.duration_since(self.points[index - 1].at)
            };
            let most_crowded = (1..POINTS - 1).min_by_key(gap).unwrap_or(1);
            self.points.remove(most_crowded);
        }
        let parts = Part::ALL.map(|part| charge.part(part));
        self.points.push(Point {
            at,
            current,
            needed: charge.needed(),
            parts,
            kernel: charge.kernel,
        });
    }

    /// None until there are two readings. `room` is what is left under the limit.
    pub fn growth(&self, room: Option<u64>) -> Option<Growth> {
        let [first, .., last] = &self.points[..] else { return None };
        let duration = last.at.duration_since(first.at).unsigned_abs();
        let rise = |size: &dyn Fn(&Point) -> Option<u64>| {
            let points = self.points.iter().filter_map(|point| Some((point.at, size(point)?)));
            let trend = Trend::new(evenly_spaced(&Vec::from_iter(points)))?;
            let steady = trend.is_long_enough() && trend.rises_steadily();
            let least = if steady { LEAST_RISE } else { LEAST_STEP.max(last.current / 50) };
            let bytes = trend.rise();
            (trend.lasting_rise().min(bytes) >= least).then_some(PartGrowth { bytes, steady })
        };
        let of_part = |part: Part| Some((part, rise(&|point| point.parts[part as usize])?));
        let rate = rise(&|point| Some(point.needed)).map(|it| per_hour(it.bytes, duration));
        let kernel = first.kernel.zip(last.kernel).map(|(then, now)| KernelMemory {
            slab_reclaimable: now.slab_reclaimable.saturating_sub(then.slab_reclaimable),
            slab_unreclaimable: now.slab_unreclaimable.saturating_sub(then.slab_unreclaimable),
            page_tables: now.page_tables.saturating_sub(then.page_tables),
            stacks: now.stacks.saturating_sub(then.stacks),
        });
        Some(Growth {
            millis: duration.as_millis() as u64,
            first: first.current,
            parts: Part::ALL.into_iter().filter_map(of_part).collect(),
            kernel,
            seconds_left: room
                .zip(rate)
                .map(|(room, rate)| (room as f64 * 3600.0 / rate as f64) as u64),
        })
    }
}

/// As many readings again, at equal times: a trend is judged by their order alone.
fn evenly_spaced(readings: &[(Timestamp, u64)]) -> Vec<(Timestamp, u64)> {
    let [(start, _), .., last] = *readings else { return readings.to_vec() };
    let step = last.0.duration_since(start) / (readings.len() - 1) as i32;
    let between = |at: Timestamp| {
        let next = readings.partition_point(|reading| reading.0 <= at).clamp(1, readings.len() - 1);
        let ((from, low), (to, high)) = (readings[next - 1], readings[next]);
        let share = at.duration_since(from).div_duration_f64(to.duration_since(from));
        let share = if share.is_finite() { share.clamp(0.0, 1.0) } else { 1.0 };
        (at, (low as f64 + (high as f64 - low as f64) * share) as u64)
    };
    let times = (0..readings.len() as i32 - 1).map(|index| start + step * index);
    times.map(between).chain([last]).collect()
}
