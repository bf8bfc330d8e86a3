//! The brief report of one process.

use super::screen::{self, Screen};
use super::{census, cgroup};
use crate::model::findings;
use crate::model::scale::human;
use crate::model::snapshot::{Process, Snapshot};
use crate::render::findings::{in_full, sentence, size_and_growth, where_memory_is};
use crate::render::groups::{self, Group};
use crate::render::wrap::{cell, wrap};
use crate::render::{GroupBy, Sort, View, remarks};

const HEIGHT: usize = 40;
const TABLE_ROWS: usize = 5;

/// What follows the findings, most useful first. Each is shown whole if there is room, or not at all.
const PARAGRAPHS: &[fn(&Process, View) -> Vec<String>] = &[census::table, table];

pub fn lines(snapshot: &Snapshot, process: &Process, view: View) -> Vec<String> {
    let target = (!process.exited).then_some(process.pid);
    let mut screen = Screen::new(HEIGHT, screen::ending(snapshot, target));
    let (name, fate) = (&process.comm, remarks::fate(process));
    let place = remarks::in_container(process);
    let heading = format!("{name} ({}){place}{fate}: {}", process.pid, size_and_growth(process));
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
    let (column, figure): (_, fn(&Group) -> u64) = match view.sort {
        Sort::Growth => ("growth", |group| group.growth),
        Sort::Live | Sort::Allocated if !process.exited => ("live", |group| group.live),
        _ => ("peaks", |group| group.peak),
    };
    let row = |name: &str, [size, allocated]: [String; 2]| {
        format!("{}{size:>10}{allocated:>10}", cell(name, 60))
    };
    let rows = Vec::from_iter(worth_a_row.take(TABLE_ROWS).map(|group| {
        row(&format!("  {}", group.name), [figure(group), group.allocated].map(human))
    }));
    // One library alone says nothing that the lines above did not.
    if rows.is_empty() || rows.len() == 1 && view == (View { brief: true, ..View::default() }) {
        return Vec::new();
    }
    let title = match view.group_by {
        GroupBy::Library => "Allocated while traced, by library",
        GroupBy::Package => "Allocated while traced, by package",
    };
    [vec![row(title, [column, "in all"].map(String::from))], rows].concat()
}
