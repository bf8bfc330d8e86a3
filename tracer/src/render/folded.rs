//! Folded stacks: `malloc;category;outer;inner BYTES`, and `… BEFORE AFTER` in a diff.

use std::collections::BTreeMap;

use super::stacks::{self, Stack};
use super::view::View;
use crate::model::diff::{Pair, compare};
use crate::model::printable;
use crate::model::site::Site;
use crate::model::snapshot::{Process, Snapshot};

pub struct Folded {
    weights: BTreeMap<String, Pair<u64>>,
    is_diff: bool,
}

impl Folded {
    pub fn snapshot(snapshot: &Snapshot, view: View) -> Self {
        let processes =
            snapshot.processes.iter().map(|process| (process, stacks::of_process(process)));
        Self::fold(processes, false, view)
    }

    pub fn diff(before: &Snapshot, after: &Snapshot, view: View) -> Self {
        let processes = compare(before, after);
        Self::fold(
            processes.iter().map(|compared| (compared.process, stacks::of_diff(compared))),
            true,
            view,
        )
    }

    fn fold<'a>(
        processes: impl ExactSizeIterator<Item = (&'a Process, Vec<Stack<'a>>)>,
        is_diff: bool,
        view: View,
    ) -> Self {
        let weight = |stack: &Stack| match stack.site {
            _ if is_diff => stack.live_bytes(),
            Some(site) => Pair::same(view.sort.weight(site)),
            None => {
                let (kind, usage) = (stack.kind, stack.usage.after.clone());
                Pair::same(view.sort.weight(&Site { kind, usage, ..Site::default() }))
            }
        };
        let several = processes.len() > 1;
        let mut weights = BTreeMap::<String, Pair<u64>>::new();
        for (process, stacks) in processes {
            let root = several.then(|| one_frame(&format!("{} ({})", process.comm, process.pid)));
            for stack in stacks.iter().filter(|stack| weight(stack).larger() > 0) {
                let mut names = Vec::from_iter(stack.names().map(|name| one_frame(&name)));
                // The second name is the category's.
                if let Some(site) = stack.site {
                    names[1] = one_frame(&view.group_by.name(site));
                }
                let path: Vec<String> = root.clone().into_iter().chain(names).collect();
                weights.entry(path.join(";")).or_default().add(weight(stack));
            }
        }
        Self { weights, is_diff }
    }

    pub fn total(&self) -> Pair<u64> {
        let mut total = Pair::default();
        self.weights.values().for_each(|&bytes| total.add(bytes));
        total
    }

    pub fn text(&self) -> String {
        let line = |(path, bytes): (&String, &Pair<u64>)| match self.is_diff {
            true => format!("{path} {} {}\n", bytes.before, bytes.after),
            false => format!("{path} {}\n", bytes.after),
        };
        self.weights.iter().map(line).collect()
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
