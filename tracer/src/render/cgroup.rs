//! A cgroup's figures, in the same words in every format.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::findings::growth;
use crate::model::cgroup::{Cgroup, Charge, Part, list_parts};
use crate::model::diff::Pair;
use crate::model::finding::{Finding, FindingKind};
use crate::model::findings;
use crate::model::scale::human;
use crate::model::snapshot::Snapshot;
use crate::model::words::span;

/// Of a cgroup that was not asked for, only what its processes' own figures do not say.
pub fn worth_showing(snapshot: &Snapshot) -> impl Iterator<Item = &Cgroup> {
    snapshot.cgroups.iter().filter(|cgroup| {
        !cgroup.implied || cgroup.charge.is_near_limit() || !news(cgroup, snapshot).is_empty()
    })
}

/// The cgroup's findings, without those that a process's own findings say better.
pub fn news<'a>(cgroup: &'a Cgroup, snapshot: &Snapshot) -> Vec<&'a Finding> {
    let found = Vec::from_iter(snapshot.processes.iter().map(findings::of));
    let growing = found.iter().flat_map(|it| it.iter()).filter(|it| it.kind != FindingKind::Spike);
    let explained = growing.map(|finding| finding.bytes).fold(0, u64::saturating_add);
    let is_news = |finding: &&Finding| match finding.category.as_deref() {
        _ if finding.kind == FindingKind::Spike => true,
        Some(name) if name == Part::Processes.name() => explained < finding.bytes / 2,
        Some(name) if name == Part::PageCache.name() => !cgroup.implied,
        _ => true,
    };
    cgroup.findings.iter().filter(is_news).collect()
}

/// `Cgroup /web: 412MB of its 512MB limit (80%), grew by 60.0MB in 30s (7.0GB an hour)`.
pub fn heading(cgroup: &Cgroup) -> String {
    let Cgroup { path, charge, .. } = cgroup;
    let Some(current) = charge.current else { return format!("Cgroup {path}") };
    let limit = match (charge.limit, &charge.limit_path) {
        (Some(limit), Some(above)) => format!(", under the {} limit of {above}", human(limit)),
        (Some(limit), None) => {
            let percent = 100.0 * current as f64 / limit.max(1) as f64;
            format!(" of its {} limit ({percent:.0}%)", human(limit))
        }
        (None, _) => ", with no limit".into(),
    };
    let change = cgroup.growth.as_ref().filter(|it| it.millis >= 1000);
    let change = change.map(|it| format!(", {}", growth(it.first, current, it.duration())));
    format!("Cgroup {path}: {}{limit}{}", human(current), change.unwrap_or_default())
}

/// The working set, the room under the limit and the time that it lasts.
pub fn outlook(cgroup: &Cgroup) -> Option<String> {
    let charge = &cgroup.charge;
    let mut text = format!("Working set {}.", human(charge.working_set?));
    if let Some(room) = charge.room.map(human) {
        let near = if charge.is_near_limit() { "Near the limit: " } else { "" };
        text += &format!(" {near}{room} is left once page cache is reclaimed");
        text += &match cgroup.growth.as_ref().and_then(|growth| growth.seconds_left) {
            Some(seconds) => format!(", which lasts {} at this rate.", roughly(seconds)),
            None => ".".into(),
        };
    }
    Some(match charge.oom_kills {
        Some(kills @ 1..) => format!("{text} OOM kills so far: {kills}."),
        _ => text,
    })
}

fn roughly(seconds: u64) -> String {
    let unit = [86_400, 3600, 60].into_iter().find(|unit| seconds >= 3 * unit).unwrap_or(1);
    span(Duration::from_secs(seconds / unit * unit))
}

/// The main parts, and what lies outside the charge.
pub fn parts(charge: &Charge) -> String {
    let with_detail = |(part, bytes)| match (part, charge.reclaimable_page_cache) {
        (Part::PageCache, Some(clean)) => {
            format!("{} ({} reclaimable)", list_parts([(part, bytes)]), human(clean))
        }
        _ => list_parts([(part, bytes)]),
    };
    let inside = Vec::from_iter(charge.main_parts().into_iter().map(with_detail)).join(", ");
    let outside = charge.outside.iter().map(|(&part, &bytes)| (part, bytes));
    match list_parts(outside.filter(|it| it.1 >= 1 << 20)) {
        outside if outside.is_empty() => inside,
        outside => format!("{inside}; outside the charge, {outside}"),
    }
}

/// A cgroup beside its earlier self, or beside itself if there is none.
pub fn pair<'a>(cgroup: &'a Cgroup, baseline: Option<&'a Snapshot>) -> Pair<&'a Charge> {
    let earlier = baseline.and_then(|it| it.cgroups.iter().find(|old| old.path == cgroup.path));
    Pair { before: &earlier.unwrap_or(cgroup).charge, after: &cgroup.charge }
}

/// The JSON form of a change. A figure that the baseline lacks has no `before`.
#[derive(Serialize)]
pub struct CgroupDiff<'a> {
    path: &'a str,
    current: Pair<Option<u64>>,
    limit: Pair<Option<u64>>,
    working_set: Pair<Option<u64>>,
    parts: BTreeMap<Part, Pair<Option<u64>>>,
    outside: BTreeMap<Part, Pair<Option<u64>>>,
    findings: &'a [Finding],
}

impl<'a> CgroupDiff<'a> {
    pub fn new(cgroup: &'a Cgroup, baseline: &Snapshot) -> Self {
        let before = baseline.cgroups.iter().find(|old| old.path == cgroup.path);
        let charges = Pair { before: before.map(|old| &old.charge), after: Some(&cgroup.charge) };
        let changes = |parts: &BTreeMap<Part, u64>| {
            parts.keys().map(|&part| (part, charges.map(|&it| it?.part(part)))).collect()
        };
        Self {
            path: &cgroup.path,
            current: charges.map(|&it| it?.current),
            limit: charges.map(|&it| it?.limit),
            working_set: charges.map(|&it| it?.working_set),
            parts: changes(&cgroup.charge.parts),
            outside: changes(&cgroup.charge.outside),
            findings: &cgroup.findings,
        }
    }
}

/// Every figure, as a depth, a name and a size. Those at depth 1 add up to the one above them.
pub fn rows(charges: Pair<&Charge>) -> Vec<(usize, String, Pair<u64>)> {
    let mut rows = Vec::new();
    let mut add = |depth, name: &str, figure: &dyn Fn(&Charge) -> Option<u64>| {
        rows.extend(
            charges.map(|it| figure(it)).known().map(|bytes| (depth, name.to_owned(), bytes)),
        );
    };
    add(0, "Charged", &|it| it.current);
    for &part in charges.after.parts.keys() {
        add(1, part.words(), &|it| it.part(part));
        if part == Part::PageCache {
            add(2, "reclaimable at once", &|it| it.reclaimable_page_cache);
        } else if part == Part::Kernel {
            add(2, "dentries, inodes and other caches", &|it| Some(it.kernel?.slab_reclaimable));
            add(2, "other objects", &|it| Some(it.kernel?.slab_unreclaimable));
            add(2, "page tables", &|it| Some(it.kernel?.page_tables));
            add(2, "stacks", &|it| Some(it.kernel?.stacks));
        }
    }
    for &part in charges.after.outside.keys() {
        add(0, &format!("Not charged: {}", part.words()), &|it| it.part(part));
    }
    add(0, "Working set", &|it| it.working_set);
    add(0, "Peak", &|it| it.peak);
    add(0, "Limit", &|it| it.limit);
    rows
}

/// A label and a line for each kind of holder that was found.
pub fn holders(cgroup: &Cgroup) -> Vec<(&'static str, String)> {
    let Some(causes) = &cgroup.causes else { return Vec::new() };
    let kinds = [
        ("In tmpfs", &causes.tmpfs_files),
        ("Queued", &causes.sockets),
        ("Descriptors", &causes.open_files),
    ];
    let lines = kinds.map(|(label, holders)| holders.iter().map(move |it| (label, it.words())));
    lines.into_iter().flatten().collect()
}
