//! A census as tables, which the text report, the page and `top` each lay out in their own way.

pub(super) mod json;

use crate::model::census::{Class, Heap};
use crate::model::code;
use crate::model::diff::census::{CensusDiff, Change};
use crate::model::diff::{Pair, ProcessDiff};
use crate::model::printable;
use crate::model::scale::human;
use crate::model::words::{elapsed, span};

pub const CLASSES: &str = "Classes";

pub struct Table {
    pub title: &'static str,
    pub columns: Vec<Column>,
    /// A printable name, and a figure for each column; None if it is not known.
    pub rows: Vec<(String, Vec<Option<Pair<u64>>>)>,
}

impl Table {
    /// In columns, under a heading. The name comes last, so that a long one is never cut.
    pub fn lines(&self, size: impl Fn(Pair<u64>) -> String) -> Vec<String> {
        let heading = Vec::from_iter(self.columns.iter().map(|column| column.title.to_lowercase()));
        let mut lines = vec![(heading, self.title.to_lowercase())];
        for (name, figures) in &self.rows {
            let cells = self.columns.iter().zip(figures).map(|(column, figure)| match *figure {
                Some(bytes) if column.is_size => size(bytes),
                Some(count) if count.delta() == 0 => format!("#{}", count.after),
                Some(count) => format!("#{} {:+}", count.after, count.delta()),
                None => "-".into(),
            });
            lines.push((cells.collect(), name.clone()));
        }
        let width = |column: usize| lines.iter().map(|it| it.0[column].len()).fold(9, usize::max);
        let widths = Vec::from_iter((0..self.columns.len()).map(width));
        let line = |(cells, name): &(Vec<String>, String)| {
            let cells = cells.iter().zip(&widths).map(|(cell, width)| format!("  {cell:>width$}"));
            format!("{}  {name}", String::from_iter(cells))
        };
        lines.iter().map(line).collect()
    }
}

#[derive(Clone, Copy)]
pub struct Column {
    pub title: &'static str,
    pub meaning: &'static str,
    /// Otherwise a count.
    pub is_size: bool,
}

/// A column, and how to read it from an entry.
type Field<T> = (Column, fn(&T) -> Option<u64>);

const fn size(title: &'static str, meaning: &'static str) -> Column {
    Column { title, meaning, is_size: true }
}

const fn count(title: &'static str) -> Column {
    Column { title, meaning: "", is_size: false }
}

/// The census of a process, against its baseline's if `is_diff` and that has one.
pub fn of<'a>(compared: &ProcessDiff<'a>, is_diff: bool) -> Option<CensusDiff<'a>> {
    let census = compared.sides.after?.census.as_ref()?;
    Some(match compared.sides.before.and_then(|old| old.census.as_ref()).filter(|_| is_diff) {
        Some(before) => CensusDiff::between(before, census),
        None => CensusDiff::of(census),
    })
}

/// `complete, with changes over 30s; 12MB of 500MB resident has no name`.
pub fn summary(diff: &CensusDiff) -> String {
    let census = diff.census;
    let mut text = format!("taken at {:.0}", census.taken_at);
    if !census.complete {
        text += ", partial";
    }
    if let Some(since) = diff.since {
        let apart = elapsed(since.min(census.taken_at), since.max(census.taken_at));
        text += &format!(", with changes over {}", span(apart));
    }
    if let Some((unnamed, resident)) = census.unnamed.zip(census.resident) {
        text += &format!("; {} of {} resident has no name", human(unnamed), human(resident));
    }
    text
}

pub fn notes(diff: &CensusDiff) -> Vec<String> {
    let rough = "One of the censuses was sampled or missed a part, so small changes mean nothing.";
    let notes = diff.census.notes.iter().map(|note| printable(note));
    notes.chain(diff.is_rough.then(|| rough.into())).collect()
}

/// Those that have rows, each with at most `top`. The remaining classes are summed.
pub fn tables(diff: &CensusDiff, top: usize) -> Vec<Table> {
    let heaps = table(
        "Heaps",
        &diff.heaps,
        heap_name,
        &[
            (size("Resident", "in RAM"), |it| it.resident),
            (size("In use", "with headers"), |it| it.used),
            (count("Blocks"), |it| it.blocks),
            (size("Freed, resident", "not given back"), |it| it.free_resident),
        ],
    );
    let has_several = diff.classes.iter().any(|it| it.after.heap != diff.classes[0].after.heap);
    let class_name = |class: &Class| match has_several && !class.heap.is_empty() {
        true => format!("{} ({})", class.name, class.heap),
        false => class.name.clone(),
    };
    let classes = table(
        CLASSES,
        &shortened(&diff.classes, top),
        class_name,
        &[
            (size("Size", "of its blocks"), |it| Some(it.bytes)),
            (count("Count"), |it| Some(it.count)),
            (size("Unreachable", "nothing points to it"), |it| it.unreachable_bytes),
        ],
    );
    let holders = table(
        "Largest containers",
        &diff.holders[..top.min(diff.holders.len())],
        |it| format!("{}: {}", it.path, it.describe()),
        &[
            (size("Size", "with its items, estimated"), |it| Some(it.bytes)),
            (count("Length"), |it| Some(it.length)),
        ],
    );
    let sites = table(
        "The runtime's heap profile",
        &diff.sites[..top.min(diff.sites.len())],
        |site| {
            let frames = code::fold(&site.stack).frames.into_iter().take(3).map(code::place);
            Vec::from_iter(frames).join(" < ")
        },
        &[(size("Size", "estimated"), |it| Some(it.bytes)), (count("Count"), |it| Some(it.count))],
    );
    [heaps, classes, holders, sites].into_iter().filter(|table| !table.rows.is_empty()).collect()
}

fn heap_name(heap: &Heap) -> String {
    let within = heap.within.as_ref().map(|outer| format!(", within {outer}"));
    let mark = match heap.resident.or(heap.used) {
        None => " (not read)",
        _ if heap.estimated => " (estimated)",
        _ => "",
    };
    format!("{}{}{mark}", heap.kind, within.unwrap_or_default())
}

/// Leaves out the columns that have no figure.
fn table<T>(
    title: &'static str,
    entries: &[Change<T>],
    name: impl Fn(&T) -> String,
    fields: &[Field<T>],
) -> Table {
    let has_figures = |(_, read): &&Field<T>| entries.iter().any(|it| read(&it.after).is_some());
    let fields = Vec::from_iter(fields.iter().filter(has_figures));
    let row = |entry: &Change<T>| {
        let figures = fields.iter().map(|(_, read)| entry.figure(read).known());
        (printable(&name(&entry.after)), figures.collect())
    };
    let columns = fields.iter().map(|(column, _)| *column).collect();
    Table { title, columns, rows: entries.iter().map(row).collect() }
}

/// The first `top` and a few more that have much unreachable memory, then the sum of the others.
fn shortened(classes: &[Change<Class>], top: usize) -> Vec<Change<Class>> {
    let lost = |class: &Change<Class>| class.after.unreachable_bytes.unwrap_or(0);
    let least_lost = classes.iter().map(lost).fold(0, u64::saturating_add) / 10;
    let (mut listed, mut others) = (Vec::new(), 0);
    let mut sums = Pair::same(Class::default());
    for (index, class) in classes.iter().enumerate() {
        if index < top || lost(class) > least_lost.max(64 << 10) {
            listed.push(class.clone());
            continue;
        }
        others += 1;
        let before = class.before.as_ref().unwrap_or(&class.after);
        sums.before.absorb(before);
        sums.after.absorb(&class.after);
    }
    let after = Class { name: format!("({others} more classes)"), ..sums.after };
    listed.extend((others > 0).then_some(Change { before: Some(sums.before), after }));
    listed
}
