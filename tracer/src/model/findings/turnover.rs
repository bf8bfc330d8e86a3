//! After a late attach, a full cache that replaces its older entries rises just as a leak does. The
//! difference is that the process does not grow with it.

use std::time::Duration;

use super::groups::Group;
use super::rising::{Doubt, Rising};
use super::runtime;
use super::trend::Trend;
use crate::model::rate::{at_rate, per_hour};
use crate::model::site::Language;
use crate::model::snapshot::{Process, builtin};

/// Doubts groups until the rest rise about as much as the process did in the later half.
pub(super) fn mark_caches(process: &Process, groups: &[Group], rising: &mut [Rising]) {
    let missed_earlier_blocks = process.late_attach || process.level_changed_at.is_some();
    let Some(trend) = Trend::of(process).filter(|_| missed_earlier_blocks) else { return };
    let half = trend.duration() / 2;
    let [anonymous, committed] = [Trend::anonymous(process), Trend::committed(process)]
        .map(|trend| trend.map_or(0, |trend| growth_in(&trend, half)));

    // The growth of a runtime's heap must not vouch for a cache of malloc's blocks.
    let mappings = groups.iter().filter(|it| !it.is_malloc() && !it.largest().backs_malloc());
    let mapped = mappings.filter(|it| it.history.is_some()).map(|it| it.gained_in(half));
    let mapped = mapped.fold(0, u64::saturating_add);
    let heap = resident_heap(process).filter(|it| it.duration() >= half);
    let resident = heap.map_or(anonymous.saturating_sub(mapped), |it| growth_in(&it, half));
    // A block that is never touched is committed and not resident.
    let of_malloc = resident.max(committed.saturating_sub(mapped));

    for (is_malloc, growth) in [(true, of_malloc), (false, anonymous.max(committed))] {
        let accused = |it: &&mut Rising| it.doubt.is_none() && it.group.is_malloc() == is_malloc;
        mark_those_beyond_growth(
            process,
            rising.iter_mut().filter(accused).collect(),
            growth,
            half,
        );
    }
}

fn resident_heap(process: &Process) -> Option<Trend> {
    let heap =
        process.timeline.as_ref()?.series.iter().find(|it| it.category == builtin::ALLOCATOR)?;
    Trend::from_timeline(process, |_, point| *heap.resident.get(point)?)
}

/// Scaled to `duration`, since readings may be far apart.
fn growth_in(trend: &Trend, duration: Duration) -> u64 {
    let tail = trend.tail(duration);
    let tail = if tail.duration().is_zero() { trend } else { &tail };
    at_rate(per_hour(tail.rise().max(tail.lasting_rise()), tail.duration()), duration)
}

fn mark_those_beyond_growth(
    process: &Process,
    mut accused: Vec<&mut Rising>,
    growth: u64,
    time: Duration,
) {
    // A group with twice as many blocks as were freed from before attach cannot be replacing those, so
    // it stays a leak. Not so with a collector: garbage also refills freed space without any growth.
    let has_collector =
        matches!(runtime::language(process), Some(Language::Java | Language::JavaScript));
    let replaces_nothing = |it: &Rising| {
        let may_be_garbage = has_collector && it.group.is_managed();
        let freed = process.earlier_frees.filter(|_| it.group.is_malloc() && !may_be_garbage);
        freed.is_some_and(|freed| it.group.blocks() / 2 >= freed)
    };
    loop {
        let claimed = accused.iter().map(|it| it.gained_in(time)).fold(0, u64::saturating_add);
        let mismatch_without = |it: &Rising| (claimed - it.gained_in(time)).abs_diff(growth);
        let open = accused.iter().enumerate().filter(|(_, it)| !replaces_nothing(it));
        let best = open.map(|(index, it)| (mismatch_without(it), index)).min();
        // The trend is too coarse to settle anything about a group far smaller than the growth.
        match best.filter(|it| it.0.saturating_add(growth / 4) < claimed.saturating_sub(growth)) {
            Some((_, index)) => accused.swap_remove(index).doubt = Some(Doubt::Turnover),
            None => return,
        }
    }
}
