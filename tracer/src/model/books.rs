//! A process's totals and categories. Totals come from mappings alone, and the categories add up to them.

use std::cmp::Reverse;

use super::pages::Pages;
use super::regions::Tally;
use super::snapshot::{Category, Total, builtin};
use super::usage::{Malloc, Mmap, Usage};

impl Mmap {
    pub fn new(tally: Tally, resident: Option<u64>) -> Self {
        let Tally { reserved, committed, peak_committed, .. } = tally;
        Self { reserved, committed, peak_committed, resident, ..Self::default() }
    }

    /// `pages` is None where they were not read.
    pub(crate) fn with_pages(tally: Tally, pages: Option<Pages>) -> Self {
        Self {
            pss: pages.map(|it| it.pss),
            private_dirty: pages.map(|it| it.private_dirty),
            swap: pages.map(|it| it.swap),
            lazy_free: pages.map(|it| it.lazy_free),
            huge: pages.map(|it| it.transparent_huge + it.hugetlb()),
            hugetlb: pages.map(Pages::hugetlb),
            ..Self::new(tally, pages.map(|it| it.resident))
        }
    }
}

impl Usage {
    /// Sets `reserved` and `committed` to the malloc bytes plus the mappings.
    pub fn add_up(&mut self) {
        let malloc = self.malloc.bytes.unwrap_or(0);
        (self.reserved, self.committed) =
            (self.mmap.reserved + malloc, self.mmap.committed + malloc);
    }
}

/// Fills in the sums of categories that have their malloc and mmap figures, and sorts them.
///
/// `total` has the peaks and the mappings; its malloc counters become the categories' sums.
pub fn balance(categories: &mut [Category], mut total: Usage) -> Total {
    let sum = |figure: fn(&Malloc) -> Option<u64>| {
        figure(&total.malloc)?;
        Some(categories.iter().filter_map(|it| figure(&it.usage.malloc)).sum())
    };
    let bytes = sum(|it| it.bytes);
    total.malloc = Malloc {
        bytes,
        count: sum(|it| it.count),
        allocations: sum(|it| it.allocations),
        allocated_bytes: sum(|it| it.allocated_bytes),
        peak_bytes: total.malloc.peak_bytes.max(bytes),
        ..total.malloc
    };
    (total.reserved, total.committed) = (total.mmap.reserved, total.mmap.committed);

    let mut unreconciled = bytes.unwrap_or(0);
    for Category { name, usage, .. } in categories.iter_mut() {
        usage.add_up();
        if name == builtin::ALLOCATOR {
            let live = bytes.unwrap_or(0);
            unreconciled = live.saturating_sub(usage.committed);
            usage.reserved = usage.reserved.saturating_sub(live);
            usage.committed = usage.committed.saturating_sub(live);
        }
    }
    categories.sort_by_cached_key(|it| {
        (Reverse((it.usage.committed, it.usage.reserved)), it.name.clone())
    });
    let unreconciled = (unreconciled != 0).then_some(unreconciled);
    Total { resident: total.mmap.resident, usage: total, unreconciled, ..Total::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn books(malloc_bytes: u64) -> (Vec<(u64, u64)>, Option<u64>) {
        let usage = |bytes, reserved, committed| Usage {
            malloc: Malloc { bytes: Some(bytes), ..Malloc::ZERO },
            mmap: Mmap { reserved, committed, ..Mmap::default() },
            ..Usage::default()
        };
        let category =
            |name: &str, usage| Category { name: name.into(), usage, ..Category::default() };
        let mut categories = vec![
            category(builtin::ALLOCATOR, usage(0, 1000, 100)),
            category("library", usage(malloc_bytes, 7, 5)),
        ];
        let total = balance(&mut categories, usage(0, 1007, 105));
        let sums = categories.iter().map(|it| (it.usage.reserved, it.usage.committed));
        (sums.collect(), total.unreconciled)
    }

    #[test]
    fn the_allocator_is_net_of_live_blocks_and_never_negative() {
        assert_eq!(books(60), (vec![(67, 65), (940, 40)], None));
        assert_eq!(books(130), (vec![(137, 135), (870, 0)], Some(30)));
    }
}
