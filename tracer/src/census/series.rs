//! The censuses of one trace: each later one of a process is compared with its first.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::take::{Limits, take};
use crate::model::census::Census;
use crate::model::diff::census::count_growth;
use crate::model::diff::same_start_time;
use crate::model::findings;
use crate::model::snapshot::Process;
use crate::pool::{Options, Pool, Report};
use crate::process::Target;
use crate::process::memory::Progress;

/// The first censuses may take this share of a series' time. They do not follow pointers.
const FIRST_SHARE: f64 = 0.45;
/// In sharing out the time, any process counts as at least this large.
const LEAST_WEIGHT: u64 = 32 << 20;

const WATCH_EVERY: Duration = Duration::from_millis(50);

/// Is told of the progress with each pid, and cuts the census short by returning false.
pub type Watcher = Rc<dyn Fn(u32, Progress) -> bool>;

pub fn unwatched() -> Watcher {
    Rc::new(|_, _| true)
}

pub struct Series {
    /// The time is for the first and one later census of all the processes together.
    limits: Limits,
    first: HashMap<u32, Census>,
}

impl Series {
    pub fn new(limits: Limits) -> Self {
        Self { limits, first: HashMap::new() }
    }

    /// Takes the censuses that later ones count their growth from, and adds them to the processes.
    pub fn begin(&mut self, processes: &mut [Process], watcher: &Watcher) {
        let time = self.limits.time.map(|time| time.mul_f64(FIRST_SHARE));
        let began = Instant::now();
        take_all(processes, Limits { time, skips_reachability: true, ..self.limits }, watcher);
        self.limits.time = self.limits.time.map(|time| time.saturating_sub(began.elapsed()));
        self.first.extend(processes.iter().filter_map(|it| Some((it.pid, it.census.clone()?))));
    }

    /// For when they were cut short, and so are nothing to count growth from.
    pub fn forget_first(&mut self) {
        self.first.clear();
    }

    /// Adds a census to each process, with the findings that follow from it.
    pub fn add_to(&mut self, processes: &mut [Process], watcher: &Watcher) {
        take_all(processes, self.limits, watcher);
        for process in processes {
            // A later process may have been given the same pid.
            let first = self.first.get(&process.pid).filter(|it| it.taken_at >= process.started_at);
            match (&mut process.census, first) {
                (Some(census), Some(first)) => count_growth(first, census),
                (Some(census), None) => drop(self.first.insert(process.pid, census.clone())),
                (None, Some(first)) => {
                    process.census = Some(first.clone());
                    process.notices.retain(|notice| !notice.starts_with(NO_CENSUS));
                    process.notices.push(ONLY_FIRST.into());
                    continue;
                }
                (None, None) => continue,
            }
            findings::census::add(process);
        }
    }
}

const NO_CENSUS: &str = "No census was taken";
const ONLY_FIRST: &str = "The census is from the start of the trace: no later one could be taken.";

/// The smallest go first, so that the time that they leave goes to the largest.
fn take_all(processes: &mut [Process], limits: Limits, watcher: &Watcher) {
    let weight = |process: &Process| process.total.resident.unwrap_or(0).max(LEAST_WEIGHT);
    // Children that came and went need no word about it.
    let has_survivors = processes.iter().any(|process| !process.exited);
    let mut queue = Vec::from_iter(processes.iter_mut().filter(|it| !(has_survivors && it.exited)));
    queue.sort_by_key(|process| weight(process));
    let (began, mut weight_left) = (Instant::now(), queue.iter().map(|it| weight(it)).sum::<u64>());
    for process in queue {
        let share = weight(process) as f64 / weight_left as f64;
        weight_left -= weight(process);
        // Most take far less than their share, so each may take twice that.
        let share = (2.0 * share).min(0.5 + share / 2.0);
        let time = limits.time.map(|time| time.saturating_sub(began.elapsed()).mul_f64(share));
        match take_one(process, Limits { time, ..limits }, watcher.clone()) {
            Ok(census) => process.census = Some(census),
            Err(error) => process.notices.push(format!("{NO_CENSUS}: {error:#}.")),
        }
    }
}

fn take_one(process: &Process, limits: Limits, watcher: Watcher) -> Result<Census> {
    let pid = process.pid;
    let is_same = |it: &Target| same_start_time(it.started_at(), process.started_at);
    let target = Target::open(pid).ok().filter(|it| !process.exited && is_same(it));
    let target = target.context("it reads a running process, and this has ended")?;
    ensure!(limits.time.is_none_or(|time| time > Duration::from_millis(5)), "time ran out");
    ensure!(watcher(pid, Progress { step: "starting", done: 0, total: 0 }), "it was interrupted");
    let mut census = take_unless_it_hangs(target, limits, |progress| watcher(pid, progress))?;
    // A JVM's other mappings have their names in its categories.
    census.unnamed = census.unnamed.filter(|_| process.jvm.is_none());
    Ok(census)
}

/// A census reads the process's files too, so it runs on a thread that can be left behind.
fn take_unless_it_hangs(
    target: Target,
    limits: Limits,
    may_go_on: impl Fn(Progress) -> bool,
) -> Result<Census> {
    let (pool, (sender, reports)) = (Pool::default(), mpsc::channel());
    let shared = Arc::new((Mutex::new(None), AtomicBool::new(true)));
    let theirs = shared.clone();
    let observer = move |progress| {
        *theirs.0.lock().unwrap() = Some(progress);
        theirs.1.load(Ordering::Relaxed)
    };
    let work = move || take(target, limits, observer);
    pool.submit(Options::default(), work, move |report| drop(sender.send(report)));
    let (latest, goes_on) = &*shared;
    loop {
        match reports.recv_timeout(WATCH_EVERY) {
            Ok(Report::Done(census)) => return census,
            Ok(Report::Panicked) => bail!("its heap could not be understood"),
            Ok(Report::Stalled) => {
                goes_on.store(false, Ordering::Relaxed);
                bail!("there is no answer, as when a file system hangs");
            }
            Err(_) => pool.supervise(),
        }
        let progress = *latest.lock().unwrap();
        goes_on.fetch_and(progress.is_none_or(&may_go_on), Ordering::Relaxed);
    }
}
