//! The brief report of several processes, in which workers that share a cause share a finding.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::screen::{self, Screen};
use crate::model::finding::Finding;
use crate::model::findings::{self, trend::Trend};
use crate::model::scale::{human, human_delta};
use crate::model::snapshot::{Process, Snapshot};
use crate::render::findings::{growth, in_full, sentence, where_memory_is};
use crate::render::wrap::{cell, wrap};

const HEIGHT: usize = 60;
const TABLE_ROWS: usize = 10;

/// The findings of one cause, the largest first.
type Cause<'a> = Vec<(&'a Process, &'a Finding)>;

pub fn lines(snapshot: &Snapshot) -> Vec<String> {
    let processes = &snapshot.processes[..];
    let found = Vec::from_iter(processes.iter().map(findings::of));
    let mut by_interest = Vec::from_iter(processes.iter().zip(&found));
    by_interest.sort_by_cached_key(|(process, found)| {
        Reverse((found.first().map(findings::importance), !process.exited, process.total.resident))
    });
    let chief = by_interest[0].0;
    let is_child = |it: &Process| processes.iter().any(|other| it.parent_pid == Some(other.pid));
    let root = processes.iter().min_by_key(|it| (is_child(it), it.started_at)).unwrap_or(chief);

    let target = (!root.exited).then_some(root.pid);
    let mut screen = Screen::new(HEIGHT, screen::ending(snapshot, target));
    let (label, parts) = where_memory_is(chief);
    let label = label.replace(':', &format!(" in {}:", chief.pid));
    screen.add([wrap("", &heading(processes, root), 2), wrap(&label, &parts, 2)].concat(), 0);

    let rows = by_interest.iter().map(|(process, found)| row(process, found.first()));
    let mut table = vec![format!(
        "{:>8}  {}{:>10}{:>10}  finding",
        "PID",
        cell("process", 32),
        "resident",
        "growth"
    )];
    table.extend(rows.take(TABLE_ROWS));
    table.extend(
        (processes.len() > TABLE_ROWS)
            .then(|| format!("{:>8}  and {} more", "", processes.len() - TABLE_ROWS)),
    );

    let mut seen = BTreeSet::new();
    let notes = by_interest
        .iter()
        .flat_map(|it| screen::notes(it.0).into_iter().map(|note| (it.0.pid, note)));
    let notes = notes.filter(|(_, note)| seen.insert(note.clone())).take(3);
    let notes =
        Vec::from_iter(notes.flat_map(|(pid, note)| wrap(&format!("Note ({pid}): "), &note, 2)));

    let all = by_interest.iter().flat_map(|(process, found)| found.iter().map(|it| (*process, it)));
    let causes = causes(all.collect());
    if causes.is_empty() {
        screen.add_paragraph(wrap("", &findings::why_none(chief), 3), 0);
    }
    let forms = |(rank, cause): (usize, &Cause)| {
        let subject = subject(cause);
        [in_full(rank, cause[0].1, &subject), sentence(rank, cause[0].1, &subject, 2)]
    };
    screen.add_findings((1..).zip(&causes).map(forms).collect(), table.len() + notes.len() + 2);
    screen.add_paragraph(table, 0);
    screen.add_paragraph(notes, 0);
    screen.finish()
}

fn heading(processes: &[Process], root: &Process) -> String {
    let running = || processes.iter().filter(|process| !process.exited);
    let sum = |sizes: &mut dyn Iterator<Item = u64>| sizes.fold(0, u64::saturating_add);
    let trends = Vec::from_iter(running().filter_map(Trend::of));
    let [first, last] = [Trend::first, Trend::last].map(|size| sum(&mut trends.iter().map(size)));
    let duration = trends.iter().map(Trend::duration).max().filter(|it| it.as_secs() >= 1);
    let growth = duration.map(|duration| format!(", {}", growth(first, last, duration)));
    let size = match running().count() {
        0 => "all have exited".into(),
        _ => format!(
            "{} resident in sum",
            human(sum(&mut running().filter_map(|it| it.total.resident)))
        ),
    };
    let others = processes.len() - 1;
    format!("{} ({}) and {others} more: {size}{}", root.comm, root.pid, growth.unwrap_or_default())
}

fn row(process: &Process, finding: Option<&Finding>) -> String {
    let resident = match process.total.resident {
        _ if process.exited => "exited".into(),
        resident => resident.map_or("-".into(), human),
    };
    let growth = Trend::of(process).map_or("-".into(), |it| human_delta(it.first(), it.last()));
    let finding = finding.map(|it| format!("  {} of {}", it.kind.name(), human(it.bytes)));
    let (pid, name) = (process.pid, cell(&process.comm, 32));
    format!("{pid:>8}  {name}{resident:>10}{growth:>10}{}", finding.unwrap_or_default())
}

fn causes<'a>(mut all: Cause<'a>) -> Vec<Cause<'a>> {
    all.sort_by_key(|(_, finding)| Reverse(finding.bytes));
    let key = |&(process, finding): &(&'a Process, &'a Finding)| {
        let frame = finding.frame.as_ref().map(|it| (&it.function, &it.file, it.line));
        (&process.comm, finding.kind, &finding.category, frame)
    };
    let mut causes: Vec<Cause> = Vec::new();
    for one in all {
        match causes.iter_mut().find(|cause| key(&cause[0]) == key(&one)) {
            Some(cause) => cause.push(one),
            None => causes.push(vec![one]),
        }
    }
    let importance = |cause: &Cause| {
        cause.iter().map(|it| findings::importance(it.1)).fold(0, u64::saturating_add)
    };
    causes.sort_by_key(|cause| Reverse(importance(cause)));
    causes
}

/// ` of 96MB in 4 processes. Most in gunicorn (1234)`.
fn subject(cause: &Cause) -> String {
    let largest = format!(" in {} ({})", cause[0].0.comm, cause[0].0.pid);
    let processes = BTreeSet::from_iter(cause.iter().map(|it| it.0.pid)).len();
    let bytes = cause.iter().map(|it| it.1.bytes).fold(0, u64::saturating_add);
    match processes {
        1 => largest,
        _ => format!(" of {} in {processes} processes. Most{largest}", human(bytes)),
    }
}
