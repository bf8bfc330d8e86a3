//! Committed memory over time, as one stacked chart.

use std::cmp::Reverse;

use serde_json::json;

use super::axes::{SizeAxis, Tick, TimeAxis, polyline};
use super::cell::{Cell, script_json};
use super::readings::{Band, Readings};
use super::section::Section;
use crate::model::diff::Pair;
use crate::model::scale::human;

/// Categories with a band of their own; the stylesheet has as many colours.
const MAX_BANDS: usize = 7;

pub struct Chart {
    /// Top to bottom.
    pub areas: Vec<Area>,
    pub total: Figures,
    pub total_line: String,
    /// Resident anonymous memory and swap; empty if it was not recorded.
    pub anonymous_line: String,
    pub size_ticks: Vec<Tick>,
    pub time_ticks: Vec<Tick>,
    pub start: String,
    pub starts_at_baseline: bool,
    /// The process's true peak, where the readings missed it.
    pub missed_peak: Option<String>,
    /// What timeline.js shows under the pointer.
    pub json: String,
}

impl Chart {
    pub fn has_spikes(&self) -> bool {
        self.areas.iter().any(|area| !area.spikes.is_empty())
    }
}

pub struct Area {
    pub name: String,
    /// From 1; 0 for the summed rest.
    pub colour: usize,
    pub outline: String,
    /// An SVG path: a stroke wherever the category rose and fell again between two points.
    pub spikes: String,
    pub figures: Figures,
}

/// A row of the legend.
pub struct Figures {
    pub first: String,
    pub last: Cell,
    /// Empty for a sum, since highest readings do not add up.
    pub highest: String,
}

pub fn chart(section: &Section) -> Option<Chart> {
    let Readings { at, bands, anonymous, starts_at_baseline } = Readings::of(section)?;
    let (start, end) = (at[0], at[at.len() - 1]);
    let bands = stack_up(bands, at.len());
    // The lower edge of each band, and last the upper edge of them all.
    let mut edges = vec![vec![0; at.len()]];
    for (_, band) in &bands {
        edges.push(sum(&edges[edges.len() - 1], &band.values));
    }
    let total = &edges[bands.len()];
    let tops = bands.iter().zip(&edges).flat_map(|((_, band), edge)| sum(edge, &band.highest));
    let highest = tops.chain(anonymous.iter().flatten().copied()).fold(0, u64::max);
    let (sizes, times) = (SizeAxis::up_to(highest), TimeAxis { start, end });
    let point = |index: usize, bytes: u64| (times.position(at[index]), sizes.position(bytes));
    let points = |values: &[u64]| {
        Vec::from_iter(values.iter().enumerate().map(|(index, &bytes)| point(index, bytes)))
    };
    // A diff has one baseline, so a chart that starts elsewhere gives no changes.
    let figures = |values: &[u64], highest: Option<&u64>| {
        let (first, last) = (values[0], values[values.len() - 1]);
        let before = if section.is_diff() && !starts_at_baseline { last } else { first };
        let highest = highest.map(|&bytes| human(bytes)).unwrap_or_default();
        Figures { first: human(first), last: Cell::size(Pair { before, after: last }), highest }
    };

    let area = |((colour, band), edges): (&(usize, Band), &[Vec<u64>])| {
        let outline = points(&edges[1]).into_iter().chain(points(&edges[0]).into_iter().rev());
        let spike = |index: usize| {
            let (x, top) = point(index, edges[0][index].saturating_add(band.highest[index]));
            format!("M{x:.1},{:.1}V{:.1}", 100.0 - sizes.position(edges[1][index]), 100.0 - top)
        };
        Area {
            name: band.name.clone(),
            colour: *colour,
            outline: polyline(outline),
            spikes: (0..at.len()).filter(|&index| band.spiked(index)).map(spike).collect(),
            figures: figures(&band.values, band.highest.iter().max().filter(|_| *colour > 0)),
        }
    };
    let has_anonymous = anonymous.iter().flatten().count() > 1;
    let reading = |index: usize| {
        let of_band = |(_, band): &(usize, Band)| match band.spiked(index) {
            true => {
                format!("{} (reached {})", human(band.values[index]), human(band.highest[index]))
            }
            false => human(band.values[index]),
        };
        let mut values = vec![human(total[index])];
        values.extend(bands.iter().rev().map(of_band));
        values.extend(has_anonymous.then(|| anonymous[index].map(human).unwrap_or_default()));
        let time = format!("{} UTC", times.label(at[index]));
        json!({"x": times.position(at[index]), "time": time, "values": values})
    };
    let known = anonymous.iter().enumerate().filter(|_| has_anonymous);
    let (peak, seen) = (section.compared.total.after.mmap.peak_committed, total.iter().max());
    let was_missed = !section.is_diff() && peak - peak / 20 > *seen?;
    Some(Chart {
        areas: bands.iter().zip(edges.windows(2)).rev().map(area).collect(),
        total: figures(total, seen),
        total_line: polyline(points(total).into_iter()),
        anonymous_line: polyline(known.filter_map(|(index, &bytes)| Some(point(index, bytes?)))),
        size_ticks: sizes.ticks(),
        time_ticks: times.ticks(),
        start: times.label(start),
        starts_at_baseline,
        missed_peak: was_missed.then(|| human(peak)),
        json: script_json(Vec::from_iter((0..at.len()).map(reading))),
    })
}

fn sum(a: &[u64], b: &[u64]) -> Vec<u64> {
    a.iter().zip(b).map(|(a, b)| a.saturating_add(*b)).collect()
}

/// Bottom to top, each with its colour: the small ones summed, then the steadiest first, so that
/// a band's shape is not bent by those under it.
fn stack_up(mut bands: Vec<Band>, points: usize) -> Vec<(usize, Band)> {
    let importance = |band: &Band| match band.is_rough {
        true => 0,
        false => band.top().saturating_add(band.swing().saturating_mul(10)),
    };
    bands.sort_by_key(|band| Reverse(importance(band)));
    let least = bands.first().map_or(0, importance) / 300;
    let named = bands.partition_point(|band| importance(band) > least).min(MAX_BANDS);
    let rest = bands.split_off(named);
    bands.sort_by_key(|band| Reverse(band.swing()));
    let mut stacked = Vec::from_iter((1..).zip(bands));
    if !rest.is_empty() {
        let values = rest.iter().fold(vec![0; points], |so_far, band| sum(&so_far, &band.values));
        let name = match &rest[..] {
            [one] if !one.is_rough => one.name.clone(),
            _ => format!("{} smaller", rest.len()),
        };
        stacked.push((0, Band { name, highest: values.clone(), values, is_rough: false }));
    }
    stacked.reverse();
    stacked
}
