//! The columns of each view, and its rows.

use std::cmp::Ordering;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::history::History;
use crate::model::diff::Pair;
use crate::model::printable;
use crate::model::scale::{human, human_delta};
use crate::model::site::{Site, SiteKind, Verdict};
use crate::model::snapshot::{Category, MallocState, Process, builtin};

pub struct Column {
    pub title: &'static str,
    /// None for the name, which takes the room that is left.
    pub width: Option<u16>,
}

pub const fn column(title: &'static str, width: u16) -> Column {
    Column { title, width: Some(width) }
}

pub const GROWTH: Column = column("GROWTH", 9);

pub const PROCESS_COLUMNS: &[Column] = &[
    column("PID", 7),
    Column { title: "COMMAND", width: None },
    column("LEVEL", 7),
    column("RESIDENT", 9),
    column("COMMITTED", 10),
    column("PEAK", 8),
    GROWTH,
];

pub const CATEGORY_COLUMNS: &[Column] = &[
    Column { title: "CATEGORY", width: None },
    column("RESIDENT", 9),
    column("MALLOC", 8),
    column("PEAK", 8),
    column("MMAP", 8),
    column("PEAK", 8),
    GROWTH,
];

pub const SITE_COLUMNS: &[Column] = &[
    Column { title: "SITE", width: None },
    column("VERDICT", 9),
    column("LIVE", 8),
    column("BLOCKS", 8),
    column("PEAK", 8),
    GROWTH,
];

/// The key of a process's total among its categories.
pub const TOTAL: u64 = 0;

pub struct Row<'a> {
    /// The same from one reading to the next.
    pub key: u64,
    pub cells: Vec<Cell>,
    pub process: &'a Process,
    pub category: Option<&'a str>,
    pub site: Option<&'a Site>,
    /// Where its readings are, and under which key.
    pub trend: (&'a History, u64),
    /// What it takes in RAM, roughly: the order that a view opens in.
    pub size: u64,
    pub alarming: bool,
}

pub struct Cell {
    pub text: String,
    /// None for words.
    number: Option<i128>,
}

impl Cell {
    pub fn words(text: &str) -> Self {
        Self { text: printable(text), number: None }
    }

    pub fn size(bytes: Option<u64>, mark: &str) -> Self {
        let text = bytes.map_or("-".into(), |bytes| format!("{mark}{}", human(bytes)));
        Self { text, number: Some(bytes.map_or(-1, i128::from)) }
    }

    pub fn count(count: u64, mark: &str) -> Self {
        // Never cut off in a narrow column.
        let text = match count {
            ..10_000_000 => format!("{mark}{count}"),
            _ => format!("{mark}{}M", count / 1_000_000),
        };
        Self { text, number: Some(count.into()) }
    }

    fn growth(history: &History, key: u64, mark: &str) -> Self {
        Self::change(history.growth(key), mark)
    }

    pub fn change(bytes: Pair<u64>, mark: &str) -> Self {
        Self {
            text: format!("{mark}{}", human_delta(bytes.before, bytes.after)),
            number: Some(bytes.delta()),
        }
    }

    /// Numbers run from the largest, words from A.
    pub fn order(&self, other: &Self) -> Ordering {
        other.number.cmp(&self.number).then_with(|| self.text.cmp(&other.text))
    }
}

pub fn key(identity: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    identity.hash(&mut hasher);
    hasher.finish()
}

pub fn process_key(process: &Process) -> u64 {
    key((process.pid, process.started_at))
}

pub fn site_key(site: &Site) -> u64 {
    let places = site.stack.iter().map(|it| (&it.module, it.source_position().ok_or(it.offset)));
    let places = Vec::from_iter(places);
    key((site.kind, &site.category, &site.label, places))
}

/// `~` before a malloc figure that is estimated, frozen or partial.
fn mark(process: &Process) -> &'static str {
    match process.malloc_state {
        MallocState::Estimated | MallocState::Frozen | MallocState::Partial => "~",
        MallocState::Exact | MallocState::Untraced => "",
    }
}

pub fn process<'a>(process: &'a Process, history: &'a History) -> Row<'a> {
    let total = &process.total.usage;
    let level = if process.exited { "exited".into() } else { process.level.to_string() };
    Row {
        key: process_key(process),
        cells: vec![
            Cell::count(process.pid.into(), ""),
            Cell::words(process.title.as_ref().unwrap_or(&process.comm)),
            Cell::words(&level),
            Cell::size(process.total.resident, ""),
            Cell::size(Some(total.committed), ""),
            Cell::size(Some(total.mmap.peak_committed), ""),
            Cell::growth(history, TOTAL, ""),
        ],
        process,
        category: None,
        site: None,
        trend: (history, TOTAL),
        size: process.total.resident.unwrap_or(total.committed),
        alarming: !process.lost.is_empty(),
    }
}

pub fn category<'a>(process: &'a Process, category: &'a Category, history: &'a History) -> Row<'a> {
    let (key, usage) = (key(&category.name), &category.usage);
    let uses_malloc = usage.malloc.peak_bytes.is_some_and(|peak| peak > 0);
    let malloc = |bytes: Option<u64>| Cell::size(bytes.filter(|_| uses_malloc), mark(process));
    let mmap = |bytes: Option<u64>| Cell::size(bytes.filter(|_| usage.mmap.peak_committed > 0), "");
    let rests_on_malloc = uses_malloc || category.name == builtin::ALLOCATOR;
    Row {
        key,
        cells: vec![
            Cell::words(&category.name),
            mmap(usage.mmap.resident),
            malloc(usage.malloc.bytes),
            malloc(usage.malloc.peak_bytes),
            mmap(Some(usage.mmap.committed)),
            mmap(Some(usage.mmap.peak_committed)),
            Cell::growth(history, key, if rests_on_malloc { mark(process) } else { "" }),
        ],
        process,
        category: Some(&category.name),
        site: None,
        trend: (history, key),
        size: usage
            .mmap
            .resident
            .unwrap_or(usage.mmap.committed)
            .saturating_add(usage.malloc.bytes.unwrap_or(0)),
        alarming: false,
    }
}

pub fn site<'a>(process: &'a Process, site: &'a Site, history: &'a History) -> Row<'a> {
    let key = site_key(site);
    let (mark, blocks) = match site.kind {
        SiteKind::Malloc => {
            (mark(process), Cell::count(site.usage.malloc.count.unwrap_or(0), mark(process)))
        }
        SiteKind::Mmap => ("", Cell::words("mmap")),
    };
    Row {
        key,
        cells: vec![
            Cell::words(&site.caption()),
            Cell::words(site.verdict.map_or("", Verdict::name)),
            Cell::size(Some(site.live_bytes()), mark),
            blocks,
            Cell::size(Some(site.peak_bytes()), if site.peak_is_lower_bound { ">=" } else { mark }),
            Cell::growth(history, key, mark),
        ],
        process,
        category: Some(&site.category),
        site: Some(site),
        trend: (history, key),
        size: site.live_bytes(),
        alarming: site.verdict == Some(Verdict::Leak),
    }
}
