//! The brief report of one process.

use super::screen::{self, Screen};
use super::{census, cgroup};
use crate::model::findings;
use crate::model::scale::human;
use crate::model::snapshot::{Process, Snapshot};
use crate::render::findings::{in_full, sentence, size_and_growth, where_memory_is};
use crate::render::wrap::{cell, wrap};
use crate::render::{GroupBy, View, groups, remarks};

const HEIGHT: usize = 40;
const TABLE_ROWS: usize = 5;

/// What follows the findings, most useful first. Each is shown whole if there is room, or not at all.
const PARAGRAPHS: &[fn(&Process, View) -> Vec<String>] = &[census::table, table];

pub fn lines(snapshot: &Snapshot, process: &Process, view: View) -> Vec<String> {
    let target = (!process.exited).then_some(process.pid);
    let mut screen = Screen::new(HEIGHT, screen::ending(snapshot, target));
    let (name, fate) = (&process.comm, remarks::fate(process));
    let heading = format!("{name} ({}){fate}: {}", process.pid, size_and_growth(process));
    let (label, parts) = where_memory_is(process);
    screen.add(cgroup::asked_for(snapshot), 0);
    screen.add([wrap("", &heading, 2), wrap(label, &parts, 2)].concat(), 0);
    screen.add_paragraph(cgroup::implied(snapshot), 0);

    let found = findings::of(process);
    let beside = findings::beside(process, &found);
    let beside = Vec::from_iter(beside.iter().flat_map(|text| wrap("", text, 2)));
    let notes = screen::notes(process);
    let notes = Vec::from_iter(notes.iter().take(3).flat_map(|note| wrap("Note: ", note, 2)));
    let after_findings = beside.len() + notes.len() + 2;
    if found.is_empty() {
        screen.add_paragraph(wrap(cgroup::scope(snapshot), &findings::why_none(process), 3), 0);
    }
    let forms = |(rank, finding)| [in_full(rank, finding, ""), sentence(rank, finding, "", 2)];
    let ranked = (cgroup::first_rank(snapshot)..).zip(found.iter());
    screen.add_findings(ranked.map(forms).collect(), after_findings);
    screen.add_paragraph(beside, 0);
    for paragraph in PARAGRAPHS {
        screen.add_paragraph(paragraph(process, view), notes.len() + 1);
    }
    screen.add_paragraph(notes, 0);
    screen.finish()
}

/// Who allocated what since attach.
fn table(process: &Process, view: View) -> Vec<String> {
    let groups = groups::of(process, view);
    let largest = groups.iter().map(|group| group.peak).fold(0, u64::max);
    let worth_a_row = groups.iter().filter(|group| group.peak >= (largest / 100).max(64 << 10));
    let row = |name: &str, sizes: [String; 3]| {
        let [live, growth, allocated] = sizes;
        format!("{}{live:>10}{growth:>10}{allocated:>11}", cell(name, 40))
    };
    let rows = worth_a_row.take(TABLE_ROWS).map(|group| {
        let held = if process.exited { group.peak } else { group.live };
        row(&format!("  {}", group.name), [held, group.growth, group.allocated].map(human))
    });
    let rows: Vec<String> = rows.collect();
    let title = match view.group_by {
        GroupBy::Library => "Allocated while traced, by library",
        GroupBy::Package => "Allocated while traced, by package",
    };
    let columns = [if process.exited { "peaks" } else { "live" }, "growth", "allocated"];
    let heading = (!rows.is_empty()).then(|| row(title, columns.map(String::from)));
    heading.into_iter().chain(rows).collect()
}
