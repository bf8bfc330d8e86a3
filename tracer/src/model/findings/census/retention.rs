//! The findings for freed memory that a heap keeps resident, however long ago it was freed.

use crate::model::census::{Census, Heap, kind};
use crate::model::finding::{Basis, Finding, FindingKind};
use crate::model::scale::human;
use crate::model::snapshot::{Process, builtin};

/// Less is not worth a finding, nor is less than a tenth of the process or a fifth of the heap.
const LEAST_BYTES: u64 = 16 << 20;

pub(super) fn add(process: &Process, census: &Census, findings: &mut Vec<Finding>) {
    for heap in &census.heaps {
        let Some(mut finding) = find(process, census, heap) else { continue };
        let is_same =
            |it: &mut Finding| it.kind == FindingKind::Retention && it.category == finding.category;
        let traced = findings.extract_if(.., is_same).next();
        match traced {
            // It accounts for most of the memory, and knows whose it was.
            Some(traced) if traced.bytes >= finding.bytes / 2 => {
                finding = Finding { advice: finding.advice, ..traced };
            }
            _ => {}
        }
        findings.push(finding);
    }
}

fn find(process: &Process, census: &Census, heap: &Heap) -> Option<Finding> {
    let (bytes, resident) = (heap.free_resident?, heap.resident?);
    let least = LEAST_BYTES.max(census.resident.unwrap_or(0) / 10).max(resident / 5);
    let (category, advice) = match heap.kind.as_str() {
        _ if bytes < least => return None,
        kind::GLIBC => (Some(builtin::ALLOCATOR.into()), remedy_for_glibc(process, census, heap)),
        kind::PYTHON => (
            None,
            "An arena stays while any object in it lives. Work in smaller batches or in a child process, or restart workers now and then, as gunicorn's --max-requests does.".into(),
        ),
        // A collector keeps room for the garbage to come.
        _ => return None,
    };
    Some(Finding {
        kind: FindingKind::Retention,
        text: format!(
            "{} holds {} that the program has freed, beside {} in use.",
            heap.title(),
            human(bytes),
            human(heap.used?)
        ),
        bytes,
        category,
        basis: Basis::Census,
        evidence: Some(format!(
            "{} from the heap's own records. It is no leak, and will be reused.",
            if heap.estimated { "Estimated" } else { "Counted" }
        )),
        advice: Some(advice),
        ..Finding::default()
    })
}

fn remedy_for_glibc(process: &Process, census: &Census, heap: &Heap) -> String {
    let trim = match (&process.jvm, census.heap(kind::PYTHON)) {
        (Some(_), _) => {
            format!("`jcmd {} System.trim_native_heap`, where the JVM has it,", process.pid)
        }
        (_, Some(_)) => "Calling ctypes.CDLL(None).malloc_trim(0)".into(),
        _ => "Calling malloc_trim(0)".into(),
    };
    match heap.releasable.filter(|&bytes| bytes >= heap.free_resident.unwrap_or(0) / 4) {
        Some(bytes) => format!(
            "{trim} gives back up to {}. To keep less, try MALLOC_ARENA_MAX=2, a fixed MALLOC_MMAP_THRESHOLD_ or jemalloc.",
            human(bytes)
        ),
        None => "Most of it lies in small gaps, which malloc_trim cannot give back. Allocate long-lived blocks apart from short-lived ones, or try jemalloc.".into(),
    }
}
