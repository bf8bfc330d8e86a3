//! A process's sites, weighed and grouped as `--sort` and `--group-by` say.

use std::borrow::Cow;
use std::cmp::Reverse;

use super::section::Section;
use crate::model::diff::Pair;
use crate::model::site::{Site, SiteKind};
use crate::render::Sort;
use crate::render::estimates::Spread;
use crate::render::stacks::{self, Stack};

/// What one flame graph and one list of sites are drawn from.
pub struct Weights<'a> {
    pub title: &'static str,
    /// What a frame's width stands for.
    pub meaning: &'static str,
    /// Heaviest first, and in a diff the largest change first. No byte is in two of them.
    pub stacks: Vec<Weighed<'a>>,
}

pub struct Weighed<'a> {
    pub site: &'a Site,
    pub group: Cow<'a, str>,
    pub bytes: Pair<u64>,
    pub spread: Spread,
    /// The site still holds something, so its verdict is current.
    pub is_live: bool,
    pub is_lower_bound: bool,
}

/// One for `--sort`. After an exit the peaks come ahead of what was left. A diff weighs live bytes.
pub fn of<'a>(section: &Section<'a>) -> Vec<Weights<'a>> {
    let sorts = match section.view.sort {
        _ if !section.has_sites() => vec![],
        Sort::Live if section.leads_with_peaks() => vec![Sort::Peak, Sort::Live],
        _ if section.is_diff() => vec![Sort::Live],
        sort => vec![sort],
    };
    sorts.into_iter().map(|sort| weights(section, sort)).collect()
}

fn weights<'a>(section: &Section<'a>, sort: Sort) -> Weights<'a> {
    let (title, meaning) = match sort {
        Sort::Live if section.leads_with_peaks() => ("Memory left at exit", "what it never freed"),
        Sort::Live => ("Live memory", "what it holds"),
        Sort::Peak => (
            "Peak memory",
            "its sites' peaks together, though they may have come at different times",
        ),
        Sort::Allocated => ("Memory allocated", "all that it allocated, freed or not"),
        Sort::Growth => ("Growth", "what it gained and kept while traced"),
    };
    let all = match section.is_diff() {
        true => stacks::of_diff(section.compared),
        false => stacks::of_process(section.compared.process),
    };
    let mut stacks = Vec::from_iter(all.iter().filter_map(|stack| weigh(section, sort, stack)));
    stacks.sort_by_key(|stack| Reverse((stack.bytes.delta().abs(), stack.bytes.after)));
    Weights { title, meaning, stacks }
}

/// None if it weighs nothing.
fn weigh<'a>(section: &Section, sort: Sort, stack: &Stack<'a>) -> Option<Weighed<'a>> {
    let site = stack.site?;
    let bytes = if section.is_diff() { stack.live_bytes() } else { Pair::same(sort.weight(site)) };
    let spread = match (sort, site.kind) {
        (_, SiteKind::Mmap) => Spread::of(bytes.larger(), 1, None),
        (Sort::Peak, _) => section.peak_spread(&site.usage),
        (Sort::Allocated, _) => {
            section.spread(bytes, stack.usage.map(|usage| usage.malloc.allocations.unwrap_or(0)))
        }
        (Sort::Live | Sort::Growth, _) => match site.estimate {
            Some(estimate) => Spread::of_bursts(bytes.after, estimate),
            None => section.live_spread(&stack.usage),
        },
    };
    let is_live = stack.live_bytes().after > 0;
    let group = || section.view.group_by.name(site);
    let is_lower_bound = sort == Sort::Peak && site.peak_is_lower_bound;
    (bytes.larger() > 0).then(|| Weighed {
        site,
        group: group(),
        bytes,
        spread,
        is_live,
        is_lower_bound,
    })
}
