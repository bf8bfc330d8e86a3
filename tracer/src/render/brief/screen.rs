//! What the brief reports of one process and of many have in common.

use crate::model::findings::sharing;
use crate::model::snapshot::{Process, Snapshot};
use crate::model::words::{elapsed, span};
use crate::render::remarks;
use crate::render::wrap::wrap;

/// Lines up to a limit, with room kept for the ending.
pub struct Screen {
    lines: Vec<String>,
    ending: Vec<String>,
    height: usize,
}

impl Screen {
    pub fn new(height: usize, ending: Vec<String>) -> Self {
        Self { lines: Vec::new(), ending, height }
    }

    /// Adds the whole block if that leaves `spare` lines free, else nothing.
    pub fn add(&mut self, block: Vec<String>, spare: usize) -> bool {
        let fits = self.lines.len() + block.len() + spare + 1 + self.ending.len() <= self.height;
        if fits {
            self.lines.extend(block);
        }
        fits
    }

    /// The same after a blank line.
    pub fn add_paragraph(&mut self, block: Vec<String>, spare: usize) -> bool {
        block.is_empty() || self.add([vec![String::new()], block].concat(), spare)
    }

    /// As many as fit in full, then by their sentences, then as a count.
    pub fn add_findings(&mut self, findings: Vec<[Vec<String>; 2]>, spare: usize) {
        let (count, mut in_full) = (findings.len(), true);
        for (index, [whole, sentence]) in findings.into_iter().enumerate() {
            let for_the_rest = (2 * (count - index - 1)).min(5);
            in_full = in_full && self.add_paragraph(whole, spare + for_the_rest);
            if !in_full && !self.add(sentence, spare + 1) {
                self.add(vec![format!("… and {} more findings.", count - index)], 0);
                return;
            }
        }
    }

    pub fn finish(self) -> Vec<String> {
        [self.lines, vec![String::new()], self.ending].concat()
    }
}

/// What limits the answer, the weightiest first. That the attach was late goes without saying.
pub fn notes(process: &Process) -> Vec<String> {
    let estimates = process.sample_bytes.map(|_| "Malloc figures are estimates.".to_owned());
    let estimates = process.bursts.as_ref().map(remarks::in_bursts).or(estimates);
    let partial = process.census.iter().filter(|census| !census.complete);
    remarks::losses(process)
        .into_iter()
        .chain(sharing::remarks(process))
        .chain(process.notices.iter().cloned())
        .chain(partial.filter_map(|census| census.notes.first().cloned()))
        .chain(estimates)
        .collect()
}

/// How it was traced, and how to see more.
pub fn ending(snapshot: &Snapshot, target: Option<u32>) -> Vec<String> {
    let processes = &snapshot.processes;
    let since = processes.iter().map(|process| process.attached_at).min();
    let duration = since.map(|at| elapsed(at, snapshot.taken_at)).unwrap_or_default();
    // Shares do not add up: that of a short-lived child is of its own short life.
    let nanos = processes.iter().filter_map(|process| Some(process.cost?.cpu_nanos as f64));
    let cost = nanos.reduce(|a, b| a + b).filter(|_| !duration.is_zero());
    let cost = cost.map(|nanos| 100.0 * nanos / duration.as_nanos() as f64);
    let cost = cost.map(|percent| format!(", at a cost of {percent:.1}% of one core"));
    let time = span(duration);
    let traced = format!("Traced for {time} on {}{}.", snapshot.host, cost.unwrap_or_default());
    let cgroup = snapshot.cgroups.iter().find(|cgroup| !cgroup.implied);
    let target =
        cgroup.map(|it| format!("--cgroup {}", it.path)).or(target.map(|pid| pid.to_string()));
    let more = match target {
        Some(target) => format!(
            "`nmt-trace why {target} -o why.json` saves every figure and stack; `nmt-trace report why.json` prints them, or makes a page with `-o why.html`."
        ),
        None => "leave out --brief for every figure and stack, or add `-o report.html` for a page."
            .into(),
    };
    [wrap("", &traced, 1), wrap("More: ", &more, 2 + usize::from(cgroup.is_some()))].concat()
}
