//! From a process's figures to conclusions. docs/leaks.md gives the method.

mod accounting;
pub(crate) mod census;
pub(crate) mod cgroup;
pub(crate) mod gate;
mod groups;
mod java_heap;
mod leaks;
mod leftovers;
mod peaks;
mod rising;
mod runtime;
pub(crate) mod sharing;
mod steps;
#[cfg(test)]
mod tests;
pub(crate) mod trend;
mod turnover;
mod unexplained;

use std::borrow::Cow;
use std::cmp::Reverse;

pub use leftovers::{beside, why_none};

use self::accounting::Accounts;
use self::rising::{Doubt, Rising};
use self::runtime::Role;
use super::finding::{Finding, FindingKind};
use super::site::Verdict;
use super::snapshot::Process;

/// Evidence other than call sites. Each source gets the findings so far, and adds its own or, where
/// it knows more of the same cause, amends one. A finding's `bytes_per_hour` counts as explained
/// growth in its `category`; what is left after the last source becomes `unexplained`.
const SOURCES: &[fn(&Process, &mut Vec<Finding>)] = &[sharing::unshared, java_heap::at_its_limit];

/// The findings that were saved with the process, or else those that its figures allow.
pub fn of(process: &Process) -> Cow<'_, [Finding]> {
    process.findings.as_deref().map_or_else(|| find(process).into(), Cow::Borrowed)
}

/// Most important first.
pub fn find(process: &Process) -> Vec<Finding> {
    analyse(process).0
}

/// The last step of a snapshot: fills in the findings, withdraws the verdicts that they show to be
/// unfounded, and drops the floors that all this rests on.
pub fn conclude(process: &mut Process) {
    let (findings, excused) = analyse(process);
    process.findings = Some(findings);
    let sites = process.sites.as_deref_mut().unwrap_or_default();
    for (index, excuse) in excused {
        let site = &mut sites[index];
        if site.verdict == Some(Verdict::Leak) {
            (site.verdict, site.leak_bytes_per_hour) = (Some(Verdict::Undecided), None);
            site.evidence = Some(excuse.into());
        }
    }
    for site in sites {
        let floors = site.floors.take().map(|history| history.floors.now_at(site.live_bytes()));
        site.growth_bytes = floors.map(|floors| floors.gained_in(floors.ticks() * 3 / 4));
    }
}

/// The findings, and the indexes of the sites that must not be accused, each with the reason.
fn analyse(process: &Process) -> (Vec<Finding>, Vec<(usize, &'static str)>) {
    let groups = groups::of(process);
    let mut rising = rising::find(process, &groups);
    turnover::mark_caches(process, &groups, &mut rising);
    let leaks = leaks::reportable(&rising).into_iter().map(|leak| leaks::finding(process, leak));
    let mut findings: Vec<Finding> = leaks.chain(peaks::find(process, &groups)).collect();
    SOURCES.iter().for_each(|source| source(process, &mut findings));
    let accounts = Accounts { process, groups: &groups, rising: &rising, findings: &findings };
    findings.extend(unexplained::find(&accounts));
    findings.sort_by_key(|finding| Reverse(importance(finding)));

    let heaps = groups.iter().filter(|it| it.role == Role::Heap && !it.largest().backs_malloc());
    let heaps =
        heaps.map(|it| (it, "it extends a runtime's heap, which any call may happen to do"));
    let garbage = |it: &&Rising| it.doubt == Some(Doubt::Garbage);
    let garbage = rising.iter().filter(garbage);
    let garbage = garbage.map(|it| (&it.group, "it rises, but may be garbage not yet collected"));
    let excused = heaps.chain(garbage);
    let excused = excused.flat_map(|(group, why)| group.members.iter().map(move |it| (it.0, why)));
    (findings, excused.collect())
}

/// Bytes, weighted: growth will go on, and a known cause can be acted on.
pub(crate) fn importance(finding: &Finding) -> u64 {
    finding.bytes.saturating_mul(match finding.kind {
        FindingKind::Leak => 16,
        FindingKind::Unexplained | FindingKind::Unshared => 2,
        FindingKind::Retention | FindingKind::Spike => 1,
    })
}
