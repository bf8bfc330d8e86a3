//! The census in the brief report.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::model::census::{Census, Class, Heap, Holder, kind};
use crate::model::code;
use crate::model::scale::{human, human_delta};
use crate::model::snapshot::Process;
use crate::model::words::with_commas;
use crate::render::View;
use crate::render::wrap::cell;

const CLASS_ROWS: usize = 5;
const HOLDER_ROWS: usize = 2;

struct Row {
    name: String,
    bytes: u64,
    growth: Option<i64>,
    count: Option<u64>,
}

/// The largest classes and freed parts of the heaps, then the largest containers.
pub fn table(process: &Process, _: View) -> Vec<String> {
    let Some(census) = &process.census else { return Vec::new() };
    let least = (census.resident.unwrap_or(0) / 50).max(256 << 10);
    let mut rows = Vec::from_iter(census.heaps.iter().flat_map(|heap| heap_rows(census, heap)));
    // Go's profile covers the same objects as its classes, which have only sizes.
    let is_profiled =
        |it: &Class| it.heap == kind::GO && !it.is_named() && !census.sites.is_empty();
    rows.extend(census.classes.iter().filter(|it| !is_profiled(it)).map(class_row));
    rows.extend(profile_rows(census));
    rows.retain(|row| row.bytes >= least);
    rows.sort_by_key(|row| Reverse(row.bytes));
    rows.truncate(CLASS_ROWS);
    let holders = census.holders.iter().filter(|it| it.bytes >= least).take(HOLDER_ROWS);
    rows.extend(holders.map(holder_row));

    let line = |name: &str, [size, growth, count]: [&str; 3]| {
        format!("{}{size:>10}{growth:>10}{count:>13}", cell(name, 60)).trim_end().to_owned()
    };
    let mark = if census.complete { "" } else { " (partial)" };
    let growth = if census.growth_since.is_some() { "growth" } else { "" };
    let title = format!("What the heaps hold, old memory too{mark}");
    let heading = (!rows.is_empty()).then(|| line(&title, ["size", growth, "count"]));
    let rows = rows.iter().map(|row| {
        let before = row.growth.filter(|&it| it != 0).map(|it| row.bytes.saturating_sub_signed(it));
        let growth = before.map(|before| human_delta(before, row.bytes)).unwrap_or_default();
        let count = row.count.map(with_commas).unwrap_or_default();
        line(&format!("  {}", row.name), [&human(row.bytes), &growth, &count])
    });
    heading.into_iter().chain(rows).collect()
}

/// Its freed part, and the heap as a whole if it has no classes.
fn heap_rows(census: &Census, heap: &Heap) -> impl Iterator<Item = Row> + use<> {
    let freed = heap.free_resident.map(|bytes| Row {
        name: format!("freed, but kept in {}", heap.title()),
        bytes,
        growth: None,
        count: None,
    });
    let has_classes = census.classes.iter().any(|class| class.heap == heap.kind);
    let whole = heap.used.or(heap.resident).filter(|_| !has_classes);
    let whole = whole.map(|bytes| Row {
        name: heap.title(),
        bytes,
        growth: heap.growth,
        count: heap.blocks,
    });
    freed.into_iter().chain(whole)
}

fn class_row(class: &Class) -> Row {
    let lost = class.unreachable_bytes.filter(|&lost| lost > class.bytes / 10);
    let lost = lost.map(|lost| format!(" ({} unreachable)", human(lost))).unwrap_or_default();
    let name = format!("{}{lost}", class.name);
    Row { name, bytes: class.bytes, growth: class.growth, count: Some(class.count) }
}

/// One for each line of the user's that allocates.
fn profile_rows(census: &Census) -> impl Iterator<Item = Row> + use<> {
    let mut rows = BTreeMap::new();
    for site in &census.sites {
        let frame = site.stack.get(code::user_frame(&site.stack).unwrap_or(0));
        let place = frame.map_or("unknown code".into(), |it| code::place(it));
        let name = format!("allocated by {place}");
        let row = rows.entry(place).or_insert(Row { name, bytes: 0, growth: None, count: None });
        row.bytes = row.bytes.saturating_add(site.bytes);
        row.growth = site.growth.map(|it| it.saturating_add(row.growth.unwrap_or(0)));
        row.count = Some(site.count.saturating_add(row.count.unwrap_or(0)));
    }
    rows.into_values()
}

fn holder_row(holder: &Holder) -> Row {
    let name = format!("in {}: {}", holder.path, holder.describe());
    Row { name, bytes: holder.bytes, growth: holder.growth, count: None }
}
