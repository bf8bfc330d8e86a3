//! Geometry for the page's charts. Coordinates run from 0 to 100 both ways, y downwards.

use std::cmp::Reverse;
use std::time::Duration;

use crate::model::history::{AgeRow, Ages, SizeClass};
use crate::model::printable;
use crate::model::scale::{human, human_delta};
use crate::model::snapshot::Process;
use crate::model::words::{elapsed, span};

/// Charts of one kind for one process.
pub const MAX_CHARTS: usize = 12;

/// A solid line and a dashed one, with the words around them.
pub struct Chart {
    pub title: String,
    pub summary: [String; 2],
    pub top: String,
    pub start: String,
    pub end: String,
    pub solid: String,
    pub dashed: String,
}

/// Of `whole`, in percent.
pub fn share(part: u64, whole: u64) -> f64 {
    (1000.0 * part as f64 / whole.max(1) as f64).round() / 10.0
}

fn polyline(points: impl Iterator<Item = (f64, f64)>) -> String {
    points.map(|(x, height)| format!("{x:.1},{:.1} ", 100.0 - height)).collect()
}

/// One chart a category, each to its own scale; those that moved most come first.
pub fn timeline(process: &Process) -> Vec<Chart> {
    let Some(timeline) = &process.timeline else { return Vec::new() };
    let [first, .., last] = timeline.at[..] else { return Vec::new() };
    let millis = |at| elapsed(first, at).as_millis() as u64;

    let mut charts = Vec::new();
    for series in &timeline.series {
        let [start, .., now] = series.committed[..] else { continue };
        let highest = series.highest.iter().chain(&series.committed).copied().fold(0, u64::max);
        let swing = highest - series.committed.iter().copied().fold(highest, u64::min);
        let line = |values: &[u64]| {
            let points = timeline.at.iter().zip(values);
            polyline(
                points
                    .map(|(&at, &bytes)| (share(millis(at), millis(last)), share(bytes, highest))),
            )
        };
        let usage = process.categories.iter().find(|c| c.name == series.category).map(|c| &c.usage);
        let peaks = usage.into_iter().flat_map(|usage| {
            [("malloc", usage.malloc.peak_bytes.unwrap_or(0)), ("mmap", usage.mmap.peak_committed)]
        });
        let peaks = peaks
            .filter(|&(_, peak)| peak > 0)
            .map(|(kind, peak)| format!("{kind} {}", human(peak)));
        let chart = Chart {
            title: printable(&series.category),
            summary: [
                format!("{}, change {}", human(now), human_delta(start, now)),
                format!("peaks: {}", Vec::from_iter(peaks).join(", ")),
            ],
            top: human(highest),
            start: first.strftime("%H:%M:%S UTC").to_string(),
            end: format!("+{}", span(elapsed(first, last))),
            solid: line(&series.committed),
            dashed: line(&series.highest),
        };
        charts.push((Reverse((swing, highest)), chart));
    }
    charts.sort_by_key(|(order, _)| *order);
    charts.into_iter().map(|(_, chart)| chart).take(MAX_CHARTS).collect()
}

/// The share of bytes still alive at each age: as observed, and as predicted.
pub fn survival(name: &str, ages: &Ages) -> Option<Chart> {
    let oldest = u64::from(ages.rows.last()?.last_age) + 1;
    let curve = |rate: fn(&AgeRow) -> f64| {
        let points = ages.rows.iter().scan(100.0, |alive, row| {
            let steps = f64::from(row.last_age.saturating_sub(row.first_age)) + 1.0;
            *alive *= rate(row).clamp(0.0, 1.0).powf(steps);
            Some((share(u64::from(row.last_age) + 1, oldest), *alive))
        });
        polyline([(0.0, 100.0)].into_iter().chain(points))
    };
    let growth = ages
        .expected_growth_per_hour
        .map(|bytes| format!("expected growth {} an hour", human(bytes)));
    Some(Chart {
        title: printable(name),
        summary: [
            format!("{} observed", human(ages.rows[0].observed_bytes)),
            growth.unwrap_or_default(),
        ],
        top: "100%".into(),
        start: "age 0".into(),
        end: span(Duration::from_millis(ages.unit_millis.saturating_mul(oldest))),
        solid: curve(|row| row.survival),
        dashed: curve(|row| row.predicted),
    })
}

pub struct SizeTable<'a> {
    pub title: String,
    /// Each class with its live and its allocated bytes as a share of the largest.
    pub rows: Vec<(&'a SizeClass, f64, f64)>,
}

pub fn sizes<'a>(name: &str, classes: &'a [SizeClass]) -> Option<SizeTable<'a>> {
    let most_live = classes.iter().map(|class| class.bytes).max()?;
    let most_allocated = classes.iter().map(|class| class.allocated_bytes).max()?;
    let row = |class: &'a SizeClass| {
        (class, share(class.bytes, most_live), share(class.allocated_bytes, most_allocated))
    };
    Some(SizeTable { title: printable(name), rows: classes.iter().map(row).collect() })
}
