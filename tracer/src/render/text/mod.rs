//! The layout of HotSpot's Native Memory Tracking report. A plain report is a diff without deltas.

/// Appends a formatted line to a [`Page`].
macro_rules! put {
    ($page:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        $page.line(&line)
    }};
}

mod census;
mod history;
mod jvm;
mod opening;
mod page;
mod sites;
mod summary;
mod whole;

use std::cmp::Reverse;

use page::Page;

use super::tree::Member;
use super::{Options, View, remarks};
use crate::model::diff::{Pair, ProcessDiff, compare};
use crate::model::scale::Scale;
use crate::model::snapshot::Snapshot;
use crate::model::usage::Usage;
use crate::model::words::{elapsed, span};

pub fn snapshot(snapshot: &Snapshot, options: &Options, view: View) -> String {
    let mut page = Page::new(options, view, false);
    whole::cgroups(&mut page, None, snapshot);
    whole::processes(&mut page, Member::since_attach(&snapshot.processes));
    for process in &snapshot.processes {
        let mut compared = ProcessDiff::unchanged(process);
        // What is left at an exit says little, but HotSpot's own order is kept.
        if process.exited && process.jvm.is_none() {
            compared.categories.sort_by_key(|category| {
                let Usage { malloc, mmap, .. } = category.usage.after;
                Reverse(malloc.peak_bytes.unwrap_or(0).max(mmap.peak_committed))
            });
        }
        heading(&mut page, &compared, Pair::same(snapshot));
        opening::findings(&mut page, process);
        sites::suspects(&mut page, process);
        summary::write(&mut page, &compared);
        opening::packages(&mut page, process);
        census::write(&mut page, &compared);
        jvm::heap(&mut page, process);
        history::write(&mut page, process);
        sites::address_map(&mut page, process);
        sites::details(&mut page, process);
    }
    finish(page, Pair::same(snapshot))
}

pub fn diff(before: &Snapshot, after: &Snapshot, options: &Options, view: View) -> String {
    let mut page = Page::new(options, view, true);
    let diffs = compare(before, after);
    whole::cgroups(&mut page, Some(before), after);
    whole::processes(&mut page, diffs.iter().map(Member::of_diff).collect());
    for compared in diffs {
        heading(&mut page, &compared, Pair { before, after });
        if let (Some(process), Some(_)) = (compared.sides.after, &compared.sites) {
            opening::findings(&mut page, process);
            sites::suspects(&mut page, process);
        }
        summary::write(&mut page, &compared);
        compared.sides.after.into_iter().for_each(|process| opening::packages(&mut page, process));
        census::write(&mut page, &compared);
        sites::changes(&mut page, &compared);
    }
    finish(page, Pair { before, after })
}

fn heading(page: &mut Page, compared: &ProcessDiff, snapshots: Pair<&Snapshot>) {
    let process = compared.process;
    let source = if compared.sides.after.is_some() { snapshots.after } else { snapshots.before };
    let now = source.taken_at;
    page.mark = remarks::mark(compared.malloc_state());

    put!(page, "{}:", process.pid);
    page.blank();
    page.line("Native Memory Tracking:");
    page.blank();
    if page.scale != Scale::B {
        put!(page, "(Omitting categories weighting less than 1{})", page.scale.suffix());
        page.blank();
    }
    put!(
        page,
        "Process: {} on {} at {now:.0}, {}",
        process.comm,
        source.host,
        remarks::status(process, now)
    );
    if page.is_diff {
        let times = snapshots.map(|snapshot| snapshot.taken_at);
        let (apart, side) = match times.before <= times.after {
            true => (elapsed(times.before, times.after), "earlier"),
            false => (elapsed(times.after, times.before), "later"),
        };
        put!(page, "Baseline: {:.0}, {} {side}", times.before, span(apart));
    }
    for (topic, fact) in remarks::facts(process) {
        put!(page, "{topic}: {fact}");
    }
    if let Some(losses) = remarks::losses(process) {
        put!(page, "Warning: {losses}");
    }
    for note in compared.notices.iter().chain(&remarks::caveats(process, now)) {
        put!(page, "Note: {note}");
    }
    page.blank();
}

fn finish(mut page: Page, snapshots: Pair<&Snapshot>) -> String {
    if snapshots.before.processes.is_empty() && snapshots.after.processes.is_empty() {
        page.line("No processes.");
    }
    let memory = [
        ("resident", snapshots.map(|snapshot| snapshot.tracer.resident)),
        ("kernel", snapshots.map(|snapshot| snapshot.tracer.kernel_bytes)),
    ];
    let known: Vec<String> = (memory.into_iter())
        .filter_map(|(name, bytes)| Some(format!("{name}={}", page.size(bytes.known()?))))
        .collect();
    if !known.is_empty() {
        put!(
            page,
            "Tracking overhead: {} (the tracer's own, outside the totals)",
            known.join(", ")
        );
    }
    page.into_text()
}
