//! What there is to say beside the findings, or in place of them.

use std::collections::HashSet;

use super::accounting::LEAST_GROWTH;
use super::leaks::SMALL_LEAK_BYTES;
use super::trend::Trend;
use super::{groups, java_heap};
use crate::model::code;
use crate::model::finding::Finding;
use crate::model::scale::human;
use crate::model::site::Site;
use crate::model::snapshot::{Level, MallocState, Process};
use crate::model::verdict;
use crate::model::words::span;

/// The sites judged to leak that no finding names.
fn unnamed<'a>(process: &'a Process, findings: &[Finding]) -> impl Iterator<Item = &'a Site> {
    let sites = process.sites.as_deref().unwrap_or_default();
    let named = findings.iter().flat_map(|it| &it.sites).filter_map(|&index| sites.get(index));
    let named: HashSet<*const Site> = named.map(std::ptr::from_ref).collect();
    let suspects = verdict::suspects(process).into_iter();
    suspects.filter(move |&site| !site.backs_malloc() && !named.contains(&std::ptr::from_ref(site)))
}

/// The leaks too small for a finding: their number, and their bytes together.
pub(crate) fn small_leaks(process: &Process, findings: &[Finding]) -> (usize, u64) {
    let sizes =
        unnamed(process, findings).map(Site::live_bytes).filter(|&it| it < SMALL_LEAK_BYTES);
    sizes.fold((0, 0), |(count, sum), bytes| (count + 1, sum + bytes))
}

/// A sentence each about the sites that rose and have no finding, and about a heap that hides leaks.
pub fn beside(process: &Process, findings: &[Finding]) -> Vec<String> {
    let largest =
        unnamed(process, findings).next().filter(|it| it.live_bytes() >= SMALL_LEAK_BYTES);
    let set_aside = largest.map(|site| {
        let frame = site.user_frame().map(|frame| code::place(frame));
        format!(
            "{} rose to {}, but does not make the process keep growing; it may be a cache.",
            frame.unwrap_or_else(|| format!("A site in {}", site.category)),
            human(site.live_bytes())
        )
    });
    let small_leaks = match small_leaks(process, findings) {
        (0, _) => None,
        (1, bytes) => Some(format!("One small site also rose, to {}.", human(bytes))),
        (count, bytes) => {
            Some(format!("{count} small sites also rose, to {} in all.", human(bytes)))
        }
    };
    [java_heap::hides_leaks(process, findings), set_aside, small_leaks]
        .into_iter()
        .flatten()
        .collect()
}

/// What to say of a process that has no findings.
pub fn why_none(process: &Process) -> String {
    let Some(trend) = Trend::of(process).filter(Trend::is_long_enough) else {
        return "No verdict on growth: the trace was too short. Ten seconds are enough.".into();
    };
    let time = span(trend.duration());
    let limit = match process.malloc_state {
        MallocState::Frozen => " Malloc tracing was stopped early, so a slow leak could be missed.",
        MallocState::Untraced => " Malloc was not traced, so a slow leak could be missed.",
        _ if process.bursts.is_some() => {
            " Malloc was traced in bursts, so a slow leak could be missed."
        }
        _ if process.level < Level::Detail => " Only --level detail can see a slow leak.",
        _ if process.exited => "",
        _ => " If it grows only now and then, watch for longer or under load.",
    };
    match trend.rise() {
        rise if rise < LEAST_GROWTH => format!("Nothing kept growing in {time}.{limit}"),
        rise => {
            let groups = groups::of(process);
            let holders = groups
                .iter()
                .filter(|it| it.role.names_a_cause() && it.estimate().is_none())
                .filter(|it| it.bytes.abs_diff(rise) <= rise / 4);
            let holder = holders.min_by_key(|it| it.bytes.abs_diff(rise));
            let holder = holder.map(|it| format!(", about as much as {} holds", it.place()));
            format!(
                "The process gained {} in {time}{}, but that has levelled off or comes and goes.{limit}",
                human(rise),
                holder.unwrap_or_default()
            )
        }
    }
}
