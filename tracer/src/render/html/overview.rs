//! The main figures, and bars of where the memory is.

use std::cmp::Reverse;

use super::cell::{Cell, share};
use super::section::Section;
use crate::model::diff::{CategoryDiff, Pair};
use crate::model::printable;
use crate::render::estimates::Spread;
use crate::render::pages;

/// Bars in a chart; the rest are summed.
const MAX_BARS: usize = 8;

pub struct Tile {
    pub name: String,
    pub meaning: &'static str,
    pub cell: Cell,
}

pub struct Bar {
    pub name: String,
    pub percent: f64,
    pub cell: Cell,
}

pub fn tiles(section: &Section) -> Vec<Tile> {
    let (compared, total, mark) = (section.compared, &section.compared.total, section.mark());
    let size = |bytes: Pair<Option<u64>>| bytes.known().map(Cell::size);
    let count = |count: Pair<Option<u64>>| count.known().map(Cell::count);
    let peak = |bytes| size(Pair::same(bytes)).filter(|_| section.leads_with_peaks());
    let (at_exit, last_read) =
        if section.leads_with_peaks() { (" at exit", ", last read") } else { ("", "") };
    let malloc = size(total.map(|usage| usage.malloc.bytes))
        .map(|cell| cell.known_if(section.total_spread().gives_bytes()));
    let malloc_peak = peak(total.after.malloc.peak_bytes)
        .map(|cell| cell.known_if(section.peak_spread(&total.after).gives_bytes()));
    let tiles = [
        ("Peak committed", "the most it had mapped", peak(Some(total.after.mmap.peak_committed))),
        (&format!("Peak malloc{mark}"), "the most it had allocated", malloc_peak),
        (&format!("Resident{last_read}"), "in RAM", size(compared.figure(|p| p.total.resident))),
        (
            &format!("Committed{at_exit}"),
            "mapped for use, in RAM or not",
            size(total.map(|usage| Some(usage.committed))),
        ),
        (&format!("Malloc{at_exit}{mark}"), "allocated while traced, not freed", malloc),
        (
            "Unreconciled",
            "more malloc than is mapped",
            compared.figure(|p| p.total.unreconciled).or_zero().map(Cell::size),
        ),
        (
            "Threads",
            "",
            count(compared.figure(|p| p.threads)).filter(|_| !section.leads_with_peaks()),
        ),
        ("Instance classes", "loaded", count(compared.figure(|p| Some(p.classes?.instance)))),
        ("Array classes", "loaded", count(compared.figure(|p| p.classes?.array))),
        (
            "Metadata used",
            "to describe classes",
            size(compared.figure(|p| Some(p.jvm.as_ref()?.metadata?.used))),
        ),
        (
            "Class space used",
            "by their structures",
            size(compared.figure(|p| Some(p.jvm.as_ref()?.class_space?.used))),
        ),
    ];
    let tile = |(name, meaning, cell): (&str, _, Option<Cell>)| {
        Some(Tile { name: name.into(), meaning, cell: cell? })
    };
    let mut tiles: Vec<Tile> = tiles.into_iter().filter_map(tile).collect();
    let pages = pages::that_matter(total.map(|usage| usage.mmap));
    let pages = pages.map(|(figure, bytes)| (figure.title, figure.meaning, bytes));
    let tables = pages::page_tables(compared).map(|bytes| ("Page tables", "in the kernel", bytes));
    let more = pages.chain(tables).filter(|_| !section.leads_with_peaks());
    tiles.extend(
        more.filter_map(|(name, meaning, bytes)| tile((name, meaning, Some(Cell::size(bytes))))),
    );
    tiles
}

/// Resident bytes, or after an exit each category's highest committed mappings.
pub fn mapping_bars(section: &Section) -> Vec<Bar> {
    bars(section, |category| {
        let bytes = category.usage.map(|usage| match section.leads_with_peaks() {
            true => Some(usage.mmap.peak_committed),
            false => usage.mmap.resident,
        });
        Some((bytes.known()?, Spread::of(bytes.after?, 1, None)))
    })
}

pub fn malloc_bars(section: &Section) -> Vec<Bar> {
    bars(section, |CategoryDiff { usage, .. }| match section.leads_with_peaks() {
        true => {
            Some((Pair::same(usage.after.malloc.peak_bytes?), section.peak_spread(&usage.after)))
        }
        false => Some((usage.map(|usage| usage.malloc.bytes).known()?, section.live_spread(usage))),
    })
}

/// By size, and in a diff by the size of the change.
fn bars(
    section: &Section,
    read: impl Fn(&CategoryDiff) -> Option<(Pair<u64>, Spread)>,
) -> Vec<Bar> {
    let length = |bytes: Pair<u64>| {
        if section.is_diff() { bytes.before.abs_diff(bytes.after) } else { bytes.after }
    };
    let mut rows: Vec<(String, Pair<u64>, Spread)> = (section.compared.categories.iter())
        .filter_map(|it| read(it).map(|(bytes, spread)| (printable(it.name), bytes, spread)))
        .filter(|row| length(row.1) > 0)
        .collect();
    rows.sort_by_key(|row| Reverse(length(row.1)));
    if section.leads_with_peaks() {
        // Peaks do not add up.
        rows.truncate(MAX_BARS);
    } else if rows.len() > MAX_BARS {
        let name = format!("{} others", rows.len() - MAX_BARS + 1);
        let (mut sum, mut spread) = (Pair::default(), Spread::default());
        for row in rows.drain(MAX_BARS - 1..) {
            sum.add(row.1);
            spread = spread.plus(row.2);
        }
        rows.push((name, sum, spread));
    }
    let longest = rows.iter().map(|row| length(row.1)).fold(0, u64::max);
    let bar = |(name, bytes, spread): (_, _, Spread)| Bar {
        name,
        percent: if spread.gives_bytes() { share(length(bytes), longest) } else { 0.0 },
        cell: Cell::size(bytes).known_if(spread.gives_bytes()),
    };
    rows.into_iter().map(bar).collect()
}
