//! Only the answer, on one screen.

mod census;
mod many;
mod one;
mod screen;

use super::View;
use crate::model::snapshot::Snapshot;

pub fn snapshot(snapshot: &Snapshot, view: View) -> String {
    let lines = match &snapshot.processes[..] {
        [] => vec!["No processes.".into()],
        [process] => one::lines(snapshot, process, view),
        _ => many::lines(snapshot),
    };
    lines.join("\n") + "\n"
}
