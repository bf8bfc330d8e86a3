//! The axes of a chart. Positions run from 0 to 100 both ways.

use jiff::Timestamp;

use super::cell::share;
use crate::model::scale::human;
use crate::model::words::elapsed;

/// More would overlap on a phone.
const MAX_TICKS: u64 = 5;

pub struct Tick {
    pub position: f64,
    pub label: String,
}

/// For SVG, whose y runs downwards.
pub fn polyline(points: impl Iterator<Item = (f64, f64)>) -> String {
    points.map(|(x, height)| format!("{x:.1},{:.1} ", 100.0 - height)).collect()
}

/// From zero to a round size.
pub struct SizeAxis {
    step: u64,
    top: u64,
}

impl SizeAxis {
    pub fn up_to(highest: u64) -> Self {
        let steps = (0..7).flat_map(|power| {
            [1u64, 2, 5, 10, 20, 50, 100, 256, 512].map(|it| it.saturating_mul(1 << (10 * power)))
        });
        let mut fitting = steps.filter(|&step| highest.div_ceil(step) <= MAX_TICKS + 2);
        let step = fitting.next().unwrap_or(u64::MAX);
        Self { step, top: highest.div_ceil(step).max(1).saturating_mul(step) }
    }

    pub fn position(&self, bytes: u64) -> f64 {
        share(bytes, self.top)
    }

    pub fn ticks(&self) -> Vec<Tick> {
        let tick = |bytes| Tick { position: self.position(bytes), label: size_label(bytes) };
        (0..=self.top / self.step).map(|index| tick(index * self.step)).collect()
    }
}

/// With the two decimals that a quarter of a unit needs.
fn size_label(bytes: u64) -> String {
    let unit = 1024u64.pow(bytes.max(1).ilog(1024));
    let value = (100.0 * bytes as f64 / unit as f64).round() / 100.0;
    format!("{value}{}", human(unit).trim_start_matches(['1', '.', '0']))
}

pub struct TimeAxis {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl TimeAxis {
    fn millis(&self, at: Timestamp) -> u64 {
        elapsed(self.start, at).as_millis() as u64
    }

    pub fn position(&self, at: Timestamp) -> f64 {
        share(self.millis(at), self.millis(self.end))
    }

    /// The time of day in UTC, as finely as the axis needs.
    pub fn label(&self, at: Timestamp) -> String {
        let format = match self.millis(self.end) / 1000 {
            ..3 => "%H:%M:%S%.2f",
            3..86_400 => "%H:%M:%S",
            _ => "%b %-d %H:%M",
        };
        at.strftime(format).to_string()
    }

    /// At round times of day.
    pub fn ticks(&self) -> Vec<Tick> {
        let length = self.millis(self.end);
        let seconds = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200];
        let steps = [10, 20, 50, 100, 200, 500].into_iter().chain(seconds.map(|it| it * 1000));
        let mut steps = steps.chain((0..32).map(|doublings| 86_400_000 << doublings));
        let step = steps.find(|step| length / step < MAX_TICKS).unwrap_or(length) as i64;
        let first = (self.start.as_millisecond() + step).div_euclid(step);
        let times = (first..).map_while(|index| Timestamp::from_millisecond(index * step).ok());
        let tick = |at| Tick { position: self.position(at), label: self.label(at) };
        times.take_while(|&at| at <= self.end).map(tick).collect()
    }
}
