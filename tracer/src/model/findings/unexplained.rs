//! The finding for the growth that no other accounts for.

use super::accounting::{Accounts, Remainder, is_few_blocks};
use super::groups::Group;
use super::leaks::amount;
use super::rising::Doubt;
use super::runtime::{self, Role};
use super::trend::Trend;
use crate::model::finding::{Basis, Finding, FindingKind};
use crate::model::rate::per_hour;
use crate::model::snapshot::{Category, MallocState, Process, builtin};

const WATCH_LONGER: &str = "Watch for longer, as with `--duration 5m`, to see if it levels off.";

pub(super) fn find(accounts: &Accounts) -> Option<Finding> {
    let process = accounts.process;
    let trend = Trend::of(process)?;
    let remainder = accounts.remainder(&trend)?;
    let rate = per_hour(remainder.bytes, remainder.duration);
    let mut amount = amount(remainder.bytes, remainder.duration, rate);
    if remainder.duration < trend.duration() {
        amount = amount.replacen(" in ", " in the last ", 1);
    }
    let finding = match accounts.holder(&remainder) {
        Some(group) => with_holder(accounts, group, &trend, remainder.bytes, &amount),
        None => without_holder(process, &remainder, &trend, &amount),
    };
    Some(Finding { bytes_per_hour: Some(rate), ..finding })
}

fn with_holder(
    accounts: &Accounts,
    group: &Group,
    trend: &Trend,
    bytes: u64,
    amount: &str,
) -> Finding {
    let place = group.place();
    // A container that doubles takes too few steps to be judged, but the process rises as it fills.
    let was_enlarged = group.history.is_some() && group.gained_in(trend.duration() * 5 / 6) > 0;
    if is_few_blocks(group) && was_enlarged && trend.rises_steadily() {
        return Finding {
            text: format!("{place} kept {amount} in one growing block."),
            evidence: Some("The block was enlarged, and the process rose steadily as it filled. A buffer that is still filling would look the same.".into()),
            advice: Some("Bound or empty the container that grows there.".into()),
            ..group.finding(FindingKind::Leak, bytes)
        };
    }
    let evidence = match accounts.rising_of(group).and_then(|rising| rising.doubt) {
        Some(Doubt::Filling) => "It is levelling off, as a cache does that is still filling.",
        Some(Doubt::Garbage) => "It may be garbage: no collection has shown that it is kept.",
        Some(Doubt::Turnover) => {
            "That code kept even more, but part of it replaces older blocks, as in a queue that falls behind or in a cache."
        }
        _ if group.role == Role::Housekeeping => {
            "That is the runtime's own working memory, which grows as it warms up."
        }
        _ if is_few_blocks(group) => "It may be one large block that is gradually being filled.",
        _ => "That code's share rose too unevenly to call it a leak.",
    };
    let holder = match group.role {
        Role::Housekeeping => format!("the runtime's own memory ({place})"),
        _ => format!("memory from {place}"),
    };
    Finding {
        text: format!("The process grew by {amount}, mostly in {holder}."),
        evidence: Some(evidence.into()),
        advice: Some(WATCH_LONGER.into()),
        ..group.finding(FindingKind::Unexplained, bytes)
    }
}

fn without_holder(
    process: &Process,
    remainder: &Remainder,
    trend: &Trend,
    amount: &str,
) -> Finding {
    let pace =
        if trend.rises_steadily() { "The rise is steady" } else { "The rise is uneven or slowing" };
    let category = match remainder.category {
        Some(builtin::ALLOCATOR) if process.sites.is_none() => {
            largest_user_of_malloc(process, remainder).or(remainder.category)
        }
        category => category,
    };
    let (place, reason, advice) = match category.and_then(|name| runtime::heap(process, name)) {
        Some(heap) if heap.is_collected => (
            heap.name.into(),
            "garbage that waits for a collection looks the same as a leak",
            heap.advice,
        ),
        Some(heap) => (heap.name.into(), "its small objects are not traced", heap.advice),
        None => in_category(process, category),
    };
    Finding {
        kind: FindingKind::Unexplained,
        text: format!("The process grew by {amount} in {place}."),
        bytes: remainder.bytes,
        category: category.map(str::to_owned),
        basis: Basis::Totals,
        evidence: Some(format!("{pace}; {reason}.")),
        advice: Some(advice),
        ..Finding::default()
    }
}

/// Below the detail level, the category whose blocks hold most of the growth.
fn largest_user_of_malloc<'a>(process: &'a Process, remainder: &Remainder) -> Option<&'a str> {
    let live = |category: &&Category| category.usage.malloc.bytes;
    let largest = process.categories.iter().max_by_key(live)?;
    (live(&largest)? >= remainder.bytes / 2).then_some(&largest.name)
}

/// Where it lies, why no code is named, and what would name it.
fn in_category(process: &Process, category: Option<&str>) -> (String, &'static str, String) {
    let pid = process.pid;
    let (reason, advice) = match (category, process.malloc_state) {
        _ if process.sites.is_none() => {
            ("no stacks were recorded", format!("`nmt-trace why {pid}` names the code."))
        }
        (Some(builtin::THREAD), _) => {
            ("threads are being added, or their stacks go deeper", WATCH_LONGER.into())
        }
        (Some(builtin::ALLOCATOR | builtin::UNKNOWN) | None, MallocState::Frozen) => (
            "malloc tracing was stopped to keep its cost down",
            format!(
                "If the process can bear being slowed, run `nmt-trace --pid {pid} --level detail --duration 30s --brief`."
            ),
        ),
        (Some(builtin::ALLOCATOR | builtin::UNKNOWN) | None, MallocState::Untraced) => (
            "its allocator is not traced",
            "Run a build that has symbols, or name the allocator's functions in a `--rules` file."
                .into(),
        ),
        (Some(builtin::ALLOCATOR) | None, _) if process.bursts.is_some() => (
            "it allocates too fast to be traced without a break, and the bursts sampled too few of the blocks that stay",
            format!(
                "Watch for longer or at a higher cost, as with `nmt-trace why {pid} --duration 5m --budget 10%`."
            ),
        ),
        _ if !process.lost.is_empty() => (
            "events were lost, so some blocks have no owner",
            "Trace again with a larger `--max-blocks` or `--max-sites`, or with `--sample-bytes`."
                .into(),
        ),
        (Some(builtin::ALLOCATOR), _) => (
            "no traced code kept that much, so the heap is fragmenting or an older block is being filled",
            format!("{WATCH_LONGER} A block that is enlarged meanwhile gets a stack."),
        ),
        (Some(builtin::UNKNOWN), _) => (
            "a large block or pool from before attach is being filled",
            format!(
                "{WATCH_LONGER} Tracing from the start, with `nmt-trace -- COMMAND`, names its owner."
            ),
        ),
        _ => ("no single stack kept that much", WATCH_LONGER.into()),
    };
    let place = match category {
        Some(builtin::ALLOCATOR) => "malloc's heap".into(),
        Some(builtin::UNKNOWN) => "memory that was mapped before attach".into(),
        Some(builtin::THREAD) => "thread stacks".into(),
        Some(name) => name.into(),
        None => "anonymous memory".into(),
    };
    (place, reason, advice)
}
