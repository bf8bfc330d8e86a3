//! What the page says about one process.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::charts::{self, Chart, MAX_CHARTS, SizeTable, share};
use super::flame::Flame;
use crate::model::diff::{Pair, ProcessDiff};
use crate::model::scale::{human, human_delta};
use crate::model::site::Site;
use crate::model::snapshot::Category;
use crate::model::usage::Usage;
use crate::model::{printable, verdict};
use crate::render::remarks;

/// Bars in a chart; the rest are summed.
const MAX_BARS: usize = 8;

pub struct Section<'a> {
    pub books: &'a ProcessDiff<'a>,
    pub is_diff: bool,
    pub now: Timestamp,
    pub top: usize,
    pub flame: Option<Flame>,
}

/// A figure with its signed change, which is empty when there is none.
pub struct Cell {
    pub value: String,
    pub change: String,
}

pub struct Bar {
    pub name: String,
    pub percent: f64,
    pub cell: Cell,
}

pub struct SiteCard {
    pub cell: Cell,
    pub owner: String,
    pub caption: String,
    pub evidence: String,
    pub frames: Vec<String>,
}

pub fn change(bytes: Pair<u64>) -> String {
    if bytes.delta() == 0 { String::new() } else { human_delta(bytes.before, bytes.after) }
}

impl Cell {
    fn size(bytes: Pair<u64>) -> Self {
        Self { value: human(bytes.after), change: change(bytes) }
    }

    fn count(count: Pair<u64>) -> Self {
        let change =
            if count.delta() == 0 { String::new() } else { format!("{:+}", count.delta()) };
        Self { value: count.after.to_string(), change }
    }

    pub fn grew(&self) -> bool {
        self.change.starts_with('+')
    }
}

impl<'a> Section<'a> {
    pub fn name(&self) -> String {
        printable(&format!("{} ({})", self.books.process.comm, self.books.process.pid))
    }

    pub fn status(&self) -> String {
        let process = self.books.process;
        let facts = [remarks::status(process, self.now)].into_iter();
        let facts =
            facts.chain(remarks::facts(process).map(|(topic, fact)| format!("{topic}: {fact}")));
        printable(&facts.collect::<Vec<_>>().join(" · "))
    }

    pub fn warning(&self) -> Option<String> {
        remarks::losses(self.books.process).map(|losses| printable(&losses))
    }

    pub fn notes(&self) -> Vec<String> {
        let caveats = remarks::caveats(self.books.process, self.now);
        self.books.notices.iter().chain(&caveats).map(|note| printable(note)).collect()
    }

    /// Follows the title of whatever rests on inexact malloc figures.
    pub fn mark(&self) -> String {
        remarks::mark(self.books.malloc_state())
    }

    pub fn tiles(&self) -> Vec<(String, Cell)> {
        let (books, total) = (self.books, &self.books.total);
        let size = |bytes: Pair<Option<u64>>| bytes.known().map(Cell::size);
        let count = |count: Pair<Option<u64>>| count.known().map(Cell::count);
        let tiles = [
            ("Resident", size(books.figure(|p| p.total.resident))),
            ("Committed", size(total.map(|usage| Some(usage.committed)))),
            (&format!("Malloc{}", self.mark()), size(total.map(|usage| usage.malloc.bytes))),
            ("Unreconciled", books.figure(|p| p.total.unreconciled).or_zero().map(Cell::size)),
            ("Threads", count(books.figure(|p| p.threads))),
            ("Instance classes", count(books.figure(|p| Some(p.classes?.instance)))),
            ("Array classes", count(books.figure(|p| p.classes?.array))),
            ("Metadata used", size(books.figure(|p| Some(p.jvm.as_ref()?.metadata?.used)))),
            ("Class space used", size(books.figure(|p| Some(p.jvm.as_ref()?.class_space?.used)))),
        ];
        tiles.into_iter().filter_map(|(name, cell)| Some((name.to_owned(), cell?))).collect()
    }

    pub fn resident_bars(&self) -> Vec<Bar> {
        self.bars(|usage| usage.mmap.resident)
    }

    pub fn malloc_bars(&self) -> Vec<Bar> {
        self.bars(|usage| usage.malloc.bytes)
    }

    /// By size, and in a diff by the size of the change.
    fn bars(&self, read: fn(&Usage) -> Option<u64>) -> Vec<Bar> {
        let length = |bytes: Pair<u64>| {
            if self.is_diff { bytes.before.abs_diff(bytes.after) } else { bytes.after }
        };
        let mut rows: Vec<(String, Pair<u64>)> = (self.books.categories.iter())
            .filter_map(|category| {
                Some((printable(category.name), category.usage.map(read).known()?))
            })
            .filter(|&(_, bytes)| length(bytes) > 0)
            .collect();
        rows.sort_by_key(|&(_, bytes)| Reverse(length(bytes)));
        if rows.len() > MAX_BARS {
            let mut rest = (format!("{} others", rows.len() - MAX_BARS + 1), Pair::default());
            rows.drain(MAX_BARS - 1..).for_each(|(_, bytes)| rest.1.add(bytes));
            rows.push(rest);
        }
        let longest = rows.iter().map(|&(_, bytes)| length(bytes)).fold(0, u64::max);
        let bar = |(name, bytes)| Bar {
            name,
            percent: share(length(bytes), longest),
            cell: Cell::size(bytes),
        };
        rows.into_iter().map(bar).collect()
    }

    pub fn suspects(&self) -> Vec<SiteCard> {
        let suspects = self.books.sides.after.map(verdict::suspects).unwrap_or_default();
        suspects
            .into_iter()
            .take(self.top)
            .map(|site| card(site, Pair::same(site.live_bytes())))
            .collect()
    }

    pub fn no_suspects(&self) -> String {
        match self.books.process.sites {
            Some(_) => remarks::no_suspects(self.books.process),
            None => "not looked for; that takes --level detail".into(),
        }
    }

    /// The largest sites, and in a diff those that changed most.
    pub fn sites(&self) -> Vec<SiteCard> {
        if self.is_diff {
            let changed =
                self.books.sites.iter().flatten().filter(|diff| diff.live_bytes().delta() != 0);
            return changed.take(self.top).map(|diff| card(diff.site, diff.live_bytes())).collect();
        }
        let held = self
            .books
            .process
            .sites
            .iter()
            .flatten()
            .filter(|site| site.live_bytes() > 0 && !site.backs_malloc());
        held.take(self.top).map(|site| card(site, Pair::same(site.live_bytes()))).collect()
    }

    pub fn timeline(&self) -> Vec<Chart> {
        charts::timeline(self.books.process)
    }

    /// The total, then every category with a figure. None is a figure that is zero throughout or was not measured.
    pub fn table(&self) -> Vec<(String, [Option<Cell>; 9])> {
        let row = |name: &str, usage: &Pair<Usage>| {
            let figure = |read: fn(&Usage) -> Option<u64>| {
                usage.map(read).known().filter(|f| f.larger() > 0)
            };
            let peak = |peak: u64| (peak > 0).then(|| Cell::size(Pair::same(peak)));
            let cells = [
                figure(|usage| usage.mmap.resident).map(Cell::size),
                figure(|usage| Some(usage.committed)).map(Cell::size),
                figure(|usage| Some(usage.reserved)).map(Cell::size),
                figure(|usage| usage.malloc.bytes).map(Cell::size),
                figure(|usage| usage.malloc.count).map(Cell::count),
                peak(usage.after.malloc.peak_bytes.unwrap_or(0)),
                figure(|usage| Some(usage.mmap.committed)).map(Cell::size),
                peak(usage.after.mmap.peak_committed),
                figure(|usage| Some(usage.arena.map_or(0, |arena| arena.bytes))).map(Cell::size),
            ];
            (printable(name), cells)
        };
        let categories =
            self.books.categories.iter().map(|category| row(category.name, &category.usage));
        [row("Total", &self.books.total)]
            .into_iter()
            .chain(categories.filter(|(_, cells)| cells.iter().any(Option::is_some)))
            .collect()
    }

    pub fn size_tables(&self) -> Vec<SizeTable<'a>> {
        self.malloc_users()
            .filter_map(|user| charts::sizes(&user.name, &user.size_classes))
            .collect()
    }

    pub fn survival(&self) -> Vec<Chart> {
        self.malloc_users()
            .filter_map(|user| charts::survival(&user.name, user.ages.as_ref()?))
            .collect()
    }

    fn malloc_users(&self) -> impl Iterator<Item = &'a Category> {
        self.books.process.malloc_users().into_iter().take(MAX_CHARTS)
    }
}

fn card(site: &Site, bytes: Pair<u64>) -> SiteCard {
    let frames = site.stack.iter().map(|frame| frame.describe()).chain(site.gap());
    SiteCard {
        cell: Cell::size(bytes),
        owner: printable(&format!("by {} in {}", site.kind.name(), site.category)),
        caption: printable(&site.caption()),
        evidence: printable(&site.judgement().filter(|_| bytes.after > 0).unwrap_or_default()),
        frames: frames.map(|frame| printable(&frame)).collect(),
    }
}
