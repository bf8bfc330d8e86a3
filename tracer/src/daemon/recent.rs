//! The incidents of the last day as metrics, with a bounded number of series.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::incident::{IncidentKind, Incidents};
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
    pub fn of(incidents: &Incidents, now: Timestamp) -> Self {
        let (mut recent, mut cleared) = (Self::default(), BTreeSet::new());
        for incident in incidents.iter().filter(|it| now.duration_since(it.at) < PERIOD) {
            let service = label(&incident.service);
            match (incident.kind, incident.frame.as_ref().zip(incident.bytes_per_hour)) {
                (IncidentKind::NoLeak, _) => _ = cleared.insert(incident.pid),
                (IncidentKind::Leak, Some((frame, rate)))
                    if recent.leaks.len() < MAX_SERIES && !cleared.contains(&incident.pid) =>
                {
                    recent.leaks.entry((service.clone(), label(frame))).or_insert(rate);
                }
                (IncidentKind::Oom, _) if recent.oom_kills.len() < MAX_SERIES => {
                    recent
                        .oom_kills
                        .entry(service.clone())
                        .or_insert(incident.at.as_second() as u64);
                }
                _ => continue,
            }
            recent.workloads.extend(incident.workload.as_ref().map(|it| (service, label(it))));
        }
        recent
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemon::incident::Incident;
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

        let early = Recent::of(&incidents, at(5));
        assert_eq!((early.leaks.len(), early.oom_kills.len()), (20, 20));
        let late = Recent::of(&incidents, at(25));
        assert_eq!(late.leaks, [(("web-7".into(), "grow".into()), 3)].into());
        assert!(late.oom_kills.is_empty());
    }
}
