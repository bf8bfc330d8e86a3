//! Decides whether the end of a process is an incident, and what is said of it.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::archive::Entry;
use super::incident::{Incident, IncidentKind};
use super::store::ROUTINE_CAUSES;
use super::watch::Watched;
use crate::model::finding::FindingKind;
use crate::model::findings;
use crate::model::scale::human;
use crate::model::snapshot::Snapshot;

/// A program that fails sooner, as a compiler may, has grown only as it started.
const SHORTEST_LIFE: Duration = Duration::from_secs(3);

/// `snapshot` holds the one process that ended. None if it exited well, or had not grown.
pub fn entry(mut snapshot: Snapshot, watched: Watched, min_growth: u64) -> Option<Entry> {
    let process = snapshot.processes.first_mut()?;
    let exit = process.exit?;
    let growth = watched.extent.filter(|it| it.since.elapsed() >= SHORTEST_LIFE).map(|it| it.rise);
    let (kind, cause, how) = match (exit.signal, exit.code) {
        _ if exit.oom_killed => {
            (IncidentKind::Oom, "oom".into(), "was killed by the OOM killer".into())
        }
        (Some(number), _) => {
            let name = Signal::try_from(number).map_or(format!("SIG{number}"), |it| it.to_string());
            let how = format!("was killed by {name}");
            (IncidentKind::Signal, name, how)
        }
        (None, Some(code)) if code != 0 => {
            let growth = human(growth.filter(|&bytes| bytes >= min_growth)?);
            let how = format!("exited with status {code} after growing by {growth}");
            (IncidentKind::Exit, "exit".into(), how)
        }
        _ => return None,
    };
    let mut text = format!("{} ({}) {how}", process.comm, process.pid);
    if let Some(why) = snapshot.cgroups.iter().find_map(|it| it.public_finding(FindingKind::Spike))
    {
        text += &format!(". {}", why.text.trim_end_matches('.'));
    }
    process.placement = watched.named_placement();
    if let Some(last) = watched.last_investigation {
        let found = format!("at {} found: {}", last.at.strftime("%FT%TZ"), last.outcome);
        text += &format!(". The investigation {found}");
        process.notices.push(format!("The last investigation {found}."));
        let mut all = findings::of(process).into_owned();
        if !last.leaks.is_empty() && all.iter().all(|it| it.kind != FindingKind::Leak) {
            all.splice(..0, last.leaks);
        }
        process.findings = Some(all);
    }
    let incident = Incident {
        workload: watched.workload,
        routine: ROUTINE_CAUSES.contains(&cause.as_str()),
        ..Incident::new(exit.at, kind, process, &text)
    };
    Some(Entry { snapshot, cause, incident })
}
