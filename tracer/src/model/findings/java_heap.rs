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

fn find(process: &Process) -> Option<Finding> {
    let heap = runtime::heap(process, JAVA_HEAP)?;
    let limit = process.categories.iter().find(|it| it.name == JAVA_HEAP)?.usage.mmap.reserved;
    let series = process.timeline.as_ref()?.series.iter().find(|it| it.category == JAVA_HEAP)?;
    // It reads 0 until its mappings have been found.
    let resident = |point: usize| series.resident.get(point)?.filter(|&bytes| bytes != 0);
    let trend = Trend::from_timeline(process, |_, point| resident(point))?;
    let (bytes, duration) = (trend.lasting_rise(), trend.duration());
    let rate = per_hour(bytes, duration);
    let is_full = limit != 0 && trend.last() >= limit - limit / 20;
    (is_full && bytes >= LEAST_GROWTH && trend.is_long_enough()).then(|| Finding {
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
