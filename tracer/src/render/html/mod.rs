//! One self-contained page. The templates escape every name; the script only sets `textContent`.

mod charts;
mod flame;
mod section;

use anyhow::Result;
use askama::Template;

use self::section::Section;
use super::{Options, stacks};
use crate::model::diff::{Pair, ProcessDiff, compare};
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
    sections: Vec<Section<'a>>,
    tracer: String,
}

pub fn snapshot(snapshot: &Snapshot, options: &Options) -> Result<Vec<u8>> {
    let books: Vec<ProcessDiff> = snapshot.processes.iter().map(ProcessDiff::unchanged).collect();
    page(&books, None, snapshot, options)
}

pub fn diff(before: &Snapshot, after: &Snapshot, options: &Options) -> Result<Vec<u8>> {
    page(&compare(before, after), Some(before), after, options)
}

fn page(
    processes: &[ProcessDiff],
    baseline: Option<&Snapshot>,
    snapshot: &Snapshot,
    options: &Options,
) -> Result<Vec<u8>> {
    let is_diff = baseline.is_some();
    let with_sites = |books: &&ProcessDiff| {
        if is_diff { books.sites.is_some() } else { books.process.sites.is_some() }
    };
    let flame_bytes = FLAME_BYTES / processes.iter().filter(with_sites).count().max(1);
    let sections = processes.iter().map(|books| {
        let stacks =
            || if is_diff { stacks::of_diff(books) } else { stacks::of_process(books.process) };
        let flame =
            with_sites(&books).then(|| flame::draw(&stacks(), is_diff, flame_bytes)).flatten();
        Section { books, is_diff, now: snapshot.taken_at, top: options.top, flame }
    });

    let subject = match processes {
        [one] => one.process.comm.clone(),
        all => format!("{} processes", all.len()),
    };
    let against = baseline.map(|old| format!(", against a baseline of {:.0}", old.taken_at));
    let tracer = Pair { before: baseline.unwrap_or(snapshot).tracer, after: snapshot.tracer };
    let overhead = |bytes: Pair<Option<u64>>| match bytes.known() {
        Some(bytes) => format!("{} {}", human(bytes.after), section::change(bytes)),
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
        sections: sections.collect(),
        tracer: format!(
            "{} resident, {} in the kernel",
            overhead(tracer.map(|memory| memory.resident)),
            overhead(tracer.map(|memory| memory.kernel_bytes))
        ),
    };
    Ok(report.render()?.into_bytes())
}
