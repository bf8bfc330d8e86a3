//! What comes before the first process: the cgroups, and the table of several processes.

use super::cell::Cell;
use super::findings::Card;
use crate::model::diff::ProcessDiff;
use crate::model::printable;
use crate::model::snapshot::{Process, Snapshot};
use crate::render::tree::{Member, Row, Tree};
use crate::render::{cgroup, several};

const MOST_ROWS: usize = 40;

pub struct CgroupSection {
    pub heading: String,
    /// The outlook and the notices.
    pub notes: Vec<String>,
    pub cards: Vec<Card>,
    /// Each with its depth.
    pub rows: Vec<(usize, String, Cell)>,
    pub holders: Vec<String>,
}

pub fn cgroups(baseline: Option<&Snapshot>, snapshot: &Snapshot) -> Vec<CgroupSection> {
    let section = |shown| {
        let rows = cgroup::rows(cgroup::pair(shown, baseline)).into_iter();
        let holders = cgroup::holders(shown).into_iter();
        CgroupSection {
            heading: printable(&cgroup::heading(shown)),
            notes: cgroup::outlook(shown)
                .iter()
                .chain(&shown.notices)
                .map(|it| printable(it))
                .collect(),
            cards: shown.findings.iter().map(|finding| Card::new(finding, None)).collect(),
            rows: rows.map(|(depth, name, bytes)| (depth, name, Cell::size(bytes))).collect(),
            holders: holders
                .map(|(label, holder)| printable(&format!("{label}: {holder}")))
                .collect(),
        }
    };
    cgroup::worth_showing(snapshot).map(section).collect()
}

pub struct ProcessTable {
    pub heading: String,
    pub columns: Vec<several::Column>,
    pub rows: Vec<ProcessRow>,
    /// Each cause once, with the number of the section of the process that has most of it.
    pub causes: Vec<(usize, String, String)>,
}

pub struct ProcessRow {
    pub depth: usize,
    pub label: String,
    /// The number of the section of its largest process.
    pub section: usize,
    pub figures: Vec<String>,
    pub finding: &'static str,
}

/// None for a single process.
pub fn processes(diffs: &[ProcessDiff], members: Vec<Member>) -> Option<ProcessTable> {
    if members.len() < 2 {
        return None;
    }
    let section = |process: &Process| {
        1 + diffs.iter().position(|diff| std::ptr::eq(diff.process, process)).unwrap_or(0)
    };
    let causes = several::causes(diffs.iter().filter_map(|diff| diff.sides.after));
    let causes = causes.iter().take(MOST_ROWS).map(|cause| {
        let subject = format!("{}{}", cause.finding().kind.name(), cause.subject());
        (section(cause.process()), printable(&subject), printable(&cause.finding().text))
    });
    let mut tree = Tree::new(members);
    tree.shorten(MOST_ROWS);
    let columns = several::columns(&tree);
    let row = |row: &Row, finding| ProcessRow {
        depth: row.depth,
        label: printable(
            &row.pid().map_or(row.label.clone(), |pid| format!("{} ({pid})", row.label)),
        ),
        section: section(row.members[0].process),
        figures: columns.iter().map(|it| (it.figure)(row).unwrap_or_default()).collect(),
        finding,
    };
    let rows = tree.rows.iter().map(|it| row(it, several::finding_kind(it)));
    let rows = rows.chain([row(&tree.total, "")]).collect();
    let heading = printable(&several::heading(&tree));
    Some(ProcessTable { heading, columns, rows, causes: causes.collect() })
}
