//! From a process's figures to conclusions. docs/leaks.md gives the method.

use std::borrow::Cow;

use super::code;
use super::finding::{Basis, Finding, FindingKind};
use super::scale::human;
use super::site::Site;
use super::snapshot::Process;
use super::verdict;

/// The findings that were saved with the process, or else those that its figures allow.
pub fn of(process: &Process) -> Cow<'_, [Finding]> {
    process.findings.as_deref().map_or_else(|| find(process).into(), Cow::Borrowed)
}

/// The last step of a snapshot: fills in the findings, and drops the floors that they rest on.
pub fn conclude(process: &mut Process) {
    process.findings = Some(find(process));
    process.sites.iter_mut().flatten().for_each(|site| site.floors = None);
}

/// What to say of a process that has no findings.
pub fn why_none(_process: &Process) -> String {
    "Nothing keeps growing.".into()
}

/// Most important first.
pub fn find(process: &Process) -> Vec<Finding> {
    let leak = |site: &Site| Finding {
        kind: FindingKind::Leak,
        text: format!(
            "{} leaked at {}.",
            human(site.live_bytes()),
            site.user_frame().map_or_else(|| site.caption(), |frame| code::place(frame))
        ),
        bytes: site.live_bytes(),
        bytes_per_hour: site.leak_bytes_per_hour,
        category: Some(site.category.clone()),
        basis: Basis::Traced,
        evidence: site.evidence.clone(),
        frame: site.user_frame().cloned(),
        stack: site.stack.clone(),
        ..Finding::default()
    };
    verdict::suspects(process).into_iter().map(leak).collect()
}
