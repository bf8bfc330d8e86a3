//! One process, or its change, as every part of the page sees it.

use jiff::Timestamp;

use crate::model::diff::{CategoryDiff, Pair, ProcessDiff};
use crate::model::printable;
use crate::model::snapshot::{Category, builtin};
use crate::model::usage::Usage;
use crate::render::estimates::Spread;
use crate::render::{View, remarks};

/// Categories that get size classes and a survival curve.
const MAX_MALLOC_USERS: usize = 12;

/// `Allocator` without the blocks that other categories are charged for.
pub const ALLOCATOR_REST: &str = "Allocator, less live blocks";

pub struct Section<'a> {
    pub compared: &'a ProcessDiff<'a>,
    /// When the earlier snapshot of a diff was taken.
    pub baseline: Option<Timestamp>,
    pub now: Timestamp,
    pub top: usize,
    pub view: View,
    /// One flame graph's share of the page.
    pub flame_bytes: usize,
}

impl<'a> Section<'a> {
    pub fn is_diff(&self) -> bool {
        self.baseline.is_some()
    }

    /// A program that has exited has freed most of what it held, so its peaks say more.
    pub fn leads_with_peaks(&self) -> bool {
        self.compared.process.exited && !self.is_diff()
    }

    pub fn has_sites(&self) -> bool {
        if self.is_diff() {
            self.compared.sites.is_some()
        } else {
            self.compared.process.sites.is_some()
        }
    }

    pub fn has_malloc(&self) -> bool {
        self.compared.total.after.malloc.bytes.is_some()
    }

    pub fn name(&self) -> String {
        printable(&format!("{} ({})", self.compared.process.comm, self.compared.process.pid))
    }

    pub fn status(&self) -> String {
        let process = self.compared.process;
        let facts = [remarks::status(process, self.now)].into_iter();
        let facts =
            facts.chain(remarks::facts(process).map(|(topic, fact)| format!("{topic}: {fact}")));
        printable(&facts.collect::<Vec<_>>().join(" · "))
    }

    pub fn warning(&self) -> Option<String> {
        remarks::losses(self.compared.process).map(|losses| printable(&losses))
    }

    pub fn notes(&self) -> Vec<String> {
        let caveats = remarks::caveats(self.compared.process, self.now);
        self.compared.notices.iter().chain(&caveats).map(|note| printable(note)).collect()
    }

    /// Follows the title of whatever rests on inexact malloc figures.
    pub fn mark(&self) -> String {
        remarks::mark(self.compared.malloc_state())
    }

    /// Follows the title of what a diff cannot count from its baseline.
    pub fn whole_trace(&self) -> &'static str {
        if self.is_diff() { ", over the whole trace" } else { "" }
    }

    /// The name under which a category's `committed` is shown. Plain `Allocator` means its mappings.
    pub fn holder_name(&self, category: &str) -> String {
        let is_net = category == builtin::ALLOCATOR && self.has_malloc();
        printable(if is_net { ALLOCATOR_REST } else { category })
    }

    pub fn malloc_users(&self) -> impl Iterator<Item = &'a Category> + use<'a> {
        self.compared.process.malloc_users().into_iter().take(MAX_MALLOC_USERS)
    }

    /// The spread of sampled malloc figures; in a diff, of both sides together.
    pub fn spread(&self, bytes: Pair<u64>, count: Pair<u64>) -> Spread {
        let gaps = self.compared.sides.map(|side| side.and_then(|process| process.sample_bytes));
        let after = Spread::of(bytes.after, count.after, gaps.after);
        if !self.is_diff() {
            return after;
        }
        after.plus(Spread::of(bytes.before, count.before, gaps.before))
    }

    pub fn live_spread(&self, usage: &Pair<Usage>) -> Spread {
        let bytes = usage.map(|usage| usage.malloc.bytes.unwrap_or(0));
        self.spread(bytes, usage.map(|usage| usage.malloc.count.unwrap_or(0)))
    }

    /// By size class where there are any, since a mean size hides a single sample of small blocks.
    pub fn category_spread(&self, category: &CategoryDiff) -> Spread {
        let process = self.compared.process;
        let found = process.categories.iter().find(|it| it.name == category.name);
        let classes = found.filter(|_| !self.is_diff()).into_iter().flat_map(|it| &it.size_classes);
        let spreads = classes.map(|it| Spread::of(it.bytes, it.count, process.sample_bytes));
        spreads.reduce(Spread::plus).unwrap_or_else(|| self.live_spread(&category.usage))
    }

    pub fn total_spread(&self) -> Spread {
        let spreads = self.compared.categories.iter().map(|it| self.category_spread(it));
        spreads.fold(Spread::default(), Spread::plus)
    }

    pub fn peak_spread(&self, usage: &Usage) -> Spread {
        let (bytes, count) = (usage.malloc.peak_bytes, usage.malloc.peak_count);
        Spread::of(bytes.unwrap_or(0), count.unwrap_or(0), self.compared.process.sample_bytes)
    }
}
