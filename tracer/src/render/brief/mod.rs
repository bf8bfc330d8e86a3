//! Only the answer, on one screen.

mod census;
mod cgroup;
mod many;
mod one;
mod screen;

use super::View;
use crate::model::snapshot::Snapshot;

pub fn snapshot(snapshot: &Snapshot, view: View) -> String {
    let lines = match &snapshot.processes[..] {
        [] => [cgroup::asked_for(snapshot), vec!["No processes.".into()]].concat(),
        [process] => one::lines(snapshot, process, view),
        _ => many::lines(snapshot),
    };
    lines.join("\n") + "\n"
}
