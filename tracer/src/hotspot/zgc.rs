//! ZGC's heap: a file in memory, mapped piece by piece into a reservation far from all else. Before
//! its generational mode there are three such views of the same pages.

use std::ops::Range;

use crate::process::Mapping;

/// Views that have aliases lie at powers of two from here up.
const LOWEST_VIEW: u64 = 1 << 42;

/// Where further views begin, if `address` is in the first view of a Java heap.
pub fn first_alias(address: u64) -> Option<u64> {
    (address >= LOWEST_VIEW).then(|| 2 << address.ilog2())
}

/// In address order.
pub fn zgc_views(mappings: &[Mapping]) -> Vec<Range<u64>> {
    let is_heap = |it: &Mapping| it.shared && it.path().to_string_lossy().contains("java_heap");
    let in_view = |it: &Mapping| is_heap(it) || (it.name.is_empty() && !it.accessible);
    let runs = mappings.chunk_by(|a, b| a.range.end == b.range.start && in_view(a) && in_view(b));
    let views = runs.filter(|run| run.iter().any(is_heap));
    views.map(|run| run[0].range.start..run[run.len() - 1].range.end).collect()
}
