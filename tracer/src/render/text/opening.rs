//! What the full report says before its figures: the findings, and the sums by package.

use super::page::Page;
use crate::model::findings;
use crate::model::snapshot::Process;
use crate::render::findings::{in_full, size_and_growth, where_memory_is};
use crate::render::wrap::{cell, wrap};
use crate::render::{GroupBy, groups};

pub fn findings(page: &mut Page, process: &Process) {
    let found = findings::of(process);
    let (label, parts) = where_memory_is(process);
    let mut lines = Vec::new();
    // A diff counts growth from its own baseline.
    if !page.is_diff {
        lines.extend(wrap("Size: ", &size_and_growth(process), 2));
        lines.extend(wrap(label, &parts, 2));
        lines.push(String::new());
    }
    match found.len() {
        0 => lines.extend(wrap("Findings: ", &findings::why_none(process), 3)),
        count => lines.push(format!("Findings: {count}")),
    }
    for (rank, finding) in (1..).zip(found.iter()) {
        lines.push(String::new());
        lines.extend(in_full(rank, finding, ""));
    }
    for text in findings::beside(process, &found) {
        lines.push(String::new());
        lines.extend(wrap("", &text, 3));
    }
    lines.iter().for_each(|line| page.line(line));
    page.blank();
}

pub fn packages(page: &mut Page, process: &Process) {
    if page.view.group_by != GroupBy::Package || process.sites.is_none() {
        return;
    }
    put!(page, "Packages (their sites summed, peaks too){}:", page.mark);
    page.blank();
    let row = |name: &str, [live, peak, allocated, growth]: [String; 4], sites: &str| {
        format!("  {}{live:>13}{peak:>13}{allocated:>15}{growth:>13}{sites:>7}", cell(name, 37))
    };
    page.line(&row("package", ["live", "peak", "allocated", "growth"].map(String::from), "sites"));
    let groups = groups::of(process, page.view);
    for group in groups.iter().take(page.top) {
        let sizes = [group.live, group.peak, group.allocated, group.growth];
        page.line(&row(&group.name, sizes.map(|it| page.amount(it)), &group.sites.to_string()));
    }
    if let Some(rest) = groups.get(page.top..).filter(|rest| !rest.is_empty()) {
        let live = rest.iter().map(|group| group.live).fold(0, u64::saturating_add);
        put!(page, "  (and {} more, holding {})", rest.len(), page.amount(live));
    }
    page.blank();
}
