//! The findings that rest on a census. It is taken after the trace, so they amend the traced ones.

mod containers;
mod earlier;
mod growth;
mod retention;
mod sampled;
#[cfg(test)]
mod tests;
mod unreachable;

use std::cmp::Reverse;

use self::growth::Growth;
use crate::model::snapshot::Process;

pub(crate) fn add(process: &mut Process) {
    let Some(census) = &process.census else { return };
    let mut findings = super::of(process).into_owned();
    let growth = Growth::of(process, census);
    if let Some(growth) = growth.as_ref().filter(|_| process.bursts.is_some()) {
        sampled::add(growth, &mut findings);
    }
    let traced = earlier::attribute(process, census, &mut findings);

    let mut new = Vec::from_iter(unreachable::find(census, &traced, growth.as_ref()));
    if let Some(growth) = &growth {
        new.extend(containers::find(growth, &mut findings));
        new.extend(growth.in_profile());
        growth.explain(&new, &traced, &mut findings);
    }
    findings.extend(new);
    retention::add(process, census, &mut findings);
    findings.sort_by_key(|finding| Reverse(super::importance(finding)));
    process.findings = Some(findings);
}
