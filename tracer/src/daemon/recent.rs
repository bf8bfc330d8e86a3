//! The incidents of the last day as metrics, with a bounded number of series.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use super::incident::{Incident, IncidentKind, Incidents};
use super::series::label;

const PERIOD: SignedDuration = SignedDuration::from_hours(24);
/// For leaks, and for OOM kills. The newest are kept.
const MAX_SERIES: usize = 20;

/// Its strings are label values.
#[derive(Debug, Default)]
pub struct Recent {
    /// Bytes an hour by service and frame, as last measured.
    pub leaks: BTreeMap<(String, String), u64>,
    /// The time of each service's last OOM kill.
    pub oom_kills: BTreeMap<String, u64>,
    /// By service.
    pub workloads: BTreeMap<String, String>,
}

impl Recent {
    /// `running` has the service of each process that is still there.
    pub fn of(incidents: &Incidents, running: &HashMap<u32, &str>, now: Timestamp) -> Self {
        let of_the_day = incidents.iter().filter(|it| now.duration_since(it.at) < PERIOD);
        let of_the_day = Vec::from_iter(of_the_day);
        let mut recent = Self::default();
        recent.add_leaks(&of_the_day, running);
        recent.add_oom_kills(&of_the_day);
        recent
    }

    /// The rates of running processes add up. One that has ended was probably restarted, so it counts
    /// only while nothing newer or running has the same leak.
    fn add_leaks(&mut self, incidents: &[&Incident], running: &HashMap<u32, &str>) {
        let (mut cleared, mut told, mut leaks) = (HashSet::new(), HashSet::new(), Vec::new());
        for &incident in incidents {
            let process = (incident.pid, &incident.service);
            match (incident.kind, incident.frame.as_ref().zip(incident.bytes_per_hour)) {
                (IncidentKind::NoLeak, _) => _ = cleared.insert(process),
                (IncidentKind::Leak, Some((frame, rate)))
                    if !cleared.contains(&process) && told.insert((process, frame)) =>
                {
                    let runs = running.get(&incident.pid) == Some(&incident.service.as_str());
                    leaks.push((incident, frame, rate, runs));
                }
                _ => {}
            }
        }
        let of_running = leaks.iter().filter(|it| it.3).map(|it| (it.0.stable_name(), it.1));
        let mut known = HashSet::<_>::from_iter(of_running);
        for (incident, frame, rate, runs) in leaks {
            let key = (label(&incident.service), label(frame));
            let has_room = self.leaks.len() < MAX_SERIES || self.leaks.contains_key(&key);
            if has_room && (runs || known.insert((incident.stable_name(), frame))) {
                let sum = self.leaks.entry(key).or_default();
                *sum = sum.saturating_add(rate);
                self.add_workload(incident);
            }
        }
    }

    /// Only the last of each workload, so that one that keeps crashing hides no other.
    fn add_oom_kills(&mut self, incidents: &[&Incident]) {
        let mut known = HashSet::new();
        let kills = incidents.iter().filter(|it| it.kind == IncidentKind::Oom);
        for kill in kills.filter(|it| known.insert(it.stable_name())).take(MAX_SERIES) {
            self.oom_kills.entry(label(&kill.service)).or_insert(kill.at.as_second() as u64);
            self.add_workload(kill);
        }
    }

    fn add_workload(&mut self, incident: &Incident) {
        let workload = incident.workload.as_ref();
        self.workloads.extend(workload.map(|it| (label(&incident.service), label(it))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::snapshot::Process;

    #[test]
    fn series_are_bounded_last_a_day_and_end_with_an_acquittal() {
        let at = |hour: i64| Timestamp::from_second(hour * 3600).unwrap();
        let mut incidents = Incidents::default();
        let mut add = |hour, kind, pid: u32| {
            let process = Process { pid, comm: format!("web-{pid}"), ..Process::default() };
            let (frame, bytes_per_hour) = (Some("grow".into()), Some(hour as u64));
            incidents.add(Incident {
                frame,
                bytes_per_hour,
                ..Incident::new(at(hour), kind, &process, "")
            });
        };
        (0..100).for_each(|pid| add(1, IncidentKind::Leak, pid));
        (0..100).for_each(|pid| add(1, IncidentKind::Oom, pid));
        [(2, 7), (3, 7), (3, 8)]
            .into_iter()
            .for_each(|(hour, pid)| add(hour, IncidentKind::Leak, pid));
        add(4, IncidentKind::NoLeak, 8);

        let early = Recent::of(&incidents, &HashMap::new(), at(5));
        assert_eq!((early.leaks.len(), early.oom_kills.len()), (20, 20));
        let late = Recent::of(&incidents, &HashMap::new(), at(25));
        assert_eq!(late.leaks, [(("web-7".into(), "grow".into()), 3)].into());
        assert!(late.oom_kills.is_empty());
    }

    #[test]
    fn workers_add_up_and_restarts_do_not() {
        let (now, mut incidents) = (Timestamp::UNIX_EPOCH, Incidents::default());
        let mut add = |kind, pid: u32, service: &str, workload: Option<&str>| {
            incidents.add(Incident {
                service: service.into(),
                workload: workload.map(String::from),
                frame: Some("grow".into()),
                bytes_per_hour: Some(pid.into()),
                ..Incident::new(now, kind, &Process { pid, ..Process::default() }, "")
            });
        };
        [10, 20, 20, 40].into_iter().for_each(|pid| add(IncidentKind::Leak, pid, "web", None));
        for (pid, container) in [(1, "aaa"), (2, "bbb"), (3, "ccc")] {
            add(IncidentKind::Leak, pid, container, Some("shop/db"));
            add(IncidentKind::Oom, pid, container, Some("shop/db"));
        }
        let running = HashMap::from([(10, "web"), (20, "web"), (1, "another with that pid")]);
        let recent = Recent::of(&incidents, &running, now);
        let rates = recent.leaks.iter().map(|((service, _), &rate)| (service.as_str(), rate));
        assert_eq!(Vec::from_iter(rates), [("ccc", 3), ("web", 30)]);
        assert_eq!(Vec::from_iter(recent.oom_kills.keys()), ["ccc"]);
    }
}
