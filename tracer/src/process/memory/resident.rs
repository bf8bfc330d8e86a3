//! Finds the resident pages of ranges whose size the target decides.

use std::ops::Range;

use super::budget::Budget;
use super::read::Memory;
use crate::process::Mapping;

/// The resident runs of a range of any size, until the budget is spent.
pub fn resident_runs<'a>(
    memory: &'a dyn Memory,
    range: Range<u64>,
    budget: &'a Budget,
) -> impl Iterator<Item = Range<u64>> {
    let pieces = pieces(range, 16 << 20).take_while(|_| !budget.is_spent());
    pieces.flat_map(|piece| memory.resident_runs(piece))
}

pub fn resident(memory: &dyn Memory, range: Range<u64>, budget: &Budget) -> u64 {
    resident_runs(memory, range, budget).map(|run| run.end - run.start).sum()
}

pub fn pieces(range: Range<u64>, size: u64) -> impl Iterator<Item = Range<u64>> {
    range.clone().step_by(size as usize).map(move |start| start..(start + size).min(range.end))
}

/// The parts of `range` that lie in the accessible ones of the sorted `mappings`.
pub fn accessible_parts(
    range: Range<u64>,
    mappings: &[Mapping],
) -> impl Iterator<Item = Range<u64>> {
    let Range { start, end } = range;
    let first = mappings.partition_point(|it| it.range.end <= start);
    let around = mappings[first..].iter().take_while(move |it| it.range.start < end);
    around
        .filter(|it| it.accessible)
        .map(move |it| it.range.start.max(start)..it.range.end.min(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_cut_to_what_is_mapped() {
        let mappings = [(0..4, true), (4..8, true), (8..12, false), (16..24, true), (24..28, true)]
            .map(|(range, accessible)| Mapping { range, accessible, ..Mapping::default() });
        assert_eq!(Vec::from_iter(accessible_parts(6..20, &mappings)), [6..8, 16..20]);
    }
}
