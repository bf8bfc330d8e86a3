//! A cgroup in the brief report: first if it was asked for, else only if it has something to add.

use crate::model::cgroup::Cgroup;
use crate::model::finding::Finding;
use crate::model::snapshot::Snapshot;
use crate::render::cgroup::{heading, news, outlook, parts, worth_showing};
use crate::render::findings::{in_full, sentence};
use crate::render::wrap::wrap;

const MOST_FINDINGS: usize = 3;

/// A screen has room for one cgroup.
fn shown(snapshot: &Snapshot) -> Option<(&Cgroup, Vec<&Finding>)> {
    let cgroup = worth_showing(snapshot).min_by_key(|it| (it.implied, it.findings.is_empty()))?;
    Some((cgroup, news(cgroup, snapshot).into_iter().take(MOST_FINDINGS).collect()))
}

/// With a blank line after it.
pub fn asked_for(snapshot: &Snapshot) -> Vec<String> {
    let asked = shown(snapshot).filter(|it| !it.0.implied);
    asked
        .map(|(cgroup, found)| [lines(cgroup, &found), vec![String::new()]].concat())
        .unwrap_or_default()
}

pub fn implied(snapshot: &Snapshot) -> Vec<String> {
    let implied = shown(snapshot).filter(|it| it.0.implied);
    implied.map(|(cgroup, found)| lines(cgroup, &found)).unwrap_or_default()
}

/// The number of the first finding that is about a process.
pub fn first_rank(snapshot: &Snapshot) -> usize {
    1 + shown(snapshot).map_or(0, |(_, found)| found.len())
}

/// What goes before "nothing kept growing", so that it does not gainsay the cgroup's findings.
pub fn scope(snapshot: &Snapshot) -> &'static str {
    match (first_rank(snapshot), snapshot.processes.len()) {
        (1, _) => "",
        (_, 1) => "In the process itself: ",
        _ => "In the processes themselves: ",
    }
}

fn lines(cgroup: &Cgroup, found: &[&Finding]) -> Vec<String> {
    let mut lines = wrap("", &heading(cgroup), 3);
    lines.extend(wrap("Parts: ", &parts(&cgroup.charge), 2));
    lines.extend(outlook(cgroup).iter().flat_map(|text| wrap("", text, 2)));
    lines.extend(cgroup.notices.iter().take(2).flat_map(|notice| wrap("Note: ", notice, 3)));
    lines.extend(found.first().map(|_| String::new()));
    for (rank, finding) in (1..).zip(found) {
        lines.extend(if rank == 1 {
            in_full(rank, finding, "")
        } else {
            sentence(rank, finding, "", 2)
        });
    }
    lines
}
