//! The first view of several processes: their tree, with like workers summed.

use std::collections::HashMap;

use super::history::History;
use super::rows::{self, Cell, Column, GROWTH, Row, column};
use crate::model::snapshot::Process;
use crate::render::several;
use crate::render::tree::{self, Member, Tree};

pub const COLUMNS: &[Column] = &[
    column("PID", 7),
    Column { title: "COMMAND", width: None },
    column("LEVEL", 7),
    column("PSS", 8),
    column("PEAK", 8),
    GROWTH,
];

/// The key of a process's footprint among its categories.
pub const FOOTPRINT: u64 = 1;

/// `histories` are by process key.
fn tree<'a>(processes: &'a [Process], histories: &HashMap<u64, History>) -> Tree<'a> {
    let member = |process: &'a Process| Member {
        process,
        is_running: !process.exited,
        bytes: histories.get(&rows::process_key(process)).map(|it| it.growth(FOOTPRINT)),
    };
    Tree::new(processes.iter().map(member).collect())
}

/// A row of several stands for the largest of them when it is opened.
pub fn rows<'a>(
    processes: &'a [Process],
    histories: &'a HashMap<u64, History>,
) -> Option<Vec<Row<'a>>> {
    let row = |row: &tree::Row<'a>| {
        let process = row.members[0].process;
        let history = histories.get(&rows::process_key(process))?;
        let level = if row.has_exited() { "exited".into() } else { process.level.to_string() };
        Some(Row {
            cells: vec![
                row.pid().map_or(Cell::words(""), |pid| Cell::count(pid.into(), "")),
                Cell::words(&row.indented_label()),
                Cell::words(&level),
                Cell::size(row.pss(), ""),
                Cell::size(row.peak(), ""),
                Cell::change(row.growth().unwrap_or_default(), ""),
            ],
            trend: (history, FOOTPRINT),
            alarming: row.members.iter().any(|member| !member.process.lost.is_empty()),
            ..rows::process(process, history)
        })
    };
    tree(processes, histories).rows.iter().map(row).collect()
}

/// `256MB in all (PSS)`.
pub fn total(processes: &[Process]) -> Option<String> {
    let all =
        tree::Row { depth: 0, members: Member::since_attach(processes), label: String::new() };
    several::total_size(&all)
}
