//! Which groups of sites keep rising, and which of those only look like leaks.

use std::time::Duration;

use super::groups::Group;
use super::runtime::{self, Collections, Role};
use super::trend::Trend;
use crate::model::floors::Span;
use crate::model::rate::{at_rate, per_hour};
use crate::model::site::{Language, Verdict};
use crate::model::snapshot::Process;
use crate::model::verdict::Floors;
use crate::model::words::elapsed;

/// V8 collects at the latest when this much more memory outside its heap is in use.
const V8_EXTERNAL_LIMIT: u64 = 64 << 20;

pub(super) struct Rising<'a> {
    pub group: Group<'a>,
    pub bytes_per_hour: u64,
    /// For how long it was seen.
    pub duration: Duration,
    /// Why it is not called a leak.
    pub doubt: Option<Doubt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doubt {
    /// It rises ever more slowly, or has stopped.
    Filling,
    /// It may be garbage that waits for a collector.
    Garbage,
    /// The process did not grow with it, so it may replace blocks from before attach.
    Turnover,
    /// A runtime's own working memory, or a heap that holds garbage or malloc's blocks.
    NotACause,
}

impl Rising<'_> {
    pub fn gained_in(&self, duration: Duration) -> u64 {
        at_rate(self.bytes_per_hour, duration).min(self.group.bytes)
    }
}

pub(super) fn find<'a>(process: &Process, groups: &[Group<'a>]) -> Vec<Rising<'a>> {
    let rising = groups.iter().filter_map(|it| whole(process, it).or_else(|| part(process, it)));
    let mut all = one_for_each_object(process, rising.collect());
    let language = runtime::language(process);
    let in_v8 = (language == Some(Language::JavaScript)).then(|| Collections::seen_in(process));
    for rising in &mut all {
        let group = &rising.group;
        let heap = || runtime::heap(process, &group.largest().category);
        let doubt = match (group.role, language) {
            (Role::Housekeeping, _) => Some(Doubt::NotACause),
            (Role::Heap, _) if heap().is_none_or(|it| it.is_collected) => Some(Doubt::NotACause),
            (Role::Heap, _) => (!whole_heap_rises(process)).then_some(Doubt::Turnover),
            (Role::Interpreted, Some(Language::Java | Language::JavaScript)) => {
                may_be_garbage(process, group, in_v8).then_some(Doubt::Garbage)
            }
            // A library's block is often freed only when the object that wraps it is collected.
            (Role::Direct, Some(Language::Java | Language::JavaScript)) if group.is_managed() => {
                may_be_garbage(process, group, None).then_some(Doubt::Garbage)
            }
            _ => None,
        };
        rising.doubt = doubt.or(rising.doubt);
    }
    all
}

/// With its part from before attach, which shrinks as a batch replaces old arenas with new ones.
fn whole_heap_rises(process: &Process) -> bool {
    let series = process.timeline.iter().flat_map(|timeline| &timeline.series);
    let parts = Vec::from_iter(series.filter(|it| runtime::heap(process, &it.category).is_some()));
    let heap = Trend::from_timeline(process, |_, point| {
        parts.iter().filter_map(|it| it.committed.get(point).copied()).reduce(u64::saturating_add)
    });
    heap.is_none_or(|heap| heap.rises_steadily())
}

fn whole<'a>(process: &Process, group: &Group<'a>) -> Option<Rising<'a>> {
    let history = group.history.as_ref()?;
    if let Some(estimate) = group.estimate() {
        let duration = estimate.gains_for()?;
        let bytes_per_hour = per_hour(group.bytes, duration);
        let doubt = estimate.has_levelled_off().then_some(Doubt::Filling);
        return Some(Rising { group: group.clone(), bytes_per_hour, duration, doubt });
    }
    let (rise, bytes_per_hour) = history.floors.rise(history.tick, group.noise(process))?;
    Some(Rising {
        group: group.clone(),
        bytes_per_hour,
        duration: history.tick.mul_f64(history.floors.ticks() as f64),
        doubt: (rise.is_slowing || rise.has_stalled).then_some(Doubt::Filling),
    })
}

/// The members that leak by themselves, unless their neighbours fell as they rose.
fn part<'a>(process: &Process, group: &Group<'a>) -> Option<Rising<'a>> {
    let leaking = group.members.iter().filter(|it| it.1.verdict == Some(Verdict::Leak));
    let members = Some(Vec::from_iter(leaking.copied())).filter(|it| !it.is_empty())?;
    let part = Group::new(process, group.role, members);
    if part.history.is_some() {
        let rising = whole(process, &part)?;
        let half = rising.duration / 2;
        return (group.gained_in(half) >= rising.gained_in(half) / 2).then_some(rising);
    }
    let end = process.timeline.as_ref().and_then(|timeline| timeline.at.last());
    Some(Rising {
        bytes_per_hour: part.sum(|site| site.leak_bytes_per_hour),
        duration: end.map_or(Duration::ZERO, |&end| elapsed(process.attached_at, end)),
        group: part,
        doubt: None,
    })
}

/// Joins groups that build one object: those that keep equally many blocks, if they are lines of one
/// function or one is called from the other's line, and functions that call each other, as in copying a tree.
fn one_for_each_object<'a>(process: &Process, mut all: Vec<Rising<'a>>) -> Vec<Rising<'a>> {
    all.sort_by_key(|it| std::cmp::Reverse(it.group.bytes));
    let function = |it: &Rising<'a>| {
        let frame = it.group.frame().filter(|_| it.group.blocks() > 1)?;
        Some((frame.function.as_ref()?, &frame.file, it.doubt))
    };
    let passes = |group: &Group, function: &String| {
        let mut frames = group.members.iter().flat_map(|it| &it.1.stack);
        frames.any(|frame| frame.function.as_ref() == Some(function))
    };
    let mut joined: Vec<Rising> = Vec::new();
    for next in all {
        let same_object = |it: &&mut Rising<'a>| {
            let [ours, theirs] = [&it.group, &next.group].map(|it| it.largest().usage.malloc.count);
            let are_as_many = ours.zip(theirs).is_some_and(|(a, b)| a.abs_diff(b) <= a / 10);
            match function(it).zip(function(&next)) {
                Some((known, new)) if known == new => are_as_many,
                Some((known, new)) if known.2 == new.2 => {
                    let share_a_line = is_called_from(&it.group, &next.group)
                        || is_called_from(&next.group, &it.group);
                    are_as_many && share_a_line
                        || passes(&it.group, new.0) && passes(&next.group, known.0)
                }
                _ => false,
            }
        };
        match joined.iter_mut().find(same_object) {
            Some(known) => {
                let members = [known.group.members.clone(), next.group.members].concat();
                known.group = Group::new(process, known.group.role, members);
                known.bytes_per_hour = known.bytes_per_hour.saturating_add(next.bytes_per_hour);
            }
            None => joined.push(next),
        }
    }
    joined
}

/// Whether the stack of `group` passes through the very line at which `caller` allocates.
fn is_called_from(group: &Group, caller: &Group) -> bool {
    let Some(own) = caller.frame().filter(|it| it.line.is_some()) else { return false };
    let mut frames = group.largest().stack.iter();
    frames.any(|it| (&it.function, &it.file, it.line) == (&own.function, &own.file, own.line))
}

fn may_be_garbage(process: &Process, group: &Group, in_v8: Option<Collections>) -> bool {
    // Only what has survived a collection counts, and a collection shows as a fall.
    if let Some(history) = &group.history
        && let Some(count) = until_last_fall(&history.floors)
        && history.floors.cut_to(count).rise(history.tick, group.noise(process)).is_none()
    {
        return true;
    }
    let Some(collections) = in_v8 else { return false };
    if group.bytes >= group.sum(|site| site.usage.malloc.allocated_bytes) / 2 {
        return !collections.any && group.bytes < V8_EXTERNAL_LIMIT;
    }
    // Most of it dies young. The rest may have been promoted by chance, to wait for a full collection.
    let growth = Trend::of(process).map_or(0, |trend| trend.rise());
    !collections.full || group.bytes < growth / 2
}

/// How many spans there are up to the last one in which a fair part was freed.
fn until_last_fall(floors: &Floors) -> Option<usize> {
    let falls = |two: &[Span]| two[1].floor < two[0].high - two[0].high / 10;
    floors.spans.windows(2).rposition(falls).map(|before| before + 2)
}
