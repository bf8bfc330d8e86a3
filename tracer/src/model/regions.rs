//! Who owns which addresses, with running totals and peaks.

use std::collections::HashMap;
use std::ops::Range;

use rangemap::RangeMap;
use tracer_common::owner::Owner;

/// An owner, and the site that made the mapping, or 0.
pub type Source = (Owner, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    pub owner: Owner,
    pub site: u64,
    pub committed: bool,
}

impl Label {
    pub fn source(self) -> Source {
        (self.owner, self.site)
    }
}

pub type Piece = (Range<u64>, Label);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub reserved: u64,
    pub committed: u64,
    pub peak_committed: u64,
    /// The lowest `committed` since [`Regions::take_floors`].
    floor: u64,
    /// The total's peak at the last change, and `committed` at the moment of that peak.
    at_peak: (u64, u64),
}

impl Tally {
    fn settle(&mut self) {
        self.peak_committed = self.peak_committed.max(self.committed);
        self.floor = self.floor.min(self.committed);
    }
}

/// Changes reach peaks and floors only at [`Regions::settle`], so the steps of one operation leave no mark.
#[derive(Clone, Default)]
pub struct Regions {
    labels: RangeMap<u64, Label>,
    total: Tally,
    owners: HashMap<Owner, Tally>,
    sources: HashMap<Source, Tally>,
    unsettled: Vec<Source>,
    /// From this address up, this owner only maps again what it has below, so none of it is committed.
    aliases: Option<(u64, Owner)>,
}

impl Regions {
    pub fn total(&self) -> Tally {
        self.total
    }

    pub fn owners(&self) -> &HashMap<Owner, Tally> {
        &self.owners
    }

    /// Of the sites among its sources.
    pub(crate) fn site_numbers(&self) -> std::collections::HashSet<u64> {
        self.sources().keys().map(|&(_, site)| site).collect()
    }

    pub fn sources(&self) -> &HashMap<Source, Tally> {
        &self.sources
    }

    pub fn at(&self, address: u64) -> Option<Piece> {
        self.labels.get_key_value(&address).map(|(range, &label)| (range.clone(), label))
    }

    pub fn iter(&self) -> impl Iterator<Item = Piece> {
        self.labels.iter().map(|(range, &label)| (range.clone(), label))
    }

    /// The mapped parts of `range`, in order.
    pub fn within(&self, range: Range<u64>) -> Vec<Piece> {
        let clip = |found: &Range<u64>| found.start.max(range.start)..found.end.min(range.end);
        let pieces = self.labels.overlapping(&range).map(|(found, &label)| (clip(found), label));
        pieces.filter(|(piece, _)| !piece.is_empty()).collect()
    }

    /// Unmaps `range`, and returns what was there.
    pub fn take(&mut self, range: Range<u64>) -> Vec<Piece> {
        let pieces = self.within(range.clone());
        if !pieces.is_empty() {
            self.labels.remove(range);
        }
        for (piece, label) in &pieces {
            self.count(*label, piece.start.wrapping_sub(piece.end));
        }
        pieces
    }

    /// Maps `range`, in place of whatever was there.
    pub fn put(&mut self, range: Range<u64>, mut label: Label) {
        label.committed &=
            !self.aliases.is_some_and(|(from, of)| label.owner == of && range.start >= from);
        if !range.is_empty() {
            self.take(range.clone());
            self.count(label, range.end - range.start);
            self.labels.insert(range, label);
        }
    }

    /// Must come before those pages are given to `owner`. The lowest address stands.
    pub fn alias_from(&mut self, address: u64, owner: Owner) {
        self.aliases = Some((self.aliases.map_or(address, |(from, _)| from.min(address)), owner));
    }

    pub fn has_aliases(&self) -> bool {
        self.aliases
            .is_some_and(|(from, of)| self.within(from..u64::MAX).iter().any(|it| it.1.owner == of))
    }

    /// Changes the labels of the mapped parts of `range`.
    pub fn update(&mut self, range: Range<u64>, change: impl Fn(Label) -> Label) {
        for (piece, label) in self.within(range) {
            if change(label) != label {
                self.put(piece, change(label));
            }
        }
    }

    /// Gives `to` the parts of `range` whose owner passes `from`.
    pub fn reassign(&mut self, range: Range<u64>, from: impl Fn(Owner) -> bool, to: Owner) {
        self.update(
            range,
            |label| if from(label.owner) { Label { owner: to, ..label } } else { label },
        );
    }

    /// Like `reassign`, for pages that were `to`'s all along, and so leave no peak with `from`.
    /// Returns what has moved.
    pub(crate) fn correct_owner(&mut self, range: Range<u64>, from: Owner, to: Owner) -> Tally {
        let tally = |regions: &Self| regions.owners.get(&from).copied().unwrap_or_default();
        let before = tally(self);
        self.reassign(range, |owner| owner == from, to);
        let after = tally(self);
        let (reserved, committed) =
            (before.reserved - after.reserved, before.committed - after.committed);
        if let Some(left) = self.owners.get_mut(&from) {
            left.peak_committed = left.peak_committed.saturating_sub(committed);
        }
        Tally { reserved, committed, ..Tally::default() }
    }

    /// What an owner or a source had committed when the total was at its peak.
    pub(crate) fn committed_at_peak(&self, tally: Tally) -> u64 {
        let (peak, committed_then) = tally.at_peak;
        if peak == self.total.peak_committed { committed_then } else { tally.committed }
    }

    /// Makes the ranges and their access those of `truth`, which is in order. Known owners stay.
    /// Returns the ranges that were missing.
    pub fn reconcile(&mut self, truth: &[Piece]) -> Vec<Range<u64>> {
        let (mut missing, mut checked) = (Vec::new(), 0);
        for (range, found) in truth {
            self.take(checked..range.start);
            self.update(range.clone(), |label| Label { committed: found.committed, ..label });
            for gap in self.labels.gaps(range).collect::<Vec<_>>() {
                self.put(gap.clone(), *found);
                missing.push(gap);
            }
            checked = range.end;
        }
        self.take(checked..u64::MAX);
        missing
    }

    pub fn settle(&mut self) {
        self.total.settle();
        for source in self.unsettled.drain(..) {
            self.owners.entry(source.0).or_default().settle();
            self.sources.entry(source).or_default().settle();
        }
    }

    /// Keeps the changes so far out of peaks and floors: they are half of an operation.
    pub fn leave_unsettled(&mut self) {
        self.unsettled.clear();
    }

    pub fn forget_empty_sources(&mut self) {
        self.forget_empty_sources_if(|_| true);
    }

    pub(crate) fn forget_empty_sources_if(&mut self, is_stale: impl Fn(Source) -> bool) {
        self.sources.retain(|&source, tally| tally.reserved != 0 || !is_stale(source));
    }

    /// Forgets peaks, and owners that hold nothing: for figures that begin now.
    pub fn restart_peaks(&mut self) {
        self.unsettled.clear();
        self.owners.retain(|_, tally| tally.reserved != 0);
        self.forget_empty_sources();
        let parts = self.owners.values_mut().chain(self.sources.values_mut());
        for tally in parts.chain([&mut self.total]) {
            (tally.peak_committed, tally.floor) = (tally.committed, tally.committed);
            tally.at_peak = (0, 0);
        }
    }

    /// Each site's lowest committed bytes since the last call, and those now.
    pub fn take_floors(&mut self) -> impl Iterator<Item = (Source, u64, u64)> {
        let sites = self.sources.iter_mut().filter(|((_, site), _)| *site != 0);
        sites.map(|(&source, tally)| {
            (source, std::mem::replace(&mut tally.floor, tally.committed), tally.committed)
        })
    }

    /// `bytes` wraps around to subtract.
    fn count(&mut self, label: Label, bytes: u64) {
        let owner = self.owners.entry(label.owner).or_default();
        let source = self.sources.entry(label.source()).or_default();
        let peak = self.total.peak_committed;
        for tally in [&mut self.total, owner, source] {
            if tally.at_peak.0 != peak {
                tally.at_peak = (peak, tally.committed);
            }
            tally.reserved = tally.reserved.wrapping_add(bytes);
            tally.committed = tally.committed.wrapping_add(if label.committed { bytes } else { 0 });
        }
        if self.unsettled.last() != Some(&label.source()) {
            self.unsettled.push(label.source());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PAGES: u64 = 48;

    fn label() -> impl Strategy<Value = Label> {
        (0..3u32, 0..2u64, any::<bool>()).prop_map(|(owner, site, committed)| Label {
            owner: Owner(owner),
            site,
            committed,
        })
    }

    proptest! {
        #![proptest_config(crate::model::seeded(300))]

        #[test]
        fn regions_agree_with_an_array_of_pages(
            steps in prop::collection::vec((0..5u8, 0..=PAGES, 0..=PAGES, label()), 1..60),
        ) {
            let mut regions = Regions::default();
            let mut pages: Vec<Option<Label>> = vec![None; PAGES as usize];
            let (mut peaks, mut at_peak) = ([0; 4], [0; 3]);
            for (operation, a, b, new) in steps {
                let range = a.min(b)..a.max(b);
                let protect = |label| Label { committed: new.committed, ..label };
                match operation {
                    0 | 1 => regions.put(range.clone(), new),
                    2 => drop(regions.take(range.clone())),
                    3 => regions.update(range.clone(), protect),
                    _ => drop(regions.reconcile(&[(range.clone(), new)])),
                }
                regions.settle();
                for (page, label) in (0..).zip(&mut pages) {
                    *label = match (operation, range.contains(&page)) {
                        (0 | 1, true) => Some(new),
                        (2, true) | (4, false) => None,
                        (3, true) => label.map(protect),
                        (4, true) => Some(protect(label.unwrap_or(new))),
                        _ => *label,
                    };
                    prop_assert_eq!(regions.at(page).map(|piece| piece.1), *label);
                }
                let committed = |index| {
                    pages.iter().flatten().filter(|it| it.committed && it.owner.0 == index).count()
                };
                if (0..3).map(committed).sum::<usize>() as u64 > peaks[3] {
                    at_peak = [0, 1, 2].map(committed);
                }
                for (owner, &tally) in regions.owners() {
                    let expected = at_peak[owner.0 as usize] as u64;
                    prop_assert_eq!(regions.committed_at_peak(tally), expected);
                }
                for (index, peak) in (0..).zip(&mut peaks) {
                    let own = pages.iter().flatten().filter(|it| index == 3 || it.owner.0 == index);
                    let committed = own.clone().filter(|it| it.committed).count() as u64;
                    *peak = committed.max(*peak);
                    let tally = match index {
                        3 => regions.total(),
                        _ => regions.owners().get(&Owner(index)).copied().unwrap_or_default(),
                    };
                    prop_assert_eq!(
                        (tally.reserved, tally.committed, tally.peak_committed),
                        (own.count() as u64, committed, *peak)
                    );
                }
            }
        }
    }
}
