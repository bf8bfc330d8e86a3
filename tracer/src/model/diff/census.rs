//! Lines two censuses up: by heap, by class, by a container's path and by a profile's stack.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;

use jiff::Timestamp;

use super::pair::Pair;
use crate::model::census::{Census, Class, Heap, Holder, ProfileSite};

/// An entry of a census, and the same entry in an earlier one if that is known.
#[derive(Clone)]
pub struct Change<T> {
    pub before: Option<T>,
    pub after: T,
}

impl<T> Change<T> {
    pub fn figure(&self, read: impl Fn(&T) -> Option<u64>) -> Pair<Option<u64>> {
        Pair { before: self.before.as_ref().and_then(&read), after: read(&self.after) }
    }

    fn delta(&self, read: impl Fn(&T) -> Option<u64>) -> Option<i64> {
        let Pair { before, after } = self.figure(read);
        Pair { before: before?, after: after? }.delta().try_into().ok()
    }
}

/// One layout for a census alone and for two.
pub struct CensusDiff<'a> {
    pub census: &'a Census,
    /// When the earlier one was taken.
    pub since: Option<Timestamp>,
    /// One of the two was sampled or missed a part, so small changes mean nothing.
    pub is_rough: bool,
    pub heaps: Vec<Change<Heap>>,
    pub classes: Vec<Change<Class>>,
    pub holders: Vec<Change<Holder>>,
    pub sites: Vec<Change<ProfileSite>>,
}

impl<'a> CensusDiff<'a> {
    /// Largest first, with the growth that the census itself records.
    pub fn of(census: &'a Census) -> Self {
        fn each<T: Clone>(items: &[T], undo: impl Fn(&mut T)) -> Vec<Change<T>> {
            let change = |after: &T| {
                let mut before = after.clone();
                undo(&mut before);
                Change { before: Some(before), after: after.clone() }
            };
            items.iter().map(change).collect()
        }
        let less = |now: u64, growth: Option<i64>| now.saturating_sub_signed(growth.unwrap_or(0));
        Self {
            census,
            since: census.growth_since,
            is_rough: false,
            heaps: each(&census.heaps, |it| it.used = it.used.map(|used| less(used, it.growth))),
            classes: each(&census.classes, |it| it.bytes = less(it.bytes, it.growth)),
            holders: each(&census.holders, |it| {
                (it.bytes, it.length) =
                    (less(it.bytes, it.growth), less(it.length, it.length_growth));
            }),
            sites: each(&census.sites, |it| it.bytes = less(it.bytes, it.growth)),
        }
    }

    /// Largest change first.
    pub fn between(before: &Census, after: &'a Census) -> Self {
        let mut diff = Self::line_up(before, after);
        let size = |delta: Option<i64>| Reverse(delta.map(i64::unsigned_abs));
        diff.classes.sort_by_key(|it| size(it.delta(|class| Some(class.bytes))));
        diff.holders.sort_by_key(|it| size(it.delta(|holder| Some(holder.bytes))));
        diff.sites.sort_by_key(|it| size(it.delta(|site| Some(site.bytes))));
        diff
    }

    /// In the order of `after`, then the classes and sites that have gone.
    fn line_up(before: &Census, after: &'a Census) -> Self {
        let both = Pair { before, after };
        let was_read =
            |census: &Census, kind: &str| census.heap(kind).is_some_and(|it| it.used.is_some());
        let no_blocks = |class: &Class| {
            let unreachable_bytes = class.unreachable_bytes.and(Some(0));
            let empty = Class { count: 0, bytes: 0, unreachable_bytes, ..class.clone() };
            (was_read(before, &class.heap) && was_read(after, &class.heap)).then_some(empty)
        };
        let no_samples = |site: &ProfileSite| {
            let are_profiled = !before.sites.is_empty() && !after.sites.is_empty();
            are_profiled.then(|| ProfileSite { count: 0, bytes: 0, ..site.clone() })
        };
        let places = |site: &ProfileSite| {
            Vec::from_iter(site.stack.iter().map(|it| (it.name().into_owned(), it.line, it.offset)))
        };
        let mut heaps = before.heaps.iter().chain(&after.heaps);
        Self {
            census: after,
            since: Some(before.taken_at),
            is_rough: heaps.any(|heap| uncertainty(heap) > heap.used.unwrap_or(0) / 100),
            heaps: pair_up(both.map(|it| &it.heaps[..]), |it| it.kind.clone(), |_| None),
            classes: pair_up(
                both.map(|it| &it.classes[..]),
                |it| (it.heap.clone(), it.name.clone()),
                no_blocks,
            ),
            holders: pair_up(both.map(|it| &it.holders[..]), |it| it.path.clone(), |_| None),
            sites: pair_up(both.map(|it| &it.sites[..]), places, no_samples),
        }
    }
}

/// `absent` gives what an entry stands at on a side that does not list it, if that is known. Entries
/// that share a key, as two containers in one dict do, cannot be told apart and stay unpaired.
fn pair_up<T: Clone, K: Hash + Eq>(
    lists: Pair<&[T]>,
    key: impl Fn(&T) -> K,
    absent: impl Fn(&T) -> Option<T>,
) -> Vec<Change<T>> {
    let by_key = lists.map(|list| {
        let mut found = HashMap::<K, Vec<&T>>::new();
        list.iter().for_each(|item| found.entry(key(item)).or_default().push(item));
        found
    });
    let present = lists.after.iter().map(|item| {
        let before = match by_key.before.get(&key(item)).map(Vec::as_slice) {
            Some(&[earlier]) if by_key.after[&key(item)].len() == 1 => Some(earlier.clone()),
            Some(_) => None,
            None => absent(item),
        };
        Change { before, after: item.clone() }
    });
    let gone = lists.before.iter().filter(|item| !by_key.after.contains_key(&key(item)));
    let gone = gone.filter_map(|it| Some(Change { after: absent(it)?, before: Some(it.clone()) }));
    present.chain(gone).collect()
}

/// By how much the heap's figures may be off.
fn uncertainty(heap: &Heap) -> u64 {
    let sampling = if heap.estimated { heap.used.unwrap_or(0) / 25 } else { 0 };
    sampling.saturating_add(heap.missed.unwrap_or(0))
}

/// Fills in the `growth` figures of `later`. A change that sampling or a missed part could have
/// caused is left out.
pub fn count_growth(earlier: &Census, later: &mut Census) {
    let now = later.clone();
    let diff = CensusDiff::line_up(earlier, &now);
    let noise = |kind: &str| {
        let heaps = [earlier, &now].into_iter().filter_map(|census| census.heap(kind));
        heaps.map(uncertainty).fold(0, u64::saturating_add)
    };
    later.growth_since = Some(earlier.taken_at);
    for (heap, change) in later.heaps.iter_mut().zip(&diff.heaps) {
        heap.growth =
            change.delta(|it| it.used).filter(|it| it.unsigned_abs() >= noise(&heap.kind));
    }
    for (class, change) in later.classes.iter_mut().zip(&diff.classes) {
        let growth = change.delta(|it| Some(it.bytes));
        class.growth = growth.filter(|it| it.unsigned_abs() >= noise(&class.heap));
    }
    for (site, change) in later.sites.iter_mut().zip(&diff.sites) {
        site.growth = change.delta(|it| Some(it.bytes));
    }
    let heaps_gained = later.heaps.iter().filter_map(|it| it.growth).fold(0, i64::saturating_add);
    for (holder, change) in later.holders.iter_mut().zip(&diff.holders) {
        holder.length_growth = change.delta(|it| Some(it.length));
        // One that was too small to be listed has gained about all that it holds. One that is
        // merely reached by another path now holds more than the heaps gained.
        let is_new = earlier.holders.iter().all(|it| it.path != holder.path);
        let whole =
            i64::try_from(holder.bytes).ok().filter(|it| is_new && it / 5 * 4 <= heaps_gained);
        holder.growth = change.delta(|it| Some(it.bytes)).or(whole);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn census(classes: &[(&str, u64)]) -> Census {
        let class = |&(name, bytes): &(&str, u64)| Class {
            heap: "glibc".into(),
            name: name.into(),
            bytes,
            ..Class::default()
        };
        let used = Some(classes.iter().map(|it| it.1).sum());
        let heaps = vec![Heap { kind: "glibc".into(), used, ..Heap::default() }];
        Census { heaps, classes: classes.iter().map(class).collect(), ..Census::default() }
    }

    #[test]
    fn classes_that_come_and_go_are_compared_with_zero() {
        let before = census(&[("Same", 900), ("Gone", 50), ("Grown", 10)]);
        let after = census(&[("Same", 900), ("Grown", 310), ("New", 7)]);
        let diff = CensusDiff::between(&before, &after);
        let changes =
            diff.classes.iter().map(|it| (&*it.after.name, it.delta(|it| Some(it.bytes)).unwrap()));
        assert_eq!(
            Vec::from_iter(changes),
            [("Grown", 300), ("Gone", -50), ("New", 7), ("Same", 0)]
        );
    }

    #[test]
    fn a_change_within_the_error_of_a_sample_is_no_growth() {
        let mut before = census(&[("Noisy", 10_000), ("Grown", 0)]);
        before.heaps[0].estimated = true;
        let mut after = census(&[("Noisy", 10_200), ("Grown", 5000)]);
        count_growth(&before, &mut after);
        assert_eq!([after.classes[0].growth, after.classes[1].growth], [None, Some(5000)]);
    }

    #[test]
    fn a_heap_that_was_not_read_before_has_no_growth() {
        let mut after = census(&[("Old", 10_000)]);
        after.holders.push(Holder { path: "app.OLD".into(), bytes: 9000, ..Holder::default() });
        count_growth(&Census::default(), &mut after);
        assert_eq!(
            [after.heaps[0].growth, after.classes[0].growth, after.holders[0].growth],
            [None; 3]
        );
    }
}
