//! Sets the process's own growth against what is explained, and finds where the rest lies.

use std::collections::BTreeMap;
use std::time::Duration;

use super::groups::Group;
use super::rising::{Doubt, Rising};
use super::runtime::{self, Role};
use super::steps::is_between_steps;
use super::trend::Trend;
use crate::model::finding::{Basis, Finding, FindingKind};
use crate::model::rate::at_rate;
use crate::model::snapshot::{Process, builtin};

/// Less growth than this, in the later half of a trace, is taken for noise.
pub(super) const LEAST_GROWTH: u64 = 1 << 20;

/// Growth that nothing accounts for.
pub(super) struct Remainder<'a> {
    pub bytes: u64,
    /// It came about in this last part of the trace.
    pub duration: Duration,
    /// The category in whose mappings most of it lies.
    pub category: Option<&'a str>,
}

pub(super) struct Accounts<'a> {
    pub process: &'a Process,
    pub groups: &'a [Group<'a>],
    pub rising: &'a [Rising<'a>],
    /// All but the `unexplained` one.
    pub findings: &'a [Finding],
}

impl<'a> Accounts<'a> {
    /// None unless the process was still growing at the end.
    pub fn remainder(&self, trend: &Trend) -> Option<Remainder<'a>> {
        let whole = trend.duration();
        let [all, half, quarter] = [1, 2, 4].map(|part| trend.tail(whole / part).lasting_rise());
        let unexplained = |growth: u64, duration| {
            let explained = self.explained(duration).into_values().fold(0, u64::saturating_add);
            growth.saturating_sub(explained)
        };
        let late = unexplained(half, whole / 2);
        let has_levelled_off = quarter < half / 10 && !is_between_steps(trend);
        if !trend.is_long_enough() || has_levelled_off || late < LEAST_GROWTH.max(half / 4) {
            return None;
        }
        // Far more in the earlier half was a start-up, and would overstate the rate.
        let (bytes, duration) = match unexplained(all.min(trend.rise()), whole) {
            bytes if (late..late.saturating_mul(3)).contains(&bytes) => (bytes, whole),
            _ => (late, whole / 2),
        };
        // Older mappings find their owners in the first seconds, which would look like growth.
        Some(Remainder { bytes, duration, category: self.locate(late, whole / 2) })
    }

    /// The growth in the last `duration` that has a cause, by the category that it is resident in.
    fn explained(&self, duration: Duration) -> BTreeMap<&'a str, u64> {
        // A large block becomes resident only as it is filled, so its size explains nothing.
        let bounded = (self.groups.iter())
            .filter(|it| it.role != Role::Heap && !is_few_blocks(it) && it.history.is_some())
            .filter(|it| it.is_bounded(self.process) && self.rising_of(it).is_none())
            .map(|it| (it.resident_category(), it.with_overhead(it.gained_in(duration))));
        let found = self.findings.iter().map(|finding| self.explained_by(finding, duration));
        let mut explained = BTreeMap::<&str, u64>::new();
        for (category, bytes) in bounded.chain(found).filter(|it| runtime::is_anonymous(it.0)) {
            let sum = explained.entry(category).or_default();
            *sum = sum.saturating_add(bytes);
        }
        explained
    }

    fn explained_by(&self, finding: &'a Finding, duration: Duration) -> (&'a str, u64) {
        let bytes = match (finding.bytes_per_hour, finding.kind, finding.basis) {
            (Some(rate), ..) => at_rate(rate, duration).min(finding.bytes),
            // Only a peak during the trace leaves such a finding.
            (None, FindingKind::Retention, Basis::Traced | Basis::Totals) => finding.bytes,
            (None, ..) => 0,
        };
        let site = finding.sites.first().filter(|_| finding.kind == FindingKind::Leak);
        match site.and_then(|&site| self.rising.iter().find(|it| it.group.has(site))) {
            Some(leak) => (leak.group.resident_category(), leak.group.with_overhead(bytes)),
            None => (finding.category.as_deref().unwrap_or(builtin::UNKNOWN), bytes),
        }
    }

    /// The category that gained the most beyond what is explained, if that is a fair part of `bytes`.
    fn locate(&self, bytes: u64, duration: Duration) -> Option<&'a str> {
        let (process, explained) = (self.process, self.explained(duration));
        let series = &process.timeline.as_ref()?.series;
        let has_resident = series.iter().any(|it| it.resident.iter().flatten().count() > 1);
        let mut changes = BTreeMap::<&str, i128>::new();
        for series in series.iter().filter(|it| runtime::is_anonymous(&it.category)) {
            let trend = Trend::from_timeline(process, |_, point| match has_resident {
                true => *series.resident.get(point)?,
                false => series.committed.get(point).copied(),
            });
            let Some(trend) = trend.map(|it| it.tail(duration)) else { continue };
            let known = explained.get(series.category.as_str()).copied().unwrap_or(0);
            let change = i128::from(trend.last()) - i128::from(trend.first()) - i128::from(known);
            changes.insert(&series.category, change);
        }
        // Memory from before attach that proved to be the allocator's has only changed its name.
        let change = |name| changes.get(name).copied().unwrap_or(0);
        let renamed = change(builtin::ALLOCATOR).min(-change(builtin::UNKNOWN)).max(0);
        changes.entry(builtin::ALLOCATOR).and_modify(|change| *change -= renamed);
        changes.entry(builtin::UNKNOWN).and_modify(|change| *change += renamed);
        // A runtime's heap is in two categories: its mappings from before attach, and the later ones.
        let in_heap = |name: &str| runtime::heap(process, name).is_some();
        let heap: i128 = changes.iter().filter(|it| in_heap(it.0)).map(|it| it.1).sum();
        let weighed =
            changes.iter().map(|(&name, &own)| (if in_heap(name) { heap } else { own }, own, name));
        weighed.max().filter(|it| it.0 >= i128::from(bytes / 4)).map(|it| it.2)
    }

    /// The entry of `rising` that has the group's largest site.
    pub fn rising_of(&self, group: &Group) -> Option<&'a Rising<'a>> {
        self.rising.iter().find(|it| it.group.has(group.members[0].0))
    }

    /// The group, not found to leak, that gained enough to hold most of the remainder.
    pub fn holder(&self, remainder: &Remainder) -> Option<&'a Group<'a>> {
        let gained = |group: &Group| match is_few_blocks(group) {
            true => group.bytes,
            false => group.with_overhead(group.gained_in(remainder.duration)),
        };
        let turns_over =
            |it: &Group| self.rising_of(it).is_some_and(|it| it.doubt == Some(Doubt::Turnover));
        // A block that stands still is blamed only if no blocks that came since could be the cause.
        let newer_blocks = |group: &Group| -> u64 {
            let beside = self.groups.iter().filter(|it| it.is_malloc() && !is_few_blocks(it));
            let beside = beside.filter(|it| it.resident_category() == group.resident_category());
            let bounded = beside.filter(|it| self.rising_of(it).is_none());
            bounded.map(|it| it.gained_in(remainder.duration)).fold(0, u64::saturating_add)
        };
        let is_open = |group: &&Group| match self.rising_of(group) {
            // Both ends of a growing queue are in the heap; only the newer was seen allocated.
            Some(_) if turns_over(group) => remainder.category.is_some(),
            Some(rising) => rising.doubt.is_some(),
            // Too few samples name nobody.
            None if group.estimate().is_some() => false,
            None if is_few_blocks(group) => newer_blocks(group) < remainder.bytes,
            None => !group.is_bounded(self.process),
        };
        (self.groups.iter())
            .filter(|it| it.role != Role::Heap && gained(it) >= remainder.bytes / 2)
            .filter(|it| remainder.category.is_none_or(|name| name == it.resident_category()))
            .filter(is_open)
            .max_by_key(|it| (!turns_over(it), gained(it)))
    }
}

pub(super) fn is_few_blocks(group: &Group) -> bool {
    group.is_malloc()
        && group.estimate().is_none()
        && (1..=4).contains(&group.blocks())
        && group.bytes >= LEAST_GROWTH
}
