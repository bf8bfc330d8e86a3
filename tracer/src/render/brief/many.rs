//! The brief report of several processes, in which workers that share a cause share a finding.

use std::collections::BTreeSet;

use super::cgroup;
use super::screen::{self, Screen};
use crate::model::findings;
use crate::model::snapshot::{Process, Snapshot};
use crate::model::words::elapsed;
use crate::render::findings::{growth, in_full, sentence, where_memory_is};
use crate::render::several::{self, Cause};
use crate::render::tree::{Member, Tree};
use crate::render::wrap::wrap;

const HEIGHT: usize = 60;
const TABLE_ROWS: usize = 16;
/// So that the first finding starts within ten lines.
const TABLE_ROWS_ABOVE_FINDINGS: usize = 5;

pub fn lines(snapshot: &Snapshot) -> Vec<String> {
    let processes = &snapshot.processes[..];
    let causes = several::causes(processes);
    let size =
        |it: &&Process| (!it.exited, it.footprint.map(|now| now.bytes).or(it.total.resident));
    let largest = processes.iter().max_by_key(size).unwrap_or(&processes[0]);
    let chief = causes.first().map_or(largest, Cause::process);
    let mut tree = Tree::new(Member::since_attach(processes));
    tree.shorten(if causes.is_empty() { TABLE_ROWS } else { TABLE_ROWS_ABOVE_FINDINGS });
    let root = tree.rows[0].members[0].process;

    let target = (!root.exited).then_some(root.pid);
    let mut screen = Screen::new(HEIGHT, screen::ending(snapshot, target));
    screen.add(cgroup::asked_for(snapshot), 0);
    screen.add([wrap("", &heading(snapshot, &tree), 2), several::lines(&tree)].concat(), 0);
    screen.add_paragraph(cgroup::implied(snapshot), 0);

    let mut seen = BTreeSet::new();
    let notes = [chief].into_iter().chain(processes);
    let notes = notes.flat_map(|it| screen::notes(it).into_iter().map(|note| (it.pid, note)));
    let notes = notes.filter(|(_, note)| seen.insert(note.clone())).take(3);
    let notes =
        Vec::from_iter(notes.flat_map(|(pid, note)| wrap(&format!("Note ({pid}): "), &note, 2)));

    if causes.is_empty() {
        screen.add_paragraph(wrap(cgroup::scope(snapshot), &findings::why_none(chief), 3), 0);
    }
    let forms = |(rank, cause): (usize, &Cause)| {
        let subject = cause.subject();
        [in_full(rank, cause.finding(), &subject), sentence(rank, cause.finding(), &subject, 2)]
    };
    let ranked = (cgroup::first_rank(snapshot)..).zip(&causes);
    screen.add_findings(ranked.map(forms).collect(), notes.len() + 4);
    let (label, parts) = where_memory_is(chief);
    screen.add_paragraph(wrap(&label.replace(':', &format!(" in {}:", chief.pid)), &parts, 2), 0);
    screen.add_paragraph(notes, 0);
    screen.finish()
}

fn heading(snapshot: &Snapshot, tree: &Tree) -> String {
    let began = snapshot.processes.iter().filter_map(|it| Some(it.footprint?.first_at)).min();
    let duration = began.map(|at| elapsed(at, snapshot.taken_at)).filter(|it| it.as_secs() >= 1);
    match tree.total.growth().zip(duration).filter(|_| !tree.total.has_exited()) {
        Some((bytes, duration)) => {
            format!("{}, {}", several::heading(tree), growth(bytes.before, bytes.after, duration))
        }
        None => several::heading(tree),
    }
}
