//! What a reader must know about a process's figures, in the same words in every format.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::model::estimate::Bursts;
use crate::model::findings::sharing;
use crate::model::scale::human;
use crate::model::snapshot::{Exit, Level, MallocState, Process, Snapshot};
use crate::model::words::{elapsed, span};
use crate::model::{findings, verdict};

/// `level summary, traced for 20s, exited with status 0`.
pub fn status(process: &Process, now: Timestamp) -> String {
    let end = process.exit.map_or(now, |exit| exit.at);
    let traced = span(elapsed(process.attached_at, end));
    format!("level {}, traced for {traced}{}", process.level, fate(process))
}

/// `, exited with status 0`; nothing while it runs.
pub(crate) fn fate(process: &Process) -> String {
    match process.exit {
        Some(Exit { oom_killed: true, .. }) => ", killed by the OOM killer".into(),
        Some(Exit { signal: Some(signal), .. }) => format!(", killed by signal {signal}"),
        Some(Exit { code: Some(code), .. }) => format!(", exited with status {code}"),
        _ if process.exited => ", exited".into(),
        _ => String::new(),
    }
}

/// ` in container NAME`, or nothing. A container whose name is not known goes by its short id.
pub(crate) fn in_container(process: &Process) -> String {
    let name = process.placement.as_ref().and_then(|placement| {
        placement.workload.clone().or(placement.container.as_ref().map(|id| format!("{id:.12}")))
    });
    name.map(|name| format!(" in container {name}")).unwrap_or_default()
}

/// What is traced and at what cost, by topic.
pub fn facts(process: &Process) -> impl Iterator<Item = (&'static str, String)> {
    let allocators = (!process.allocators.is_empty()).then(|| process.allocators.join(", "));
    let jvm = process.jvm.as_ref().map(|jvm| {
        let version = jvm.version.as_deref().unwrap_or("unknown version");
        format!("{version}, {}", jvm.collector.as_deref().unwrap_or("unknown collector"))
    });
    let cost = process.cost.map(|cost| {
        let (percent, millis) = (cost.share_of_core * 100.0, cost.cpu_nanos / 1_000_000);
        format!("{percent:.1}% of one core, {millis}ms of CPU in {} probe hits", cost.probe_hits)
    });
    [("Allocators", allocators), ("JVM", jvm), ("Tracing cost", cost)]
        .into_iter()
        .filter_map(|(topic, fact)| Some((topic, fact?)))
}

/// None when nothing was lost.
pub fn losses(process: &Process) -> Option<String> {
    let counts: Vec<String> =
        process.lost.iter().map(|(why, count)| format!("{why} #{count}")).collect();
    (!counts.is_empty())
        .then(|| format!("Figures are incomplete and peaks inexact. Lost: {}.", counts.join(", ")))
}

/// A sentence each.
pub fn caveats(process: &Process, now: Timestamp) -> Vec<String> {
    let mut caveats = Vec::new();
    if process.late_attach {
        let late = span(elapsed(process.started_at, process.attached_at));
        let remedy = match process.census {
            Some(_) => " The census says what they are.",
            None if process.exited => "",
            None => " `--census` reads what they are.",
        };
        caveats.push(format!(
            "Attached {late} after the process started: earlier blocks have no owner, and count under Allocator or Unknown.{remedy}"
        ));
    }
    if let Some(bursts) = &process.bursts {
        let ago = span(elapsed(bursts.since, now));
        caveats.push(format!("{} They leave out blocks from before the first burst, {ago} ago, and those that live under 200ms.", in_bursts(bursts)));
    } else if let Some(at) =
        process.level_changed_at.filter(|_| process.malloc_state != MallocState::Untraced)
    {
        let ago = span(elapsed(at, now));
        caveats.push(format!("Malloc is counted from the last change of level, {ago} ago."));
    }
    match (process.malloc_state, process.sample_bytes) {
        (MallocState::Frozen, _) => {
            caveats.push(
                "Malloc figures are frozen: they stand as when the probes were removed.".into(),
            );
        }
        (MallocState::Untraced, _) if process.level == Level::Maps => {
            caveats.push(
                "Malloc is not traced at this level: its memory is all under Allocator.".into(),
            );
        }
        (_, Some(gap)) => caveats.push(format!(
            "Malloc figures are estimated from one sample per {} allocated.",
            human(gap)
        )),
        _ => {}
    }
    if verdict::may_be_turnover(process) {
        caveats.push(
            "Allocator fell while the leak suspects rose: they may only be replacing blocks from before attach. If the total is not growing, watch longer.".into(),
        );
    }
    let resident_age = process.resident_at.map(|at| elapsed(at, now));
    if let Some(age) = resident_age.filter(|age| process.exited || age.as_secs() >= 2) {
        caveats.push(format!("Resident figures were read {} before this report.", span(age)));
    }
    caveats.extend(sharing::remarks(process));
    caveats.extend(process.notices.iter().cloned());
    caveats
}

pub(crate) fn in_bursts(bursts: &Bursts) -> String {
    let (budget, traced) = ((bursts.budget * 1e4).round() / 1e2, bursts.traced_share * 100.0);
    let plural = if bursts.count == 1 { "" } else { "s" };
    format!(
        "Malloc figures are estimates: to cost under {budget}% of a core, it was traced in {} burst{plural}, for {traced:.1}% of the time.",
        bursts.count
    )
}

/// What follows malloc figures that are not exact: ` (estimated)`.
pub fn mark(state: MallocState) -> String {
    inexactness(state).map(|word| format!(" ({word})")).unwrap_or_default()
}

fn inexactness(state: MallocState) -> Option<&'static str> {
    match state {
        MallocState::Estimated => Some("estimated"),
        MallocState::Frozen => Some("frozen"),
        MallocState::Partial => Some("partial"),
        MallocState::Exact | MallocState::Untraced => None,
    }
}

/// Why figures merged from all of `snapshot` are not exact, in a few words each.
pub fn doubts(snapshot: &Snapshot) -> Vec<String> {
    let mut doubts = BTreeSet::new();
    for process in &snapshot.processes {
        doubts.extend(
            inexactness(process.malloc_state).map(|word| format!("malloc figures are {word}")),
        );
        doubts.extend(losses(process).map(|_| "incomplete: events were lost".into()));
    }
    doubts.into_iter().collect()
}

/// What to say in place of suspects.
pub fn no_suspects(process: &Process) -> String {
    match verdict::undecided(process).count() {
        _ if !findings::of(process).is_empty() => "no single site; see the findings".into(),
        0 => "none".into(),
        1 => "none so far; 1 site is undecided".into(),
        open => format!("none so far; {open} sites are undecided"),
    }
}
