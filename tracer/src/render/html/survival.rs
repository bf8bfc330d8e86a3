//! The share of a category's bytes still alive at each age: as observed, and as predicted.

use std::time::Duration;

use super::axes::polyline;
use super::cell::share;
use super::section::Section;
use crate::model::history::{AgeRow, Ages};
use crate::model::printable;
use crate::model::scale::human;
use crate::model::words::span;
use crate::render::estimates::Spread;

pub struct Curve {
    pub title: String,
    pub summary: String,
    pub oldest: String,
    pub observed: String,
    pub predicted: String,
}

pub fn curves(section: &Section) -> Vec<Curve> {
    let sampled_enough = section.malloc_users().filter(|user| {
        let (bytes, count) = (user.usage.malloc.allocated_bytes, user.usage.malloc.allocations);
        let gap = section.compared.process.sample_bytes;
        Spread::of(bytes.unwrap_or(0), count.unwrap_or(0), gap).gives_bytes()
    });
    sampled_enough.filter_map(|user| curve(&user.name, user.ages.as_ref()?)).collect()
}

fn curve(name: &str, ages: &Ages) -> Option<Curve> {
    let oldest = u64::from(ages.rows.last()?.last_age) + 1;
    let line = |rate: fn(&AgeRow) -> f64| {
        let points = ages.rows.iter().scan(100.0, |alive, row| {
            let steps = f64::from(row.last_age.saturating_sub(row.first_age)) + 1.0;
            *alive *= rate(row).clamp(0.0, 1.0).powf(steps);
            Some((share(u64::from(row.last_age) + 1, oldest), *alive))
        });
        polyline([(0.0, 100.0)].into_iter().chain(points))
    };
    let growth = ages
        .expected_growth_per_hour
        .map(|bytes| format!(", expected growth {} an hour", human(bytes)));
    Some(Curve {
        title: printable(name),
        summary: format!(
            "{} observed{}",
            human(ages.rows[0].observed_bytes),
            growth.unwrap_or_default()
        ),
        oldest: span(Duration::from_millis(ages.unit_millis.saturating_mul(oldest))),
        observed: line(|row| row.survival),
        predicted: line(|row| row.predicted),
    })
}
