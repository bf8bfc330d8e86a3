//! Traces a process that grows at sampled detail for a while, and draws a conclusion.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use humantime::format_duration;

use super::archive::{Archive, Entry};
use super::incident::{Incident, IncidentKind};
use super::watch::{Conclusion, Watch};
use crate::census::{Limits, Series, Watcher, unwatched};
use crate::model::code;
use crate::model::finding::{self, Basis, FindingKind};
use crate::model::scale::human;
use crate::model::site::{Frame, Site, SiteKind, Verdict};
use crate::model::snapshot::{Level, MallocState, Process, Snapshot, builtin};
use crate::tracing::Plan;

/// A growing process may be killed at any moment, so what was seen is kept this often.
const CHECKPOINT: Duration = Duration::from_secs(5);

/// For the censuses at its two ends. No other process's growth is read meanwhile.
const CENSUS_LIMITS: Limits = Limits {
    time: Some(Duration::from_secs(10)),
    memory: Some(128 << 20),
    skips_reachability: false,
};

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// Probe time as a share of one core. A process that would cost more is traced in bursts.
    pub max_overhead: Option<f64>,
    pub duration: Duration,
    pub sample_bytes: u64,
}

pub struct Investigation {
    pid: u32,
    workload: Option<String>,
    bytes_per_hour: u64,
    budget: Budget,
    began: Instant,
    checkpoint: Option<Snapshot>,
    checkpoint_at: Instant,
    censuses: Series,
}

impl Investigation {
    pub fn begin(watch: &Watch, pid: u32, bytes_per_hour: u64, budget: Budget) -> Option<Self> {
        let raised = watch.replan(pid, |plan, watched| {
            watched.investigated_at = Some(Instant::now());
            // A process at detail has the evidence already; a new plan would discard it.
            if plan.level < Level::Detail && watched.chosen_level.is_none() {
                plan.level = Level::Detail;
                plan.sample_bytes = Some(budget.sample_bytes);
                plan.max_overhead = None;
                watch.tracer.set_budget(pid, budget.max_overhead);
            }
        });
        if let Err(error) = raised {
            log::warn!("cannot investigate process {pid}: {error:#}");
            return None;
        }
        log::info!("investigating process {pid}, which grows by {} an hour", human(bytes_per_hour));
        let began = Instant::now();
        let mut censuses = Series::new(CENSUS_LIMITS);
        if let Ok(mut snapshot) = watch.snapshot(Some(pid), false) {
            censuses.begin(&mut snapshot.processes, &unwatched());
        }
        Some(Self {
            pid,
            workload: watch.with(pid, |watched| watched.workload.clone()).ok().flatten(),
            bytes_per_hour,
            budget,
            began,
            checkpoint: None,
            checkpoint_at: began,
            censuses,
        })
    }

    /// True once it is over.
    pub fn advance(&mut self, watch: &Watch, archive: &Archive) -> bool {
        let plan = watch.tracer.plan(self.pid);
        let cut_short = match (watch.with(self.pid, |watched| watched.chosen_level), plan) {
            (Err(_), _) | (_, None) => Some("the process ended".to_owned()),
            (Ok(Some(_)), _) => {
                log::info!(
                    "the investigation of process {} gives way to the level set by hand",
                    self.pid
                );
                return true;
            }
            (_, Some(plan)) if plan.level == Level::Maps => {
                self.take_checkpoint(watch);
                Some(why_at_maps(self.checkpoint.as_ref().map(|it| &it.processes[0]), plan))
            }
            _ if self.began.elapsed() >= self.budget.duration => None,
            _ => {
                if self.checkpoint_at.elapsed() >= CHECKPOINT {
                    self.take_checkpoint(watch);
                }
                return false;
            }
        };
        self.conclude(watch, archive, cut_short, &unwatched());
        true
    }

    pub fn interrupt(mut self, watch: &Watch, archive: &Archive) {
        let no_census: Watcher = Rc::new(|_, _| false);
        self.conclude(watch, archive, Some("the daemon was stopped".to_owned()), &no_census);
    }

    fn take_checkpoint(&mut self, watch: &Watch) {
        self.checkpoint = watch.snapshot(Some(self.pid), true).ok().or(self.checkpoint.take());
        self.checkpoint_at = Instant::now();
    }

    fn conclude(
        &mut self,
        watch: &Watch,
        archive: &Archive,
        cut_short: Option<String>,
        watcher: &Watcher,
    ) {
        let watched_for = Duration::from_secs(self.began.elapsed().as_secs());
        self.take_checkpoint(watch);
        if let Err(error) = self.step_down(watch) {
            log::debug!("cannot step process {} down: {error:#}", self.pid);
        }
        let Some(mut snapshot) = self.checkpoint.take() else {
            watch.state().events.no_verdict += 1;
            return log::info!("process {} ended before anything was seen", self.pid);
        };
        self.censuses.add_to(&mut snapshot.processes, watcher);
        let process = &mut snapshot.processes[0];
        let finding = judge(process, cut_short);
        let kind = {
            let events = &mut watch.state().events;
            let (kind, count) = match finding {
                Finding::Leak(_) => (IncidentKind::Leak, &mut events.leaks_found),
                Finding::NoLeak => (IncidentKind::NoLeak, &mut events.no_leak_found),
                Finding::NoVerdict(_) => (IncidentKind::NoVerdict, &mut events.no_verdict),
            };
            *count += 1;
            kind
        };
        let news = format!("investigated {} ({}): {finding}", process.comm, process.pid);
        process.notices.push(format!(
            "Investigated for {} because anonymous memory grew by {} an hour: {finding}.",
            format_duration(watched_for),
            human(self.bytes_per_hour)
        ));
        let leaks = if kind == IncidentKind::Leak { growing_leaks(process) } else { Vec::new() };
        let incident = Incident {
            workload: self.workload.take(),
            frame: leaks.first().map(line_of),
            bytes_per_hour: leaks.first().and_then(|it| it.bytes_per_hour),
            ..Incident::new(jiff::Timestamp::now(), kind, process, &news)
        };
        let conclusion = Conclusion { at: incident.at, outcome: finding.to_string(), leaks };
        let _ = watch.with(self.pid, |watched| watched.last_investigation = Some(conclusion));
        archive.save(vec![Entry { snapshot, cause: "investigation".to_owned(), incident }]);
    }

    fn step_down(&self, watch: &Watch) -> Result<()> {
        watch.replan(self.pid, |plan, watched| {
            watch.tracer.set_budget(self.pid, None);
            // After an overrun or a failure the process stays at maps: it would come again.
            if watched.chosen_level.is_none() {
                let level = plan.level.min(watch.plan.level);
                *plan = Plan { level, mapping_stacks: plan.mapping_stacks, ..watch.plan };
            }
        })
    }
}

#[derive(Debug, PartialEq)]
enum Finding {
    Leak(String),
    NoLeak,
    NoVerdict(String),
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Leak(place) => write!(f, "a leak {place}"),
            Self::NoLeak => write!(f, "no site was judged a leak"),
            Self::NoVerdict(why) => write!(f, "no verdict, because {why}"),
        }
    }
}

fn judge(process: &mut Process, cut_short: Option<String>) -> Finding {
    let frozen = process.malloc_state == MallocState::Frozen;
    let sites = process.sites.as_deref_mut().unwrap_or_default();
    // Frozen figures stand still, which would read as `steady`.
    for site in sites.iter_mut().filter(|site| frozen && site.kind == SiteKind::Malloc) {
        site.verdict = Some(Verdict::Undecided);
        site.evidence = Some("malloc tracing was stopped early".to_owned());
        site.leak_bytes_per_hour = None;
    }
    // Blocks that were lost long ago have no rate, and do not explain the growth.
    let mut findings = process.findings.iter().flatten();
    let found = findings.find(|it| it.kind == FindingKind::Leak && it.bytes_per_hour.is_some());
    if let Some(leak) = found.filter(|it| it.basis == Basis::Census) {
        return Finding::Leak(format!("that a census shows: {}", leak.text.trim_end_matches('.')));
    }
    // A leak may well kill its process before the time is up.
    if let Some(leak) = found.filter(|_| !frozen || cut_short.is_none()) {
        let rate = leak.bytes_per_hour.map(|rate| format!("of {} an hour ", human(rate)));
        let category = leak.category.as_deref().unwrap_or(builtin::UNKNOWN);
        let place = leak.frame.as_deref().map_or_else(|| format!("in {category}"), place_of_frame);
        return Finding::Leak(rate.unwrap_or_default() + &place);
    }
    if let Some(why) = cut_short {
        let mappings =
            sites.iter().filter(|site| site.kind == SiteKind::Mmap && !site.stack.is_empty());
        let largest = mappings.max_by_key(|site| site.usage.mmap.committed);
        let hint = largest.map(|site| format!("; most new mappings were made {}", place(site)));
        return Finding::NoVerdict(why + &hint.unwrap_or_default());
    }
    let growth = process.findings.iter().flatten().find(|it| it.kind == FindingKind::Unexplained);
    let unexplained =
        growth.map(|it| format!("its growth is unexplained: {}", it.text.trim_end_matches('.')));
    // The allocator's own mappings grow with any malloc leak, and only echo it.
    let leaks = sites.iter().filter(|site| site.verdict == Some(Verdict::Leak));
    let echo = |site: &Site| site.category == builtin::ALLOCATOR;
    match leaks.max_by_key(|site| (!echo(site), site.leak_bytes_per_hour)) {
        Some(site) => {
            let rate = site.leak_bytes_per_hour.map(|rate| format!("of {} an hour ", human(rate)));
            Finding::Leak(rate.unwrap_or_default() + &place(site))
        }
        None if process.malloc_state == MallocState::Untraced => {
            Finding::NoVerdict("its allocator cannot be traced".to_owned())
        }
        None if sites.iter().all(|site| site.verdict.is_none_or(|v| v == Verdict::Undecided)) => {
            Finding::NoVerdict("too little was seen".to_owned())
        }
        None => unexplained.map_or(Finding::NoLeak, Finding::NoVerdict),
    }
}

/// Without their sites, so that they can stand in another snapshot.
fn growing_leaks(process: &Process) -> Vec<finding::Finding> {
    let all = process.findings.iter().flatten();
    let leaks = all.filter(|it| it.kind == FindingKind::Leak && it.bytes_per_hour.is_some());
    leaks.map(|it| finding::Finding { sites: Vec::new(), ..it.clone() }).collect()
}

/// The same on every host, and never an address.
fn line_of(leak: &finding::Finding) -> String {
    match leak.frame.as_deref() {
        Some(frame) if frame.function.is_some() => code::place(frame),
        Some(frame) => frame.module.clone(),
        None => leak.category.as_deref().unwrap_or(builtin::UNKNOWN).to_owned(),
    }
}

fn why_at_maps(process: Option<&Process>, plan: Plan) -> String {
    let failed = process.is_some_and(|it| it.lost.contains_key("tracer_error"));
    match plan.max_overhead.filter(|_| !failed) {
        Some(share) => format!("the probes passed --max-overhead {}%", (share * 1e4).round() / 1e2),
        None => "tracing malloc failed, as the snapshot's notes explain".into(),
    }
}

fn place(site: &Site) -> String {
    let frame = site.own_frames().first();
    frame.map_or_else(|| format!("in {}", site.category), |frame| place_of_frame(frame))
}

fn place_of_frame(frame: &Frame) -> String {
    let line = frame.file.as_ref().zip(frame.line).map(|(file, line)| format!(" at {file}:{line}"));
    match &frame.function {
        Some(function) => format!("in {function} ({}){}", frame.module, line.unwrap_or_default()),
        None => format!("in {}", frame.module),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(kind: SiteKind, category: &str, function: &str, verdict: Verdict, rate: u64) -> Site {
        let frame = |function: &str, module: &str| Frame {
            function: Some(function.into()),
            module: module.into(),
            ..Frame::default()
        };
        Site {
            kind,
            category: category.into(),
            stack: vec![frame("strdup", "libc.so.6").into(), frame(function, "app").into()],
            verdict: Some(verdict),
            leak_bytes_per_hour: Some(rate),
            ..Site::default()
        }
    }

    fn process(malloc_state: MallocState, sites: Vec<Site>) -> Process {
        Process { malloc_state, sites: Some(sites), ..Process::default() }
    }

    #[test]
    fn the_malloc_site_is_named_before_the_heap_that_it_grows() {
        let sites = vec![
            site(SiteKind::Mmap, "Allocator", "bystander", Verdict::Leak, 4096),
            site(SiteKind::Malloc, "app", "remember", Verdict::Leak, 2048),
        ];
        let finding = judge(&mut process(MallocState::Estimated, sites), None);
        assert_eq!(finding.to_string(), "a leak of 2.0KB an hour in remember (app)");
    }

    #[test]
    fn a_rust_leak_is_logged_at_the_users_frame() {
        let mut leak = site(SiteKind::Malloc, "app", "app::cache::put", Verdict::Leak, 2048);
        let alloc =
            Frame { function: Some("alloc::alloc::alloc".into()), ..(*leak.stack[1]).clone() };
        leak.stack[0] = alloc.into();
        leak.usage.malloc.bytes = Some(1 << 20);
        assert_eq!(leak.caption(), "app::cache::put < [stack cut off]");
        let mut process = process(MallocState::Estimated, vec![leak]);
        process.findings = Some(crate::model::findings::find(&process));
        let logged = judge(&mut process, None).to_string();
        assert_eq!(logged, "a leak of 2.0KB an hour in app::cache::put (app)");
        assert_eq!(judge(&mut process, Some("the process ended".into())).to_string(), logged);
    }

    #[test]
    fn frozen_sites_lose_their_verdicts() {
        let sites = vec![
            site(SiteKind::Malloc, "app", "churn", Verdict::Steady, 0),
            site(SiteKind::Mmap, "app", "grow", Verdict::Undecided, 0),
        ];
        let mut process = process(MallocState::Frozen, sites);
        let finding = judge(&mut process, Some("of haste".into())).to_string();
        assert_eq!(
            finding,
            "no verdict, because of haste; most new mappings were made in grow (app)"
        );
        assert_eq!(process.sites.unwrap()[0].verdict, Some(Verdict::Undecided));
    }

    #[test]
    fn seeing_nothing_is_no_acquittal() {
        for state in [MallocState::Untraced, MallocState::Estimated] {
            assert!(matches!(judge(&mut process(state, vec![]), None), Finding::NoVerdict(_)));
        }
        let steady = vec![site(SiteKind::Malloc, "app", "cache", Verdict::Steady, 0)];
        assert_eq!(judge(&mut process(MallocState::Estimated, steady), None), Finding::NoLeak);
    }

    #[test]
    fn unexplained_growth_is_no_acquittal() {
        let steady = vec![site(SiteKind::Malloc, "app", "cache", Verdict::Steady, 0)];
        let mut process = process(MallocState::Estimated, steady);
        let (kind, text) = (FindingKind::Unexplained, "The process grew by 9MB.".into());
        process.findings = Some(vec![finding::Finding { kind, text, ..Default::default() }]);
        assert_eq!(
            judge(&mut process, None).to_string(),
            "no verdict, because its growth is unexplained: The process grew by 9MB"
        );
    }

    #[test]
    fn a_failure_is_not_blamed_on_the_budget() {
        let plan = Plan { max_overhead: Some(0.05), ..Plan::default() };
        let failed = Process { lost: [("tracer_error".into(), 1)].into(), ..Process::default() };
        assert!(why_at_maps(Some(&Process::default()), plan).contains("--max-overhead 5%"));
        assert!(why_at_maps(Some(&failed), plan).contains("failed"));
    }
}
