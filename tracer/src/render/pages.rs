//! Which of the figures beside `resident` say something that it does not.

use crate::model::diff::{Pair, ProcessDiff};
use crate::model::usage::Mmap;

/// Less than this, or than a tenth of the resident size, makes no difference.
const LEAST: u64 = 4 << 20;

pub struct Figure {
    pub name: &'static str,
    pub title: &'static str,
    pub meaning: &'static str,
    read: fn(&Mmap) -> Option<u64>,
}

/// The first two matter only where much is shared.
pub static FIGURES: [Figure; 5] = [
    Figure { name: "pss", title: "PSS", meaning: "shared pages divided", read: |it| it.pss },
    Figure {
        name: "private dirty",
        title: "Private dirty",
        meaning: "written, and its alone",
        read: |it| it.private_dirty,
    },
    Figure { name: "swap", title: "Swap", meaning: "swapped out", read: |it| it.swap },
    Figure {
        name: "lazily freed",
        title: "Lazily freed",
        meaning: "resident until needed",
        read: |it| it.lazy_free,
    },
    Figure { name: "huge", title: "Huge", meaning: "in huge pages", read: |it| it.huge },
];

/// The figures that matter for these mappings, on either side of a diff.
pub fn that_matter(mmap: Pair<Mmap>) -> impl Iterator<Item = (&'static Figure, Pair<u64>)> {
    let shares_much = [mmap.before, mmap.after].iter().any(|side| {
        let sizes = side.resident.zip(side.pss);
        sizes
            .is_some_and(|(resident, pss)| resident.saturating_sub(pss) >= LEAST.max(resident / 10))
    });
    let figures = FIGURES.iter().skip(if shares_much { 0 } else { 2 });
    let figures =
        figures.filter_map(move |it| Some((it, mmap.map(|side| (it.read)(side)).known()?)));
    figures.filter(|(_, bytes)| bytes.larger() != 0)
}

pub fn page_tables(diff: &ProcessDiff) -> Option<Pair<u64>> {
    diff.figure(|process| process.total.page_tables).known().filter(|it| it.larger() >= LEAST / 2)
}
