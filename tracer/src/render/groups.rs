//! Sites summed by library or by package.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::view::{Sort, View};
use crate::model::snapshot::Process;

#[derive(Default)]
pub struct Group<'a> {
    pub name: Cow<'a, str>,
    pub sites: usize,
    pub live: u64,
    /// The sum of its sites' peaks, which need not have come at once.
    pub peak: u64,
    pub allocated: u64,
    pub growth: u64,
}

/// In the order of `view.sort`. The allocator's mappings are left out where malloc's sites hold them.
pub fn of(process: &Process, view: View) -> Vec<Group<'_>> {
    let traces_malloc = process.total.usage.malloc.bytes.is_some();
    let mut groups = BTreeMap::<Cow<str>, Group>::new();
    for site in process.sites.iter().flatten().filter(|it| !(traces_malloc && it.backs_malloc())) {
        let name = view.group_by.name(site);
        let group =
            groups.entry(name.clone()).or_insert_with(|| Group { name, ..Group::default() });
        group.sites += 1;
        for (sum, sort) in [
            (&mut group.live, Sort::Live),
            (&mut group.peak, Sort::Peak),
            (&mut group.allocated, Sort::Allocated),
            (&mut group.growth, Sort::Growth),
        ] {
            *sum = sum.saturating_add(sort.weight(site));
        }
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|group| {
        let weight = match view.sort {
            Sort::Live if !process.exited => group.live,
            Sort::Live | Sort::Peak => group.peak,
            Sort::Allocated => group.allocated,
            Sort::Growth => group.growth,
        };
        Reverse((weight, group.peak))
    });
    groups
}
