//! The answer, as the brief report and the full one both open with it.

use std::cmp::Reverse;

use super::wrap::wrap;
use crate::model::finding::Finding;
use crate::model::findings::trend::Trend;
use crate::model::rate::per_hour;
use crate::model::scale::human;
use crate::model::snapshot::{Category, Process, builtin};
use crate::model::words::span;

/// A smaller change is called level.
const LEVEL_BYTES: u64 = 256 << 10;

/// `105MB resident, grew by 24.0MB in 30s (2.8GB an hour)`; after an exit, the peaks.
pub fn size_and_growth(process: &Process) -> String {
    let total = &process.total;
    let size = match (process.exited, total.resident) {
        (true, _) => {
            let malloc =
                total.usage.malloc.peak_bytes.map(|it| format!("{} of malloc and ", human(it)));
            let committed = human(total.usage.mmap.peak_committed);
            format!("peaked at {}{committed} committed", malloc.unwrap_or_default())
        }
        (false, Some(resident)) => {
            let mmap = total.usage.mmap;
            let elsewhere =
                [(mmap.swap, "swap"), (mmap.hugetlb, "hugetlb pages")].map(|(bytes, place)| {
                    let bytes = bytes.filter(|&bytes| bytes >= LEVEL_BYTES.max(resident / 50));
                    bytes.map(|bytes| format!(", {} in {place}", human(bytes))).unwrap_or_default()
                });
            format!("{} resident{}", human(resident), elsewhere.concat())
        }
        (false, None) => format!("{} committed", human(total.usage.committed)),
    };
    match Trend::of(process).filter(|trend| trend.duration().as_secs() >= 1) {
        Some(trend) => format!("{size}, {}", growth(trend.first(), trend.last(), trend.duration())),
        None => size,
    }
}

pub fn growth(first: u64, last: u64, duration: std::time::Duration) -> String {
    let (change, time) = (first.abs_diff(last), span(duration));
    match change {
        ..LEVEL_BYTES => format!("level for {time}"),
        _ if last < first => format!("shrank by {} in {time}", human(change)),
        _ => format!(
            "grew by {} in {time} ({} an hour)",
            human(change),
            human(per_hour(change, duration))
        ),
    }
}

/// A label, and the largest categories: by resident size, or after an exit by their peaks.
pub fn where_memory_is(process: &Process) -> (&'static str, String) {
    let is_traced = process.total.usage.malloc.bytes.is_some();
    // A tenth or more is in swap or in hugetlb pages.
    let is_elsewhere =
        process.total.usage.mmap.in_use().map(|it| it / 10 * 9) > process.total.resident;
    let (label, size): (_, &dyn Fn(&Category) -> u64) =
        match (process.exited, process.total.resident) {
            (true, _) => ("Peaks: ", &|it| match it.usage.malloc.peak_bytes.unwrap_or(0) {
                // Its mappings hold the blocks of the others.
                _ if is_traced && it.name == builtin::ALLOCATOR => 0,
                malloc => malloc.max(it.usage.mmap.peak_committed),
            }),
            (false, Some(_)) if is_elsewhere => {
                ("In use: ", &|it| it.usage.mmap.in_use().unwrap_or(0))
            }
            (false, Some(_)) => ("Resident: ", &|it| it.usage.mmap.resident.unwrap_or(0)),
            (false, None) => ("Committed: ", &|it| it.usage.mmap.committed),
        };
    let mut sizes = by_heap(process).filter(|_| !is_elsewhere).unwrap_or_else(|| {
        Vec::from_iter(process.categories.iter().map(|it| (size(it), it.name.clone())))
    });
    sizes.sort_by_key(|&(bytes, _)| Reverse(bytes));
    let least = sizes.first().map_or(0, |largest| largest.0 / 50).max(1);
    let parts = sizes.iter().take(4).filter(|it| it.0 >= least).map(|(bytes, name)| {
        let name = match name.as_str() {
            builtin::ALLOCATOR => "malloc's heap",
            builtin::UNKNOWN if process.late_attach => "mapped before attach",
            builtin::BINARIES => "binaries",
            builtin::THREAD => "thread stacks",
            builtin::MAPPED_FILES => "mapped files",
            builtin::SHARED_MEMORY => "shared memory",
            name => name,
        };
        format!("{name} {}", human(*bytes))
    });
    (label, Vec::from_iter(parts).join(", "))
}

/// The resident sizes as a census has them, which knows the heaps from before attach too. A JVM's
/// own categories say more.
fn by_heap(process: &Process) -> Option<Vec<(u64, String)>> {
    let census = process.census.as_ref().filter(|_| !process.exited && process.jvm.is_none())?;
    let heaps = census.heaps.iter().filter(|heap| heap.within.is_none());
    let mut sizes: Vec<_> =
        heaps.map(|it| Some((it.resident?, it.title()))).collect::<Option<_>>()?;
    let apart = [builtin::BINARIES, builtin::THREAD, builtin::MAPPED_FILES, builtin::SHARED_MEMORY];
    let categories = process.categories.iter().filter(|it| apart.contains(&it.name.as_str()));
    sizes.extend(categories.filter_map(|it| Some((it.usage.mmap.resident?, it.name.clone()))));
    let rest = sizes.iter().fold(census.resident?, |rest, it| rest.saturating_sub(it.0));
    sizes.push((rest, "other mappings".into()));
    (!census.heaps.is_empty()).then_some(sizes)
}

/// The sentence alone, after its number and kind; `subject` says which process it is about.
pub fn sentence(rank: usize, finding: &Finding, subject: &str, most_lines: usize) -> Vec<String> {
    let kind = finding.kind.name().to_uppercase();
    wrap(&format!("{rank}. "), &format!("{kind}{subject}: {}", finding.text), most_lines)
}

/// The sentence, the folded stack, the next step and the evidence.
pub fn in_full(rank: usize, finding: &Finding, subject: &str) -> Vec<String> {
    let mut lines = sentence(rank, finding, subject, 3);
    for line in finding.folded_stack().into_iter().take(4) {
        lines.extend(wrap(if line.is_user_frame { "   > " } else { "     " }, &line.text, 1));
    }
    lines.extend(finding.advice.iter().flat_map(|advice| wrap("   Next: ", advice, 3)));
    lines.extend(finding.evidence.iter().flat_map(|why| wrap("   How sure: ", why, 3)));
    lines
}
