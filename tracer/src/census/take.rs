//! One census of one process.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use procfs::{Current, Meminfo};

use super::classes::{Classes, Vtables};
use super::observer::LiveObserver;
use super::reach::{NoVerdict, Observer};
use super::{assemble, files, glibc, malloc};
use crate::model::census::Census;
use crate::process::memory::{Budget, Inspection, LiveMemory, Part, Progress};
use crate::process::{Target, cgroup};
use crate::runtimes;

/// Without a limit of its own, a census that takes this long has been led astray.
const LONGEST: Duration = Duration::from_secs(120);
const LONGEST_A_GB: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// Heaps that cannot be read in this time are sampled.
    pub time: Option<Duration>,
    /// For the tables that grow with the heap. It is never more than half of what is free.
    pub memory: Option<u64>,
    pub skips_reachability: bool,
}

/// Takes a census on the calling thread. `observer` cancels it by returning false, which leaves it
/// partial.
pub fn take(
    target: Target,
    limits: Limits,
    observer: impl Fn(Progress) -> bool + 'static,
) -> Result<Census> {
    let (taken_at, began) = (Timestamp::now(), std::time::Instant::now());
    let view = target.view().context("the process has ended")?;
    let mappings = view.mappings_with_resident().context("cannot read its mappings")?;
    let memory = LiveMemory::open(view, mappings.clone()).context("cannot read its memory")?;

    let gigabytes = mappings.iter().map(|it| it.resident).sum::<u64>() as f64 / 1e9;
    let time = limits.time.unwrap_or(LONGEST + LONGEST_A_GB.mul_f64(gigabytes));
    // We may have been started inside the container of a process that is near its limit.
    let available = Meminfo::current()?.mem_available.unwrap_or(0);
    let spare = available.min(cgroup::own_room().unwrap_or(u64::MAX)) / 2;
    let allowed = limits.memory.unwrap_or(spare).min(spare);
    let budget = Budget::new(time.saturating_sub(began.elapsed()), allowed, observer);
    let process = Inspection { view, mappings: &mappings, memory: &memory, budget: &budget };

    let census = read_heaps(target.pid, process, limits, taken_at);
    ensure!(memory.is_alive(), "the process ended, or started another program, meanwhile");
    Ok(census)
}

fn read_heaps(pid: u32, process: Inspection, limits: Limits, taken_at: Timestamp) -> Census {
    let Inspection { memory, mappings, budget, .. } = process;
    let others = files::unread_allocators(process);
    let for_runtimes = budget.share(0.6);
    let mut parts = runtimes::census::take(Inspection { budget: &for_runtimes, ..process });
    let foreign: Vec<_> = parts.iter().flat_map(|part| part.ranges.clone()).collect();
    let hidden =
        parts.iter().find_map(|part| part.hides_pointers).or(files::hides_pointers(process));
    let namers = parts.iter_mut().filter_map(|part| part.namer.take()).collect();

    let data = files::malloc_data(process);
    let layout = glibc::Layout::find(memory, mappings, &data, &foreign, &budget.share(0.3));
    let mut unnamed = 0;
    if let Some(layout) = layout.filter(|it| !it.segments.is_empty() || it.missed > 0) {
        let observer = match hidden {
            Some(runtime) => {
                Err(NoVerdict(format!("{runtime} keeps pointers where a scan misses them")))
            }
            None if limits.skips_reachability => Err(NoVerdict("that was not asked for".into())),
            None => LiveObserver::open(pid, process.view),
        };
        let observer = observer.as_ref().map(|it| it as &dyn Observer).map_err(NoVerdict::clone);
        let classes =
            Classes::new(Vtables::new(memory, mappings, files::vtable_symbols(process)), namers);
        let part;
        (part, unnamed) = malloc::take(memory, &layout, classes, observer, &budget.share(0.95));
        parts.push(part);
    }
    parts.push(others);
    if parts.iter().all(|part| part.heaps.is_empty()) {
        let notes = vec!["No heap was found: malloc is not glibc's, or has not been used.".into()];
        parts.push(Part { notes, is_partial: true, ..Part::default() });
    }
    assemble::census(process, taken_at, parts, unnamed)
}
