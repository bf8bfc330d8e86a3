//! The decision of `--fail-on-leak`.

use super::leftovers::small_leaks;
use super::trend::Trend;
use crate::model::finding::FindingKind;
use crate::model::snapshot::{MallocState, Process};

#[derive(Debug, PartialEq)]
pub(crate) enum Gate<'a> {
    Pass,
    /// The bytes that leaked, or grew unexplained.
    Leak(u64),
    /// A process grew past the limit where the tracer could not see.
    Unseen {
        process: &'a Process,
        growth: u64,
        reason: &'static str,
    },
}

pub(crate) fn judge(processes: &[Process], limit: u64) -> Gate<'_> {
    let leaked = processes.iter().map(leaked).fold(0, u64::saturating_add);
    if leaked > limit {
        return Gate::Leak(leaked);
    }
    let unseen = processes.iter().find_map(|process| {
        let reason = match process.malloc_state {
            MallocState::Untraced => "its allocator was not traced",
            MallocState::Partial => "one of its allocators was not traced",
            MallocState::Frozen => "malloc tracing was stopped",
            _ if process.bursts.is_some() => "malloc was traced only in bursts",
            _ if !process.lost.is_empty() => "events were lost",
            _ => return None,
        };
        let growth = growth(process);
        (growth > limit).then_some(Gate::Unseen { process, growth, reason })
    });
    unseen.unwrap_or(Gate::Pass)
}

fn leaked(process: &Process) -> u64 {
    let findings = super::of(process);
    let counts = |kind| matches!(kind, FindingKind::Leak | FindingKind::Unexplained);
    let sizes = findings.iter().filter(|it| counts(it.kind)).map(|it| it.bytes);
    sizes.fold(small_leaks(process, &findings).1, u64::saturating_add)
}

/// The most that any measure shows, since a block that is never touched leaks too.
fn growth(process: &Process) -> u64 {
    let committed = Trend::committed(process);
    // A run shorter than a tick has at most the reading at its start.
    let at_start = committed.as_ref().map_or(0, Trend::first);
    let trends = [Trend::anonymous(process), committed].into_iter().flatten();
    let at_end = process.total.usage.committed.saturating_sub(at_start);
    trends.map(|trend| trend.rise()).fold(at_end, u64::max)
}
