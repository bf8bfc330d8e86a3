//! The categories twice: by who holds the memory, and by whose mapping it lies in.
//!
//! One table would put `Allocator`'s resident bytes, which include every malloc block, beside its
//! committed bytes, which leave out the blocks of other categories.

use std::cmp::Reverse;

use super::cell::Cell;
use super::section::{ALLOCATOR_REST, Section};
use crate::model::diff::{CategoryDiff, Pair};
use crate::model::printable;
use crate::model::scale::human;
use crate::model::snapshot::builtin;
use crate::model::usage::Usage;
use crate::render::estimates::Spread;
use crate::render::pages;

pub struct Table {
    /// Each column's name and meaning.
    pub columns: Vec<(String, &'static str)>,
    /// None is a figure that is zero throughout or was not measured.
    pub rows: Vec<(String, Vec<Option<Cell>>)>,
}

impl Table {
    /// Leaves out the rows and columns that have no figure.
    fn new<const N: usize>(
        columns: [(String, &'static str); N],
        rows: impl Iterator<Item = (String, [Option<Cell>; N])>,
    ) -> Self {
        let rows = Vec::from_iter(rows.filter(|(_, cells)| cells.iter().any(Option::is_some)));
        let used: [bool; N] = std::array::from_fn(|at| rows.iter().any(|row| row.1[at].is_some()));
        let rows = rows.into_iter().map(|(name, cells)| (name, keep(cells, used)));
        Self { columns: keep(columns, used), rows: rows.collect() }
    }
}

fn keep<T, const N: usize>(items: [T; N], wanted: [bool; N]) -> Vec<T> {
    items.into_iter().zip(wanted).filter_map(|(item, wanted)| wanted.then_some(item)).collect()
}

fn figure(usage: &Pair<Usage>, read: fn(&Usage) -> Option<u64>) -> Option<Pair<u64>> {
    usage.map(read).known().filter(|figure| figure.larger() > 0)
}

/// A diff has no peaks: they may be from before its baseline.
fn peak(section: &Section, bytes: u64) -> Option<Cell> {
    (bytes > 0 && !section.is_diff()).then(|| Cell::size(Pair::same(bytes)))
}

pub fn holders(section: &Section) -> Table {
    let (compared, mark) = (section.compared, section.mark());
    let row = |name: String, usage: &Pair<Usage>, spread: Spread| {
        let mapped = Spread::of(usage.after.mmap.committed, 1, None);
        let sum_is_known = spread.plus(mapped).gives_bytes();
        let cells = [
            peak(section, usage.after.malloc.peak_bytes.unwrap_or(0))
                .map(|cell| cell.known_if(section.peak_spread(&usage.after).gives_bytes())),
            figure(usage, |it| Some(it.committed)).map(|it| Cell::size(it).known_if(sum_is_known)),
            figure(usage, |it| it.malloc.bytes)
                .map(|it| Cell::size(it).known_if(spread.gives_bytes())),
            figure(usage, |it| it.malloc.count)
                .map(|it| Cell::count(it).known_if(spread.gives_count())),
            figure(usage, |it| Some(it.arena.map_or(0, |arena| arena.bytes))).map(Cell::size),
        ];
        (name, peak_in_place(section, cells))
    };
    let columns = [
        (format!("Malloc peak{mark}"), "the most at once"),
        (format!("Committed{mark}"), "its blocks and mappings"),
        (format!("Malloc{mark}"), "its live blocks"),
        (format!("Blocks{mark}"), "their number"),
        ("Arena".into(), "live in its pools"),
    ];
    let total = row("Total".into(), &compared.total, section.total_spread());
    let categories = largest_first(section, |usage| match section.leads_with_peaks() {
        true => usage.malloc.peak_bytes.unwrap_or(0).max(usage.committed),
        false => usage.committed,
    });
    let categories = categories
        .map(|it| row(section.holder_name(it.name), &it.usage, section.category_spread(it)));
    Table::new(peak_in_place(section, columns), [total].into_iter().chain(categories))
}

pub fn mappings(section: &Section) -> Table {
    let row = |name: &str, usage: &Pair<Usage>| {
        let cells = [
            peak(section, usage.after.mmap.peak_committed),
            figure(usage, |usage| usage.mmap.resident).map(Cell::size),
            figure(usage, |usage| Some(usage.mmap.committed)).map(Cell::size),
            figure(usage, |usage| Some(usage.mmap.reserved)).map(Cell::size),
        ];
        (printable(name), peak_in_place(section, cells))
    };
    let resident = if section.compared.process.exited { "in RAM, last read" } else { "in RAM" };
    let columns = [
        ("Peak", "most committed"),
        ("Resident", resident),
        ("Committed", "usable"),
        ("Reserved", "address space"),
    ];
    let columns = peak_in_place(section, columns.map(|(name, meaning)| (name.into(), meaning)));
    let categories = largest_first(section, |usage| match section.leads_with_peaks() {
        true => usage.mmap.peak_committed,
        false => usage.mmap.resident.unwrap_or(usage.mmap.committed),
    });
    let categories = categories.map(|it| row(it.name, &it.usage));
    Table::new(columns, [row("Total", &section.compared.total)].into_iter().chain(categories))
}

/// The figures beside `Resident`, for the categories in which they matter. It may have no rows.
pub fn pages(section: &Section) -> Table {
    let row = |category: &CategoryDiff| {
        let shown = Vec::from_iter(pages::that_matter(category.usage.map(|usage| usage.mmap)));
        let cell = |figure: &pages::Figure| {
            shown.iter().find(|it| it.0.name == figure.name).map(|it| Cell::size(it.1))
        };
        (printable(category.name), pages::FIGURES.each_ref().map(cell))
    };
    let columns = pages::FIGURES.each_ref().map(|figure| (figure.title.into(), figure.meaning));
    Table::new(columns, largest_first(section, |usage| usage.mmap.in_use().unwrap_or(0)).map(row))
}

fn largest_first<'a>(
    section: &Section<'a>,
    size: impl Fn(&Usage) -> u64,
) -> impl Iterator<Item = &'a CategoryDiff<'a>> {
    let mut categories = Vec::from_iter(&section.compared.categories);
    categories.sort_by_key(|category| Reverse(size(&category.usage.after)));
    categories.into_iter()
}

/// Moves the peak, which is given first, to the end unless the process has exited.
fn peak_in_place<T, const N: usize>(section: &Section, mut cells: [T; N]) -> [T; N] {
    cells.rotate_left(usize::from(!section.leads_with_peaks()));
    cells
}

/// How the two tables' figures for the allocator come together.
pub fn allocator_sum(section: &Section) -> Option<String> {
    let found = section.compared.categories.iter().find(|it| it.name == builtin::ALLOCATOR);
    let usage = &found.filter(|_| section.has_malloc())?.usage.after;
    let blocks = usage.mmap.committed.checked_sub(usage.committed)?;
    Some(format!(
        "Allocator is the memory that malloc serves blocks from. Of its {} committed, {} is live \
         blocks, which count under the code that asked for them. The other {} is \
         “{ALLOCATOR_REST}”: free space{}.",
        human(usage.mmap.committed),
        human(blocks),
        human(usage.committed),
        if section.compared.process.late_attach {
            ", bookkeeping and blocks older than the trace"
        } else {
            " and bookkeeping"
        }
    ))
}
