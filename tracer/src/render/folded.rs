//! Folded stacks: `malloc;category;outer;inner BYTES`, and `… BEFORE AFTER` in a diff.

use std::collections::BTreeMap;

use super::stacks::{self, Stack};
use crate::model::diff::{Pair, compare};
use crate::model::printable;
use crate::model::snapshot::{Process, Snapshot};

pub struct Folded {
    live_bytes: BTreeMap<String, Pair<u64>>,
    is_diff: bool,
}

impl Folded {
    pub fn snapshot(snapshot: &Snapshot) -> Self {
        let processes =
            snapshot.processes.iter().map(|process| (process, stacks::of_process(process)));
        Self::fold(processes, false)
    }

    pub fn diff(before: &Snapshot, after: &Snapshot) -> Self {
        let processes = compare(before, after);
        Self::fold(processes.iter().map(|books| (books.process, stacks::of_diff(books))), true)
    }

    fn fold<'a>(
        processes: impl ExactSizeIterator<Item = (&'a Process, Vec<Stack<'a>>)>,
        is_diff: bool,
    ) -> Self {
        let several = processes.len() > 1;
        let mut live_bytes = BTreeMap::<String, Pair<u64>>::new();
        for (process, stacks) in processes {
            let root = several.then(|| one_frame(&format!("{} ({})", process.comm, process.pid)));
            for stack in stacks.iter().filter(|stack| stack.live_bytes().larger() > 0) {
                let names = stack.names().map(|name| one_frame(&name));
                let path: Vec<String> = root.clone().into_iter().chain(names).collect();
                live_bytes.entry(path.join(";")).or_default().add(stack.live_bytes());
            }
        }
        Self { live_bytes, is_diff }
    }

    pub fn total(&self) -> Pair<u64> {
        let mut total = Pair::default();
        self.live_bytes.values().for_each(|&bytes| total.add(bytes));
        total
    }

    pub fn text(&self) -> String {
        let line = |(path, bytes): (&String, &Pair<u64>)| match self.is_diff {
            true => format!("{path} {} {}\n", bytes.before, bytes.after),
            false => format!("{path} {}\n", bytes.after),
        };
        self.live_bytes.iter().map(line).collect()
    }
}

/// The format has no quoting: `;` would split the name, and a last word of digits read as a size.
fn one_frame(name: &str) -> String {
    let name = printable(name.trim()).replace(';', ":");
    match name.rsplit_once(' ') {
        Some((start, last)) if last.chars().all(|c| c.is_ascii_digit() || c == '.') => {
            format!("{start}_{last}")
        }
        _ if name.is_empty() => "[unnamed]".into(),
        _ => name,
    }
}
