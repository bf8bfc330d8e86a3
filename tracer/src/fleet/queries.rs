//! The PromQL behind the summary.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::incidents;
use super::prometheus::{Prometheus, Series};
use super::services::Services;
use super::summary::{Figure, Figures, Grower, Host, HostNames, Service, Summary};
use crate::model::words::printable;

const DAEMON: &str = "nmt_daemon_info";
const SAME_HOST: &str = "on (job, instance)";
/// How long a daemon that is down is still known by its host name.
const MEMORY: &str = "1d";
const RETRIES: usize = 3;
const GROWERS: usize = 5;
const HISTORY_STEPS: f64 = 240.0;

type Field = fn(&mut Figures) -> &mut Option<Figure>;

const SIZES: [(&str, Field); 4] = [
    ("nmt_reserved_bytes", |figures| &mut figures.reserved),
    ("nmt_committed_bytes", |figures| &mut figures.committed),
    ("nmt_resident_bytes", |figures| &mut figures.resident),
    ("nmt_malloc_bytes", |figures| &mut figures.malloc),
];

/// Of every service, or of the one named.
pub fn summarise(server: &Prometheus, since: Duration, service: Option<&str>) -> Result<Summary> {
    let at = server.now()?;
    // A scrape's samples bear the time of its start, but appear at its end. If one brought a host up
    // or down between our queries, their answers are of different hosts.
    let mut summary = summarise_at(server, at, since, service)?;
    for _ in 0..RETRIES {
        let hosts = server.instant(&format!("count({DAEMON})"), at)?;
        if hosts.first().map_or(0, Series::amount) == summary.hosts_up {
            return Ok(summary);
        }
        summary = summarise_at(server, at, since, service)?;
    }
    summary.notices.push("Hosts came or went meanwhile, so the figures may not agree.".into());
    Ok(summary)
}

fn summarise_at(
    server: &Prometheus,
    at: f64,
    since: Duration,
    service: Option<&str>,
) -> Result<Summary> {
    let services = Services::find(server, at, since.as_secs(), service)?;
    let mut ask = Queries { server, at, span: None, services };
    let mut summary = Summary {
        taken_at: jiff::Timestamp::from_second(ask.at as i64)?,
        hosts_up: ask.count(DAEMON)?,
        ..Summary::default()
    };
    let names = ask.host_names()?;
    summary.hosts_down = ask.hosts_down(&names)?;
    if summary.hosts_up == 0 {
        let down: Vec<_> = summary.hosts_down.iter().map(Host::to_string).collect();
        ensure!(down.is_empty(), "every host is down: {}", down.join(", "));
        bail!(
            "Prometheus at {} has no nmt-trace metrics: add the daemons to its scrape_configs",
            server.name
        );
    }

    ask.span = ask.history(since.as_secs())?;
    summary.since_seconds = ask.span;
    if ask.span != Some(since.as_secs()) {
        let asked = humantime::format_duration(since);
        summary
            .notices
            .push(format!("Prometheus has less than {asked} of history for these hosts."));
    }
    if let Some(span) = ask.span {
        summary.hosts_compared =
            ask.count(&format!("{DAEMON} and {SAME_HOST} {DAEMON} offset {span}s"))?;
        summary.growers = ask.growers(span, &names)?;
    }
    let seen = format!("last_over_time({DAEMON}[{}s])", since.as_secs());
    summary.hosts_gone =
        ask.hosts(&format!("{seen} unless {SAME_HOST} (up or {DAEMON})"), &names)?;

    summary.services = ask.services(&mut summary.total)?;
    summary.leaks = incidents::leaks(server, at, &ask.services)?;
    summary.oom_kills = incidents::oom_kills(server, at, &ask.services, &names)?;
    let has_incidents = !summary.leaks.is_empty() || !summary.oom_kills.is_empty();
    if let (Some(name), true) = (service, summary.services.is_empty() && !has_incidents) {
        bail!("no host that is up reports a service named \"{}\"", printable(name));
    }
    Ok(summary)
}

/// Every query is evaluated at one moment, so that their answers agree.
struct Queries<'a> {
    server: &'a Prometheus,
    at: f64,
    span: Option<u64>,
    services: Services,
}

impl Queries<'_> {
    fn get(&self, query: &str) -> Result<Vec<Series>> {
        self.server.instant(query, self.at)
    }

    fn select(&self, metric: &str) -> String {
        self.services.select(metric, "")
    }

    fn count(&self, query: &str) -> Result<u64> {
        Ok(self.get(&format!("count({query})"))?.first().map_or(0, Series::amount))
    }

    fn host_names(&self) -> Result<HostNames> {
        let mut seen = self.get(&format!("last_over_time({DAEMON}[{MEMORY}])"))?;
        seen.extend(self.get(DAEMON)?);
        Ok(HostNames(seen.iter().map(|it| (it.label("instance"), it.own_label("host"))).collect()))
    }

    fn hosts(&self, query: &str, names: &HostNames) -> Result<Vec<Host>> {
        let found = self.get(&format!("count by (instance) ({query})"))?;
        let mut hosts: Vec<_> = found.iter().map(|it| names.host(it.label("instance"))).collect();
        hosts.sort_by_key(Host::to_string);
        Ok(hosts)
    }

    /// A target that never answered counts too, if its job scrapes daemons and nothing else.
    fn hosts_down(&self, names: &HostNames) -> Result<Vec<Host>> {
        let seen = format!("last_over_time({DAEMON}[{MEMORY}])");
        let mixed_jobs = format!("(up == 1 unless {SAME_HOST} {seen})");
        let known = format!("up == 0 and {SAME_HOST} {seen}");
        let in_our_job = format!("up == 0 and on (job) {seen} unless on (job) {mixed_jobs}");
        self.hosts(&format!("({known}) or ({in_our_job}) or up{{job=\"nmt-trace\"}} == 0"), names)
    }

    /// `wanted` seconds if a host that is up has figures that old, else as far back as most have.
    fn history(&self, wanted: u64) -> Result<Option<u64>> {
        let query = format!("count({DAEMON} and {SAME_HOST} {DAEMON} @ {:.3})", self.at);
        let mut span = wanted;
        // The second pass looks closer, for a server that has only just started.
        for reach in [wanted, wanted.min(HISTORY_STEPS as u64)] {
            let step = (reach as f64 / HISTORY_STEPS).ceil();
            let series = self.server.range(&query, self.at - reach as f64, self.at, step)?;
            let points: Vec<_> = series.iter().flat_map(Series::points).collect();
            let age = |at: f64| (self.at - at).round() as u64;
            if points.first().is_some_and(|&(at, _)| age(at) == wanted) {
                return Ok(Some(wanted));
            }
            let fullest = points.iter().min_by_key(|&&(_, hosts)| Reverse(hosts));
            span = fullest.map_or(0, |&(at, _)| age(at));
            if span > 0 {
                break;
            }
        }
        Ok((span > 0).then_some(span))
    }

    /// The change in `metric`, summed by `labels`, on the hosts that have figures at both ends:
    /// a host that came up or went down is no growth.
    fn change(&self, metric: &str, labels: &str, span: u64) -> String {
        let offset = format!(" offset {span}s");
        let (now, then) = (self.select(metric), self.services.select(metric, &offset));
        let now = format!("sum by ({labels}) ({now} and {SAME_HOST} {DAEMON}{offset})");
        let then = format!("sum by ({labels}) ({then} and {SAME_HOST} {DAEMON})");
        format!("({now} - {then} or {now} or -{then})")
    }

    /// Keyed by service and category; the latter is empty for a metric without one.
    fn figures(&self, metric: &str) -> Result<BTreeMap<(String, String), Figure>> {
        let key = |series: &Series| (series.label("service"), series.label("category"));
        let mut figures: BTreeMap<_, Figure> = BTreeMap::new();
        for series in self.get(&format!("sum by (service, category) ({})", self.select(metric)))? {
            figures.entry(key(&series)).or_default().now = series.amount();
        }
        // Malloc figures come and go with the level, which is no change in the process.
        if let Some(span) = self.span.filter(|_| metric != "nmt_malloc_bytes") {
            for series in self.get(&self.change(metric, "service, category", span))? {
                figures.entry(key(&series)).or_default().delta = Some(series.value());
            }
        }
        Ok(figures)
    }

    fn services(&self, total: &mut Figures) -> Result<Vec<Service>> {
        let mut services: BTreeMap<String, Service> = BTreeMap::new();
        for (metric, field) in SIZES {
            for ((name, category), figure) in self.figures(metric)? {
                let service = services.entry(name).or_default();
                *field(service.categories.entry(category).or_default()) = Some(figure);
                field(&mut service.total).get_or_insert_default().add(figure);
                field(total).get_or_insert_default().add(figure);
            }
        }
        let mut counters = [
            self.figures("nmt_processes")?,
            self.figures("nmt_threads")?,
            self.figures("nmt_classes")?,
        ];
        for (name, service) in &mut services {
            let key = (name.clone(), String::new());
            [service.processes, service.threads, service.classes] =
                counters.each_mut().map(|counter| counter.remove(&key));
            service.name = key.0;
        }

        let mut fill = |query: String, set: fn(&mut Service, String, u64)| -> Result<()> {
            for series in self.get(&query)? {
                if let Some(service) = services.get_mut(&series.label("service")) {
                    set(service, series.label("category"), series.amount());
                }
            }
            Ok(())
        };
        let highest = |metric| format!("max by (service, category) ({})", self.select(metric));
        fill(highest("nmt_committed_peak_bytes"), |service, category, bytes| {
            service.categories.entry(category).or_default().peak_committed = Some(bytes);
        })?;
        fill(highest("nmt_malloc_peak_bytes"), |service, category, bytes| {
            service.categories.entry(category).or_default().peak_malloc = Some(bytes);
        })?;
        fill(highest("nmt_process_committed_peak_bytes"), |s, _, n| {
            s.total.peak_committed = Some(n)
        })?;
        fill(highest("nmt_process_malloc_peak_bytes"), |s, _, n| s.total.peak_malloc = Some(n))?;
        let lost = format!("sum by (service) ({})", self.select("nmt_lost_events"));
        fill(lost, |s, _, n| s.lost_events = n)?;
        let processes = self.select("nmt_processes");
        let hosts = format!("count by (service) (count by (service, instance) ({processes}))");
        fill(hosts, |service, _, count| service.hosts = count)?;

        let mut services: Vec<_> = services.into_values().collect();
        services.sort_by_key(|service| Reverse(service.total.size()));
        Ok(services)
    }

    /// A service that has only just started has not grown, so both ends must have it.
    fn growers(&self, span: u64, names: &HostNames) -> Result<Vec<Grower>> {
        let resident = |offset: &str| self.services.select("nmt_resident_bytes", offset);
        let sum = |offset: &str| format!("sum by (service, instance) ({})", resident(offset));
        let fastest =
            format!("topk({GROWERS}, {} - {} > 0)", sum(""), sum(&format!(" offset {span}s")));
        let by_category = self.change("nmt_resident_bytes", "service, instance, category", span);
        let categories = self.get(&format!(
            "topk by (service, instance) (1, {by_category} and on (service, instance) {fastest})"
        ))?;
        let place = |series: &Series| (series.label("service"), series.label("instance"));
        let mut growers: Vec<_> = (self.get(&fastest)?.iter())
            .map(|series| Grower {
                service: series.label("service"),
                host: names.host(series.label("instance")),
                resident_delta: series.value(),
                category: (categories.iter().find(|other| place(other) == place(series)))
                    .map(|series| series.label("category")),
            })
            .collect();
        growers.sort_by_key(|grower| Reverse(grower.resident_delta));
        Ok(growers)
    }
}
