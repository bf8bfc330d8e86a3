//! A Java heap that has stopped growing only because it has reached its limit.

use super::accounting::LEAST_GROWTH;
use super::leaks::amount;
use super::runtime::{self, JAVA_HEAP};
use super::trend::Trend;
use crate::model::finding::{Basis, Finding, FindingKind};
use crate::model::rate::per_hour;
use crate::model::scale::human;
use crate::model::snapshot::Process;

pub(super) fn at_its_limit(process: &Process, findings: &mut Vec<Finding>) {
    findings.extend(find(process));
}

/// A warning for a heap that was full all along, and so has no finding however much it leaks.
pub(super) fn hides_leaks(process: &Process, findings: &[Finding]) -> Option<String> {
    let usage = &process.categories.iter().find(|it| it.name == JAVA_HEAP)?.usage.mmap;
    let has_finding = findings.iter().any(|it| it.category.as_deref() == Some(JAVA_HEAP));
    (is_full(usage.resident?, usage.reserved) && !has_finding && !process.exited).then(|| {
        format!(
            "The Java heap already takes all of its {}, so a leak in it would not show here. To see whether its old generation rises after collections, run `jstat -gc {} 5s`.",
            human(usage.reserved),
            process.pid
        )
    })
}

fn is_full(resident: u64, limit: u64) -> bool {
    limit != 0 && resident >= limit - limit / 20
}

fn find(process: &Process) -> Option<Finding> {
    let heap = runtime::heap(process, JAVA_HEAP)?;
    let limit = process.categories.iter().find(|it| it.name == JAVA_HEAP)?.usage.mmap.reserved;
    let series = process.timeline.as_ref()?.series.iter().find(|it| it.category == JAVA_HEAP)?;
    // It reads 0 until its mappings have been found.
    let resident = |point: usize| series.resident.get(point)?.filter(|&bytes| bytes != 0);
    let trend = Trend::from_timeline(process, |_, point| resident(point))?;
    let (bytes, duration) = (trend.lasting_rise(), trend.duration());
    let rate = per_hour(bytes, duration);
    (is_full(trend.last(), limit) && bytes >= LEAST_GROWTH && trend.is_long_enough()).then(|| Finding {
        kind: FindingKind::Unexplained,
        text: format!(
            "The Java heap grew by {}, and now takes all of its {}.",
            amount(bytes, duration, rate),
            human(limit)
        ),
        bytes,
        bytes_per_hour: Some(rate),
        category: Some(JAVA_HEAP.into()),
        basis: Basis::Totals,
        evidence: Some("Its pages do not show how much of it is garbage. From here on, a leak in it no longer makes the process grow.".into()),
        advice: Some(heap.advice),
        ..Finding::default()
    })
}
