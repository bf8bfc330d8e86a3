//! What the daemon has found and seen die.

use std::cmp::Reverse;
use std::collections::{HashSet, VecDeque};
use std::fmt;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::placement;
use crate::model::snapshot::Process;
use crate::model::words::printable;

const MAX_INCIDENTS: usize = 1000;
const MAX_TEXT_CHARS: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum IncidentKind {
    Leak,
    NoLeak,
    NoVerdict,
    Oom,
    Signal,
    /// A process that had grown exited with a failure.
    Exit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Incident {
    pub at: Timestamp,
    pub kind: IncidentKind,
    pub pid: u32,
    pub comm: String,
    pub service: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
    pub text: String,
    /// For a leak, the line of code; else its category.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frame: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes_per_hour: Option<u64>,
    /// A usual way to stop a program, such as SIGTERM. These are the first to be forgotten.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub routine: bool,
    /// The saved snapshot, for as long as it exists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<PathBuf>,
}

impl Incident {
    pub(crate) fn new(at: Timestamp, kind: IncidentKind, process: &Process, text: &str) -> Self {
        Self {
            at,
            kind,
            pid: process.pid,
            comm: process.comm.clone(),
            service: placement::service(process).to_owned(),
            workload: None,
            text: printable(text).chars().take(MAX_TEXT_CHARS).collect(),
            frame: None,
            bytes_per_hour: None,
            routine: false,
            snapshot: None,
        }
    }

    pub(crate) fn is_death(&self) -> bool {
        matches!(self.kind, IncidentKind::Oom | IncidentKind::Signal | IncidentKind::Exit)
    }

    /// The same after a restart.
    pub(crate) fn stable_name(&self) -> &str {
        self.workload.as_ref().unwrap_or(&self.service)
    }

    /// When, what and where, on one line.
    pub(crate) fn heading(&self) -> String {
        let (at, name) = (self.at.strftime("%FT%TZ"), self.stable_name());
        printable(&format!("{at}  {}  {name}", self.kind))
    }
}

impl fmt::Display for IncidentKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The answer to `query incidents`.
pub(crate) fn render(incidents: &[Incident], top: usize) -> String {
    let mut text = String::new();
    for incident in incidents.iter().take(top) {
        text += &format!("{}\n    {}\n", incident.heading(), printable(&incident.text));
        if let Some(path) = &incident.snapshot {
            text += &printable(&format!("    nmt-trace report {}", path.display()));
            text += "\n";
        }
    }
    match incidents.len() {
        0 => "No incidents.\n".to_owned(),
        count if count > top => format!("{text}({} older ones: raise --top)\n", count - top),
        _ => text,
    }
}

/// The latest incidents, newest first.
#[derive(Clone, Debug, Default)]
pub(super) struct Incidents(VecDeque<Incident>);

impl Incidents {
    /// From the text of `to_lines`. A line that is damaged costs only itself.
    pub fn from_lines(text: &[u8]) -> Self {
        let lines = text.split(|&byte| byte == b'\n');
        Self(
            lines
                .filter_map(|line| serde_json::from_slice(line).ok())
                .take(MAX_INCIDENTS)
                .collect(),
        )
    }

    pub fn to_lines(&self) -> String {
        self.0.iter().filter_map(|it| Some(serde_json::to_string(it).ok()? + "\n")).collect()
    }

    pub fn add(&mut self, incident: Incident) {
        self.0.push_front(incident);
        self.trim();
    }

    /// Adds those of `other` that it lacks.
    pub fn merge(&mut self, other: Self) {
        let key = |it: &Incident| (it.at, it.pid, it.text.clone());
        let known = HashSet::<_>::from_iter(self.0.iter().map(key));
        let before = self.0.len();
        self.0.extend(other.0.into_iter().filter(|it| !known.contains(&key(it))));
        if self.0.len() != before {
            self.0.make_contiguous().sort_by_key(|it| Reverse(it.at));
            self.trim();
        }
    }

    fn trim(&mut self) {
        while self.0.len() > MAX_INCIDENTS {
            self.0.remove(self.0.iter().rposition(|it| it.routine).unwrap_or(self.0.len() - 1));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Incident> {
        self.0.iter()
    }

    /// For an answer: a snapshot that has been removed since is not named.
    pub fn into_list(mut self) -> Vec<Incident> {
        self.0.iter_mut().for_each(|it| drop(it.snapshot.take_if(|path| !path.exists())));
        self.0.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_keeps_the_incidents_of_another_daemon_and_doubles_none() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let of = |seconds: [i64; 2]| {
            let new = |it| Incident::new(at(it), IncidentKind::Oom, &Process::default(), "");
            Incidents(seconds.map(new).into())
        };
        let mut ours = of([3, 1]);
        ours.merge(Incidents::from_lines(of([2, 1]).to_lines().as_bytes()));
        assert_eq!(Vec::from_iter(ours.iter().map(|it| it.at)), [3, 2, 1].map(at));
    }

    #[test]
    fn routine_stops_never_displace_a_leak_and_damage_costs_one_line() {
        let incident = |kind, routine| Incident {
            routine,
            ..Incident::new(Timestamp::UNIX_EPOCH, kind, &Process::default(), "a\nb")
        };
        let mut incidents = Incidents::default();
        incidents.add(incident(IncidentKind::NoLeak, false));
        (0..2000).for_each(|_| incidents.add(incident(IncidentKind::Signal, true)));
        let list = Incidents::from_lines(&incidents.to_lines().as_bytes()[1..]).into_list();
        assert_eq!((list.len(), &list[998]), (999, &incident(IncidentKind::NoLeak, false)));
        assert!(render(&list[998..], 1).starts_with("1970-01-01T00:00:00Z  no_leak  "));
    }
}
