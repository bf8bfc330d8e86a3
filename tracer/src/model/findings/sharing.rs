//! Pages whose resident size misleads: unshared since a fork, lazily freed, or huge.

use crate::model::finding::{Basis, Finding, FindingKind};
use crate::model::scale::human;
use crate::model::snapshot::{Category, MallocState, Process, builtin};
use crate::model::words::{elapsed, span};

/// Less than this is worth no word.
const LEAST: u64 = 4 << 20;
const LEAST_HUGE: u64 = 16 << 20;

/// It has no rate: that would count as explained growth, and the process does not grow by it.
pub(super) fn unshared(process: &Process, findings: &mut Vec<Finding>) {
    let Some(footprint) = process.footprint.filter(|it| it.unshared >= LEAST) else { return };
    let time =
        process.resident_at.map(|at| format!(" in {}", span(elapsed(footprint.first_at, at))));
    let is_python = process.categories.iter().any(|it| it.name.contains("python"));
    let advice = match is_python {
        true => {
            "Reference counts and the collector write to every object that they visit. Call gc.freeze() before the fork, and keep large shared data in arrays or a mapped file."
        }
        false => {
            "Keep data that is written to apart from data that is only read, or leave room for a whole copy in each process."
        }
    };
    findings.push(Finding {
        kind: FindingKind::Unshared,
        text: format!(
            "{} that was shared since a fork became the process's own{} as it was written to; {} is still shared.",
            human(footprint.unshared),
            time.unwrap_or_default(),
            human(footprint.copy_on_write)
        ),
        bytes: footprint.unshared,
        basis: Basis::Totals,
        evidence: Some("Shared pages fell, and private ones and page faults rose alike. The resident size does not show this, but the host and the cgroup pay for each copy.".into()),
        advice: Some(advice.into()),
        ..Finding::default()
    });
}

/// A sentence each about resident memory that the program does not need.
pub(crate) fn remarks(process: &Process) -> impl Iterator<Item = String> + use<> {
    [lazily_freed(process), sparse_huge_pages(process)].into_iter().flatten()
}

fn lazily_freed(process: &Process) -> Option<String> {
    let least = LEAST.max(process.total.resident? / 20);
    let bytes = process.total.usage.mmap.lazy_free.filter(|&bytes| bytes >= least)?;
    Some(format!(
        "{} of the resident memory is lazily freed (MADV_FREE): the kernel takes it back when it needs to, so it is no leak.",
        human(bytes)
    ))
}

fn sparse_huge_pages(process: &Process) -> Option<String> {
    let transparent = |category: &Category| {
        let mmap = category.usage.mmap;
        mmap.huge.unwrap_or(0).saturating_sub(mmap.hugetlb.unwrap_or(0))
    };
    // A collector fills its heap from end to end.
    let heaps = process.categories.iter().filter(|it| it.name != "Java Heap");
    let heap = heaps.max_by_key(|it| transparent(it))?;
    let (huge, resident) = (transparent(heap), heap.usage.mmap.resident?);
    if huge < LEAST_HUGE.max(process.total.resident? / 3) {
        return None;
    }
    let verdict = match live_bytes(process, heap) {
        Some(live) if live >= resident / 2 => return None,
        Some(live) => format!("only {} is live, so they inflate it", human(live)),
        None => "they inflate it if it is sparse".into(),
    };
    Some(format!(
        "{} of {} is in transparent huge pages, resident 2MB at a time: {verdict}. MADV_NOHUGEPAGE turns them off.",
        human(huge),
        heap.name
    ))
}

/// What the program uses of a category's mappings, where that is known.
fn live_bytes(process: &Process, category: &Category) -> Option<u64> {
    let knows_every_block = !process.late_attach && process.malloc_state == MallocState::Exact;
    process
        .total
        .usage
        .malloc
        .bytes
        .filter(|_| knows_every_block && category.name == builtin::ALLOCATOR)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::usage::Mmap;

    fn said(live: u64, lazy_free: u64, huge: u64) -> String {
        let [resident, lazy_free, huge] = [100, lazy_free, huge].map(|size| Some(size << 20));
        let mut process = Process { malloc_state: MallocState::Exact, ..Process::default() };
        process.total.resident = resident;
        process.total.usage.malloc.bytes = Some(live << 20);
        process.total.usage.mmap = Mmap { resident, lazy_free, huge, ..Mmap::default() };
        let (name, usage) = (builtin::ALLOCATOR.into(), process.total.usage.clone());
        process.categories.push(Category { name, usage, ..Category::default() });
        remarks(&process).collect()
    }

    #[test]
    fn words_come_only_where_the_figure_misleads() {
        assert_eq!(said(90, 1, 98), "");
        assert!(said(9, 0, 98).contains("only 9.0MB is live"));
        assert!(said(9, 80, 0).starts_with("80.0MB of the resident memory is lazily freed"));
    }
}
