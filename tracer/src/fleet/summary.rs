//! The fleet's figures; also the layout of `fleet --format json`.

use std::collections::BTreeMap;

use serde::Serialize;

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub taken_at: jiff::Timestamp,
    /// What the deltas span: less than was asked if Prometheus has less history. None if it has none.
    pub since_seconds: Option<u64>,
    pub hosts_up: u64,
    /// The hosts with figures at both ends. Only they enter the deltas.
    pub hosts_compared: u64,
    pub hosts_down: Vec<Host>,
    /// Seen within the span, and no longer among Prometheus's targets.
    pub hosts_gone: Vec<Host>,
    pub growers: Vec<Grower>,
    /// Found within the last day, the fastest first.
    pub leaks: Vec<Leak>,
    /// Within the last day, newest first.
    pub oom_kills: Vec<OomKill>,
    pub total: Figures,
    /// Largest first.
    pub services: Vec<Service>,
    pub notices: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Host {
    /// None if it was never scraped.
    pub host: Option<String>,
    pub instance: String,
}

/// Host names by Prometheus's `instance`.
pub(super) struct HostNames(pub BTreeMap<String, String>);

impl HostNames {
    pub fn host(&self, instance: String) -> Host {
        Host { host: self.0.get(&instance).cloned(), instance }
    }
}

/// One line of code that leaks in a service.
#[derive(Debug, Default, Serialize)]
pub struct Leak {
    pub service: String,
    pub frame: String,
    /// Summed over the hosts.
    pub bytes_per_hour: u64,
    pub hosts: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct OomKill {
    pub at: jiff::Timestamp,
    pub service: String,
    #[serde(flatten)]
    pub host: Host,
}

/// A service on one host whose resident memory grew.
#[derive(Debug, Default, Serialize)]
pub struct Grower {
    pub service: String,
    #[serde(flatten)]
    pub host: Host,
    pub resident_delta: i64,
    /// The category that grew most.
    pub category: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Service {
    pub name: String,
    pub hosts: u64,
    pub processes: Option<Figure>,
    pub threads: Option<Figure>,
    pub classes: Option<Figure>,
    pub lost_events: u64,
    pub total: Figures,
    pub categories: BTreeMap<String, Figures>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Figures {
    pub reserved: Option<Figure>,
    pub committed: Option<Figure>,
    pub resident: Option<Figure>,
    /// Only of the processes whose malloc is traced.
    pub malloc: Option<Figure>,
    /// Peaks do not add up, so these are the highest of any one process.
    pub peak_committed: Option<u64>,
    pub peak_malloc: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Figure {
    pub now: u64,
    pub delta: Option<i64>,
}

impl Figure {
    pub fn add(&mut self, other: Self) {
        self.now = self.now.saturating_add(other.now);
        self.delta = self.delta.into_iter().chain(other.delta).reduce(i64::saturating_add);
    }
}

impl Figures {
    pub fn size(&self) -> u64 {
        self.resident.or(self.committed).map_or(0, |figure| figure.now)
    }
}
