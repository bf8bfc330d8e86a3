//! One self-contained page. The templates escape every name; the scripts only set `textContent`.

mod axes;
mod cell;
mod census;
mod findings;
mod flame;
mod flame_tree;
mod overview;
mod readings;
mod section;
mod sites;
mod sizes;
mod stack;
mod survival;
mod tables;
mod timeline;
mod weights;
mod whole;

use std::cmp::Reverse;

use anyhow::Result;
use askama::Template;

use self::cell::Cell;
use self::section::Section;
use super::tree::Member;
use super::{Options, View, estimates};
use crate::model::diff::{Pair, ProcessDiff, compare};
use crate::model::findings::{importance, of as findings_of};
use crate::model::printable;
use crate::model::scale::human;
use crate::model::snapshot::Snapshot;

/// What all flame graphs of a page may weigh, however many sites there are.
const FLAME_BYTES: usize = 3_000_000;

#[derive(Template)]
#[template(path = "report.html")]
struct Report<'a> {
    title: String,
    origin: String,
    cgroups: Vec<whole::CgroupSection>,
    processes: Option<whole::ProcessTable>,
    sections: Vec<Section<'a>>,
    tracer: String,
}

pub fn snapshot(snapshot: &Snapshot, options: &Options, view: View) -> Result<Vec<u8>> {
    let mut compared = Vec::from_iter(snapshot.processes.iter().map(ProcessDiff::unchanged));
    compared.sort_by_cached_key(|it| Reverse(findings_of(it.process).first().map(importance)));
    page(&compared, None, snapshot, options, view)
}

pub fn diff(before: &Snapshot, after: &Snapshot, options: &Options, view: View) -> Result<Vec<u8>> {
    page(&compare(before, after), Some(before), after, options, view)
}

fn page(
    processes: &[ProcessDiff],
    baseline: Option<&Snapshot>,
    snapshot: &Snapshot,
    options: &Options,
    view: View,
) -> Result<Vec<u8>> {
    let is_diff = baseline.is_some();
    // A process that has exited may have two graphs.
    let graphs = processes.iter().map(|compared| compared.process).filter(|it| it.sites.is_some());
    let graphs: usize = graphs.map(|process| 1 + usize::from(process.exited)).sum();
    let sections = processes.iter().map(|compared| Section {
        compared,
        baseline: baseline.map(|old| old.taken_at),
        now: snapshot.taken_at,
        top: options.top,
        view,
        flame_bytes: FLAME_BYTES / graphs.max(1),
    });

    let subject = match processes {
        [one] => one.process.comm.clone(),
        all => format!("{} processes", all.len()),
    };
    let against = baseline.map(|old| format!(", against a baseline of {:.0}", old.taken_at));
    let tracer = Pair { before: baseline.unwrap_or(snapshot).tracer, after: snapshot.tracer };
    let overhead = |bytes: Pair<Option<u64>>| match bytes.known() {
        Some(bytes) => format!("{} {}", human(bytes.after), Cell::size(bytes).change),
        None => "unknown".into(),
    };
    let report = Report {
        title: printable(&format!(
            "{} of {subject}",
            if is_diff { "Memory change" } else { "Memory" }
        )),
        origin: printable(&format!(
            "{} at {:.0}{}",
            snapshot.host,
            snapshot.taken_at,
            against.unwrap_or_default()
        )),
        cgroups: whole::cgroups(baseline, snapshot),
        processes: whole::processes(
            processes,
            match baseline {
                Some(_) => processes.iter().map(Member::of_diff).collect(),
                None => Member::since_attach(&snapshot.processes),
            },
        ),
        sections: sections.collect(),
        tracer: format!(
            "{} resident, {} in the kernel",
            overhead(tracer.map(|memory| memory.resident)),
            overhead(tracer.map(|memory| memory.kernel_bytes))
        ),
    };
    Ok(report.render()?.into_bytes())
}
