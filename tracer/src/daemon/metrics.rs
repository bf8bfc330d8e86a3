//! A snapshot in Prometheus's text format.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::cgroup_metrics;
use super::recent::Recent;
use super::series::{self, Figures, Group, Limits};
use crate::model::snapshot::{Process, Snapshot};

pub use prometheus_text::CONTENT_TYPE;

/// What the daemon has counted since it started.
#[derive(Clone, Copy, Debug, Default)]
pub struct Events {
    pub oom_kills: u64,
    pub signal_kills: u64,
    pub leaks_found: u64,
    pub no_leak_found: u64,
    pub no_verdict: u64,
    pub attach_failures: u64,
    pub save_failures: u64,
}

pub fn render(
    snapshot: Arc<Snapshot>,
    events: Events,
    recent: Recent,
    limits: Limits,
) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("nmt");
    registry.register_collector(Box::new(Scrape { snapshot, events, recent, limits }));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry)?;
    Ok(text)
}

type Labels<'a> = Vec<(&'static str, &'a str)>;
type Gauge<T> = (&'static str, &'static str, fn(&T) -> Option<u64>);

const BY_CATEGORY: [Gauge<Figures>; 12] = [
    ("resident_bytes", "Mapped memory that is in RAM.", |f| f.resident),
    ("pss_bytes", "The same, with shared pages divided among their processes.", |f| f.pss),
    ("private_dirty_bytes", "Written pages that no other process maps.", |f| f.private_dirty),
    ("swap_bytes", "Swapped out; absent where 0.", |f| f.swap.filter(|&it| it != 0)),
    ("lazy_free_bytes", "Resident after MADV_FREE; absent where 0.", |f| {
        f.lazy_free.filter(|&it| it != 0)
    }),
    ("huge_bytes", "In transparent or hugetlb huge pages; absent where 0.", |f| {
        f.huge.filter(|&it| it != 0)
    }),
    ("committed_bytes", "Memory mapped with any access.", |f| Some(f.committed)),
    ("reserved_bytes", "Mapped address space.", |f| Some(f.reserved)),
    ("committed_peak_bytes", "The most that was committed since attach.", |f| f.committed_peak),
    ("malloc_bytes", "Live malloc bytes, while malloc is traced.", |f| f.malloc_bytes),
    ("malloc_blocks", "Live malloc blocks, while malloc is traced.", |f| f.malloc_blocks),
    ("malloc_peak_bytes", "The most malloc bytes that were live.", |f| f.malloc_peak),
];

const SUMMED: [Gauge<Process>; 5] = [
    ("processes", "Watched processes.", |_| Some(1)),
    ("threads", "Threads.", |p| p.threads),
    ("page_tables_bytes", "The kernel's page tables for them.", |p| p.total.page_tables),
    ("classes", "Classes loaded in a JVM.", |p| p.classes.map(|c| c.total())),
    ("lost_events", "Events missed since attach; any makes peaks inexact.", |p| {
        Some(p.lost.values().sum())
    }),
];

const BY_PROCESS: [Gauge<Process>; 3] = [
    ("process_committed_peak_bytes", "The most a whole process had committed.", |p| {
        Some(p.total.usage.mmap.peak_committed)
    }),
    ("process_malloc_peak_bytes", "The most malloc bytes live in a whole process.", |p| {
        Figures::of(p, &p.total.usage).malloc_peak
    }),
    ("level", "0 for maps, 1 for summary, 2 for detail.", |p| Some(p.level as u64)),
];

#[derive(Debug)]
struct Scrape {
    snapshot: Arc<Snapshot>,
    events: Events,
    recent: Recent,
    limits: Limits,
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        self.encode_processes(&mut out)?;
        self.encode_cgroups(&mut out)?;
        self.encode_daemon(&mut out)
    }
}

impl Scrape {
    fn encode_processes(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let groups = series::groups(&self.snapshot.processes, self.limits);
        for (name, help, read) in BY_CATEGORY {
            let samples = groups.iter().flat_map(|group| {
                group.categories.iter().filter_map(move |(category, figures)| {
                    let mut labels = labels(group);
                    labels.push(("category", category));
                    Some((labels, read(figures)?))
                })
            });
            family(out, name, help, MetricType::Gauge, samples)?;
        }
        for (name, help, read) in SUMMED {
            by_group(out, name, help, &groups, |group| {
                group.members.iter().filter_map(|process| read(process)).reduce(u64::saturating_add)
            })?;
        }
        for (name, help, read) in BY_PROCESS {
            by_group(out, name, help, &groups, |group| read(group.process()?))?;
        }
        self.encode_recent(out, &groups)?;
        let help = "The age of the oldest resident figures.";
        by_group(out, "resident_age_seconds", help, &groups, |group| {
            let oldest = group.members.iter().filter_map(|process| process.resident_at).min()?;
            Some(self.snapshot.taken_at.duration_since(oldest).as_secs().max(0) as u64)
        })
    }

    fn encode_cgroups(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let listed = cgroup_metrics::listed(&self.snapshot);
        let gauges = cgroup_metrics::GAUGES.map(|gauge| (gauge, MetricType::Gauge));
        for (figure, kind) in
            gauges.into_iter().chain([(cgroup_metrics::OOM_KILLS, MetricType::Counter)])
        {
            let samples = listed.iter().flat_map(|cgroup| cgroup.samples(&figure));
            family(out, figure.0, figure.1, kind, samples)?;
        }
        Ok(())
    }

    fn encode_recent(&self, out: &mut DescriptorEncoder, groups: &[Group]) -> fmt::Result {
        let Recent { leaks, oom_kills, workloads } = &self.recent;
        let help = "The rate of a leak that an investigation found in the last day.";
        let samples = leaks.iter().map(|((service, frame), &rate)| {
            (vec![("service", service.as_str()), ("frame", frame.as_str())], rate)
        });
        family(out, "leak_bytes_per_hour", help, MetricType::Gauge, samples)?;

        let help = "When the OOM killer last ended a process of the service, within the last day.";
        let samples =
            oom_kills.iter().map(|(service, &at)| (vec![("service", service.as_str())], at));
        family(out, "last_oom_kill_timestamp_seconds", help, MetricType::Gauge, samples)?;

        let has_series = |service: &String| {
            groups.iter().any(|it| it.service == *service)
                || leaks.keys().any(|it| it.0 == *service)
                || oom_kills.contains_key(service)
        };
        let help = "The stable name of a service that is a container.";
        let samples = workloads.iter().filter(|it| has_series(it.0)).map(|(service, workload)| {
            (vec![("service", service.as_str()), ("workload", workload.as_str())], 1)
        });
        family(out, "workload_info", help, MetricType::Gauge, samples)
    }

    fn encode_daemon(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let host = series::label(&self.snapshot.host);
        let info = vec![("host", host.as_str()), ("version", env!("CARGO_PKG_VERSION"))];
        family(
            out,
            "daemon_info",
            "The daemon's host and version.",
            MetricType::Gauge,
            [(info, 1)],
        )?;
        let own = self.snapshot.tracer;
        for (name, help, bytes) in [
            ("daemon_resident_bytes", "The daemon's own resident memory.", own.resident),
            ("daemon_kernel_bytes", "The memory of the daemon's kernel maps.", own.kernel_bytes),
        ] {
            family(out, name, help, MetricType::Gauge, bytes.map(|bytes| (vec![], bytes)))?;
        }
        let events = self.events;
        let kills = [("oom", events.oom_kills), ("signal", events.signal_kills)];
        let kills = kills.map(|(cause, count)| (vec![("cause", cause)], count));
        family(out, "kills", "Watched processes that were killed.", MetricType::Counter, kills)?;
        let outcomes = [
            ("leak", events.leaks_found),
            ("no_leak", events.no_leak_found),
            ("no_verdict", events.no_verdict),
        ];
        let outcomes = outcomes.map(|(outcome, count)| (vec![("outcome", outcome)], count));
        family(out, "investigations", "Finished investigations.", MetricType::Counter, outcomes)?;
        for (name, help, count) in [
            (
                "attach_failures",
                "Selected processes that could not be watched.",
                events.attach_failures,
            ),
            ("save_failures", "Snapshots that could not be saved.", events.save_failures),
        ] {
            family(out, name, help, MetricType::Counter, [(vec![], count)])?;
        }
        Ok(())
    }
}

fn labels<'a>(group: &'a Group) -> Labels<'a> {
    vec![("service", &group.service), ("pid", &group.pid), ("comm", &group.comm)]
}

fn by_group(
    out: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    groups: &[Group],
    read: impl Fn(&Group) -> Option<u64>,
) -> fmt::Result {
    let samples = groups.iter().filter_map(|group| Some((labels(group), read(group)?)));
    family(out, name, help, MetricType::Gauge, samples)
}

fn family<'a>(
    out: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    kind: MetricType,
    samples: impl IntoIterator<Item = (Labels<'a>, u64)>,
) -> fmt::Result {
    let mut metric = out.encode_descriptor(name, help, None, kind)?;
    for (labels, value) in samples {
        let mut sample = metric.encode_family(&labels)?;
        match kind {
            MetricType::Counter => sample.encode_counter::<NoLabelSet, _, u64>(&value, None)?,
            _ => sample.encode_gauge(&value)?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemon::series::tests::process;
    use crate::model::cgroup::{Cgroup, Part};
    use crate::model::findings::cgroup::tests::cgroup;
    use crate::model::snapshot::MallocState;

    fn scrape(process: Process) -> String {
        let snapshot = Arc::new(Snapshot { processes: vec![process], ..Snapshot::default() });
        let events = Events { oom_kills: 3, ..Events::default() };
        render(snapshot, events, Recent::default(), Limits { processes: 9, categories: 9 }).unwrap()
    }

    #[test]
    fn figures_are_gross_and_malloc_shows_only_while_traced() {
        let mut web = process(7, "web", &[("libz.so.1", 100)]);
        web.categories[0].usage.committed = 250;
        web.categories[0].usage.malloc.bytes = Some(50);
        web.malloc_state = MallocState::Exact;
        let text = scrape(web.clone());
        let labels = r#"{service="web",pid="7",comm="web",category="libz.so.1"}"#;
        for line in [
            format!("nmt_resident_bytes{labels} 100\n"),
            format!("nmt_committed_bytes{labels} 200\n"),
            format!("nmt_committed_peak_bytes{labels} 300\n"),
            format!("nmt_malloc_bytes{labels} 50\n"),
            "nmt_kills_total{cause=\"oom\"} 3\n".to_owned(),
        ] {
            assert!(text.contains(&line), "{line} is not in {text}");
        }
        web.malloc_state = MallocState::Frozen;
        assert!(!scrape(web).contains("nmt_malloc_bytes{"));
    }

    #[test]
    fn long_cgroup_paths_stay_apart_and_parts_add_up() {
        let pod = |end: &str| Cgroup {
            path: format!("/{}/{end}", "pod".repeat(60)),
            ..cgroup(Part::Kernel, [5])
        };
        let snapshot =
            Arc::new(Snapshot { cgroups: vec![pod("a"), pod("b")], ..Snapshot::default() });
        let limits = Limits { processes: 9, categories: 9 };
        let text = render(snapshot, Events::default(), Recent::default(), limits).unwrap();
        for end in [
            "/a\"} 110100480\n",
            "/b\",part=\"kernel\"} 5242880\n",
            "/b\",part=\"processes\"} 104857600\n",
        ] {
            assert!(text.contains(end), "{end} is not in {text}");
        }
    }

    #[test]
    fn a_name_cannot_add_a_sample_or_an_escape() {
        let text = scrape(process(7, "\"} 1\nup 0\x1b\\", &[("\n", 1)]));
        assert!(text.lines().all(|line| line.starts_with("nmt_") || line.starts_with("# ")));
        assert!(text.contains(r#"comm="\"} 1"#) && !text.contains('\x1b'), "{text}");
    }
}
