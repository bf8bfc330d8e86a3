//! What opens a report of several processes: the cells of their table, and each shared finding once.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use super::tree::{Row, Tree};
use super::wrap::cell;
use crate::model::finding::Finding;
use crate::model::findings;
use crate::model::scale::{human, human_delta};
use crate::model::snapshot::Process;

/// Less in swap and hugetlb pages is not mentioned.
const LEAST_BEYOND_PSS: u64 = 1 << 20;

/// The findings of one cause, the largest first.
pub struct Cause<'a>(Vec<(&'a Process, Cow<'a, Finding>)>);

impl<'a> Cause<'a> {
    pub fn process(&self) -> &'a Process {
        self.0[0].0
    }

    pub fn finding(&self) -> &Finding {
        &self.0[0].1
    }

    /// ` of 96MB in 4 processes. Most in gunicorn (1234)`.
    pub fn subject(&self) -> String {
        let largest = format!(" in {} ({})", self.process().comm, self.process().pid);
        let bytes = self.0.iter().map(|it| it.1.bytes).fold(0, u64::saturating_add);
        match BTreeSet::from_iter(self.0.iter().map(|it| it.0.pid)).len() {
            1 => largest,
            processes => format!(" of {} in {processes} processes. Most{largest}", human(bytes)),
        }
    }
}

/// Most important first.
pub fn causes<'a>(processes: impl IntoIterator<Item = &'a Process>) -> Vec<Cause<'a>> {
    let mut all = Vec::new();
    for process in processes {
        match findings::of(process) {
            Cow::Borrowed(saved) => all.extend(saved.iter().map(|it| (process, Cow::Borrowed(it)))),
            Cow::Owned(found) => all.extend(found.into_iter().map(|it| (process, Cow::Owned(it)))),
        }
    }
    all.sort_by_key(|(_, finding)| Reverse(finding.bytes));
    let (mut causes, mut places) = (Vec::<Cause>::new(), HashMap::new());
    for (process, finding) in all {
        let frame =
            finding.frame.as_ref().map(|it| (it.function.clone(), it.file.clone(), it.line));
        // Two findings of one process have two causes, however alike they look.
        let alike = places.entry((&process.comm, finding.kind, finding.category.clone(), frame));
        let alike: &mut Vec<usize> = alike.or_default();
        match alike.iter().find(|&&at| causes[at].0.iter().all(|it| it.0.pid != process.pid)) {
            Some(&place) => causes[place].0.push((process, finding)),
            None => {
                alike.push(causes.len());
                causes.push(Cause(vec![(process, finding)]));
            }
        }
    }
    causes.sort_by_key(|cause| {
        Reverse(cause.0.iter().map(|it| findings::importance(&it.1)).fold(0, u64::saturating_add))
    });
    causes
}

pub struct Column {
    pub title: &'static str,
    pub meaning: &'static str,
    pub figure: fn(&Row) -> Option<String>,
}

/// Those that have something to show. A snapshot that was saved without PSS has resident sizes.
pub fn columns(tree: &Tree) -> Vec<Column> {
    let all = [
        Column {
            title: "PSS",
            meaning: "shared pages divided",
            figure: |row| {
                if row.has_exited() { Some("exited".into()) } else { row.pss().map(human) }
            },
        },
        Column {
            title: "resident",
            meaning: "shared pages in each",
            figure: |row| {
                row.sum(|it| it.total.resident).filter(|_| row.pss().is_none()).map(human)
            },
        },
        Column {
            title: "swap+huge",
            meaning: "swap and hugetlb",
            figure: |row| {
                Some(row.beyond_pss()).filter(|&bytes| bytes >= LEAST_BEYOND_PSS).map(human)
            },
        },
        Column {
            title: "growth",
            meaning: "with swap and hugetlb",
            figure: |row| row.growth().map(|bytes| human_delta(bytes.before, bytes.after)),
        },
        Column { title: "peak", meaning: "of one process", figure: |row| row.peak().map(human) },
    ];
    all.into_iter().filter(|column| (column.figure)(&tree.total).is_some()).collect()
}

/// `leak` for a row whose processes have findings: the kind of the most important.
pub fn finding_kind(row: &Row) -> &'static str {
    let firsts = row.members.iter().filter_map(|member| {
        findings::of(member.process).first().map(|it| (findings::importance(it), it.kind.name()))
    });
    firsts.max().map_or("", |(_, kind)| kind)
}

/// The table in 100 columns, with its titles and without its total.
pub fn lines(tree: &Tree) -> Vec<String> {
    let columns = columns(tree);
    let titles = Vec::from_iter(columns.iter().map(|column| column.title.to_owned()));
    let rows = tree.rows.iter().map(|row| row_line(row, &columns, finding_kind(row)));
    [line("PID", "process", &titles, "")].into_iter().chain(rows).collect()
}

pub fn total_line(tree: &Tree) -> String {
    row_line(&tree.total, &columns(tree), "")
}

fn row_line(row: &Row, columns: &[Column], finding: &str) -> String {
    let figures = columns.iter().map(|column| (column.figure)(row).unwrap_or("-".into()));
    let pid = row.pid().map(|pid| pid.to_string()).unwrap_or_default();
    line(&pid, &row.indented_label(), &Vec::from_iter(figures), finding)
}

fn line(pid: &str, name: &str, figures: &[String], finding: &str) -> String {
    let name = cell(name, 77 - 10 * figures.len());
    let figures = String::from_iter(figures.iter().map(|figure| format!("{figure:>10}")));
    format!("{pid:>8}  {name}{figures}  {finding}").trim_end().to_owned()
}

/// `256MB in all (PSS)`.
pub fn total_size(total: &Row) -> Option<String> {
    let beyond = total.beyond_pss();
    let what = if beyond < LEAST_BEYOND_PSS { "PSS" } else { "PSS, swap and hugetlb" };
    Some(format!("{} in all ({what})", human(total.pss()?.saturating_add(beyond))))
}

/// `postgres (812) and 9 more: 256MB in all (PSS)`.
pub fn heading(tree: &Tree) -> String {
    let (total, root) = (&tree.total, tree.rows[0].members[0].process);
    let size = match (total_size(total), total.sum(|it| it.total.resident)) {
        _ if total.has_exited() => "all have exited".into(),
        (Some(size), _) => size,
        (None, Some(resident)) => format!("{} resident in sum", human(resident)),
        (None, None) => "not read yet".into(),
    };
    let others = total.members.len() - 1;
    let place = super::remarks::in_container(root);
    format!("{} ({}){place} and {others} more: {size}", root.comm, root.pid)
}
