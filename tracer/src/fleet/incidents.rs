//! The leaks that the daemons have found, and the OOM kills that they have seen.

use std::cmp::Reverse;

use anyhow::Result;

use super::prometheus::Prometheus;
use super::services::Services;
use super::summary::{HostNames, Leak, OomKill};

/// The most of each that a summary has.
const LIMIT: usize = 20;

/// The fastest first.
pub fn leaks(server: &Prometheus, at: f64, services: &Services) -> Result<Vec<Leak>> {
    let rates = services.select("nmt_leak_bytes_per_hour", "");
    let fastest = format!("topk({LIMIT}, sum by (service, frame) ({rates}))");
    let on_hosts = format!("count by (service, frame, instance) ({rates})");
    let hosts = server.instant(&format!("count by (service, frame) ({on_hosts})"), at)?;
    let mut leaks = Vec::from_iter(server.instant(&fastest, at)?.iter().map(|series| {
        let (service, frame) = (series.label("service"), series.label("frame"));
        let same =
            hosts.iter().find(|it| it.label("service") == service && it.label("frame") == frame);
        Leak {
            service,
            frame,
            bytes_per_hour: series.amount(),
            hosts: same.map_or(0, |it| it.amount()),
        }
    }));
    leaks.sort_by_key(|leak| Reverse(leak.bytes_per_hour));
    Ok(leaks)
}

/// The latest of each service on each host, newest first.
pub fn oom_kills(
    server: &Prometheus,
    at: f64,
    services: &Services,
    names: &HostNames,
) -> Result<Vec<OomKill>> {
    let times = services.select("nmt_last_oom_kill_timestamp_seconds", "");
    let latest =
        server.instant(&format!("topk({LIMIT}, max by (service, instance) ({times}))"), at)?;
    let mut kills = Vec::from_iter(latest.iter().filter_map(|series| {
        Some(OomKill {
            at: jiff::Timestamp::from_second(series.value()).ok()?,
            service: series.label("service"),
            host: names.host(series.label("instance")),
        })
    }));
    kills.sort_by_key(|kill| Reverse(kill.at));
    Ok(kills)
}
