//! Size classes and ages of the categories that use malloc.

use std::time::Duration;

use super::page::Page;
use crate::model::history::{AgeRow, Ages, SizeClass};
use crate::model::snapshot::Process;
use crate::model::words::span;

pub fn write(page: &mut Page, process: &Process) {
    let mut categories = process.malloc_users();
    categories.retain(|category| page.shows(category.usage.malloc.peak_bytes.unwrap_or(0)));
    categories.truncate(page.top);

    let sized = categories.iter().filter(|category| !category.size_classes.is_empty());
    for (index, category) in sized.enumerate() {
        if index == 0 {
            put!(page, "Size classes{}:", page.mark);
            page.blank();
        }
        size_classes(page, &category.name, &category.size_classes);
    }

    let aged =
        categories.iter().filter_map(|category| Some((&category.name, category.ages.as_ref()?)));
    for (index, (name, ages)) in aged.filter(|(_, ages)| !ages.rows.is_empty()).enumerate() {
        if index == 0 {
            let unit = span(Duration::from_millis(ages.unit_millis));
            put!(
                page,
                "Ages (an age is {unit}; the share of bytes that reach the next){}:",
                page.mark
            );
            page.blank();
        }
        survival(page, name, ages);
    }
}

fn size_classes(page: &mut Page, name: &str, classes: &[SizeClass]) {
    put!(page, "  {name}");
    put!(
        page,
        "    {:>12} {:>14} {:>11} {:>16} {:>13}",
        "block size",
        "live",
        "blocks",
        "allocated",
        "allocations"
    );
    for class in classes {
        let (live, allocated) = (page.amount(class.bytes), page.amount(class.allocated_bytes));
        put!(
            page,
            "    {:>12} {live:>14} {:>11} {allocated:>16} {:>13}",
            class.label(),
            class.count,
            class.allocations
        );
    }
    page.blank();
}

/// Ages run across the page, ten to a line.
fn survival(page: &mut Page, name: &str, ages: &Ages) {
    match ages.expected_growth_per_hour {
        Some(growth) => put!(page, "  {name}: expected growth {} an hour", page.amount(growth)),
        None => put!(page, "  {name}"),
    }
    let percent = |share: f64| format!("{:.1}%", share * 100.0);
    for rows in ages.rows.chunks(10) {
        let cells = |row: &AgeRow| {
            [
                row.label(),
                percent(row.survival),
                percent(row.predicted),
                page.amount(row.observed_bytes),
            ]
        };
        let columns: Vec<[String; 4]> = rows.iter().map(cells).collect();
        for (index, title) in ["age", "survival", "predicted", "observed"].into_iter().enumerate() {
            let mut line = format!("    {title:9}");
            for column in &columns {
                let width = column.iter().map(String::len).fold(6, usize::max);
                line += &format!(" {:>width$}", column[index]);
            }
            page.line(&line);
        }
    }
    page.blank();
}
