//! The `leak` findings.

use std::time::Duration;

use super::groups::Group;
use super::rising::Rising;
use super::runtime::{self, Role};
use super::trend::Trend;
use crate::model::code;
use crate::model::estimate::Estimate;
use crate::model::finding::{Basis, Finding, FindingKind};
use crate::model::scale::human;
use crate::model::site::Language;
use crate::model::snapshot::{Process, builtin};
use crate::model::words::span;

/// A leak of this size is never too small for a finding.
pub(super) const SMALL_LEAK_BYTES: u64 = 1 << 20;

/// Those that are beyond doubt and large enough.
pub(super) fn reportable<'a, 'b>(rising: &'b [Rising<'a>]) -> Vec<&'b Rising<'a>> {
    let mut leaks: Vec<&Rising> = rising.iter().filter(|it| it.doubt.is_none()).collect();
    let largest = leaks.iter().map(|it| it.group.bytes).fold(0, u64::max);
    // An interpreter's own tables gain a few hundred kilobytes for a long time after it starts.
    leaks.retain(|it| match it.group.role {
        Role::Direct => it.group.bytes >= (largest / 20).clamp(64 << 10, SMALL_LEAK_BYTES),
        _ => it.group.bytes >= SMALL_LEAK_BYTES,
    });
    leaks
}

pub(super) fn finding(process: &Process, leak: &Rising) -> Finding {
    let Rising { group, bytes_per_hour, duration, .. } = leak;
    let amount = amount(group.bytes, *duration, *bytes_per_hour);
    let site = group.largest();
    let heap = runtime::heap(process, &site.category).filter(|_| group.role == Role::Heap);
    let (text, advice) = match heap {
        Some(heap) => (format!("{} grew by {amount}.", capitalised(heap.name)), heap.advice),
        None => (sentence(leak), advice(group)),
    };
    Finding {
        text,
        bytes_per_hour: Some(*bytes_per_hour),
        evidence: Some(evidence(process, leak)),
        advice: Some(advice),
        ..group.finding(FindingKind::Leak, group.bytes)
    }
}

/// `24.0MB in 30s (2.8GB an hour)`.
pub(super) fn amount(bytes: u64, duration: Duration, bytes_per_hour: u64) -> String {
    format!("{}{}", human(bytes), pace(duration, bytes_per_hour))
}

fn pace(duration: Duration, bytes_per_hour: u64) -> String {
    let time = if duration.is_zero() { String::new() } else { format!(" in {}", span(duration)) };
    format!("{time} ({} an hour)", human(bytes_per_hour))
}

fn capitalised(text: &str) -> String {
    text[..1].to_uppercase() + &text[1..]
}

/// It also says how the memory was obtained, where that is not a plain malloc in the user's file.
fn sentence(Rising { group, bytes_per_hour, duration, .. }: &Rising) -> String {
    let site = group.largest();
    let what = match site.category.as_str() {
        builtin::THREAD => " of thread stacks",
        builtin::MAPPED_FILES => " of mapped files",
        builtin::SHARED_MEMORY => " of shared memory",
        _ if is_direct_buffer(group) => " of direct buffers",
        _ if !group.is_malloc() => " of mappings",
        _ => "",
    };
    let folded = code::fold(&site.stack);
    let library = folded.callee.filter(|_| folded.calls_library && what.is_empty());
    let through = library.map(|it| format!(", through {}", code::place(it))).unwrap_or_default();
    let (size, pace) = (human(group.bytes), pace(*duration, *bytes_per_hour));
    let about = if group.estimate().is_some() { "about " } else { "" };
    format!("{} kept {about}{size}{what}{pace}{through}.", group.place())
}

fn is_direct_buffer(group: &Group) -> bool {
    let mut functions = group.largest().stack.iter().filter_map(|it| it.function.as_deref());
    functions.any(|function| function.starts_with("Unsafe_AllocateMemory"))
}

fn evidence(process: &Process, leak: &Rising) -> String {
    let (group, mut text) = (&leak.group, String::from("It rose steadily"));
    if Trend::anonymous(process).is_some_and(|trend| trend.rise() >= group.bytes / 2) {
        text += " and the process grew with it";
    }
    let (kept, made) = (group.blocks(), group.sum(|site| site.usage.malloc.allocations));
    match kept {
        _ if let Some(estimate) = group.estimate() => text = from_samples(process, estimate),
        _ if group.noise(process) != 0 => text += "; sizes are estimates",
        0 => {}
        1 => text += "; it is one block that keeps being enlarged",
        _ if kept == made => text += &format!("; none of its {made} blocks was freed"),
        _ => text += &format!("; {kept} of its {made} blocks are still held"),
    }
    let is_collected = group.role == Role::Interpreted
        && matches!(runtime::language(process), Some(Language::Java | Language::JavaScript));
    text + match is_collected {
        true => {
            ". A cache that is still filling, or garbage not yet collected, would look the same."
        }
        false => ". A cache that is still filling would look the same.",
    }
}

fn from_samples(process: &Process, estimate: Estimate) -> String {
    let Estimate { samples, low_bytes, high_bytes, .. } = estimate;
    let range = format!("{} to {}", human(low_bytes), human(high_bytes));
    match estimate.basis {
        Basis::Faults => format!(
            "It was the first to write to these pages in {samples} samples of page faults; other code may have allocated them"
        ),
        _ if process.bursts.is_some_and(|it| it.scaled_to_growth) => format!(
            "{samples} of its blocks, sampled in bursts, are still there; their share of the heap's growth is {range}"
        ),
        _ => format!(
            "{samples} of its blocks, sampled in bursts, are still there; they stand for {range}"
        ),
    }
}

fn advice(group: &Group) -> String {
    let site = group.largest();
    let task = match site.category.as_str() {
        builtin::THREAD => "Join or detach the threads started there, or use a pool.",
        _ if is_direct_buffer(group) => {
            "Find what keeps these ByteBuffers reachable; -XX:MaxDirectMemorySize bounds them."
        }
        _ if !group.is_malloc() => "Find why the mappings made there are not unmapped.",
        _ if group.blocks() == 1 => "Bound or empty the container that grows there.",
        _ if group.role == Role::Interpreted => "Find what keeps these objects reachable.",
        _ if group.is_managed() => "Find what keeps these objects reachable, or leaves them open.",
        _ if code::fold(&site.stack).calls_library => {
            "Find where the result of that call should be closed or freed."
        }
        _ => "Find what keeps these blocks, or the path that does not free them.",
    };
    format!("{task} To rule out a cache, watch for longer.")
}
