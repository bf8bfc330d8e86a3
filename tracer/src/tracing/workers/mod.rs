//! Doing the jobs, off the engine's thread. All reading of a target's /proc and files happens here.

mod blocks;
mod probes;
mod proc;
mod runtimes;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::sync::Arc;

use super::jobs::{Failure, FileSource, Job, Loaded, Outcome};
use super::modules;
use super::shared::Shared;
use crate::bpf::Links;
use crate::pool::{Options, Report};
use crate::process::{Target, View};

/// The process that a job is for.
#[derive(Clone, Copy)]
pub struct Subject {
    pub pid: u32,
    /// Known for every job but the first.
    pub target: Option<Target>,
    pub ledger: u64,
}

/// `deliver` gets the outcome and, before that, word of a stall.
pub fn start(
    shared: &Arc<Shared>,
    subject: Subject,
    job: Job,
    deliver: impl Fn(Outcome) + Send + 'static,
) {
    let (kind, own) = (job.kind(), shared.clone());
    let options = Options { key: key_of(&job), handles_probes: kind.is_about_probes() };
    let report = move |report| {
        deliver(match report {
            Report::Done(Ok(outcome)) => outcome,
            Report::Done(Err(failure)) => Outcome::Failed(kind, failure),
            Report::Panicked => Outcome::Failed(kind, Failure::Error(PANICKED.into())),
            Report::Stalled => Outcome::Failed(kind, Failure::Stalled),
        });
    };
    shared.pool.submit(options, move || run(&own, subject, job), report);
}

const PANICKED: &str = "nmt-trace ran into a fault of its own";

/// Jobs that would do the same work run one after the other, and the later ones find it done.
fn key_of(job: &Job) -> Option<u64> {
    let hash = |name: &[u8]| BuildHasherDefault::<DefaultHasher>::default().hash_one(name);
    match job {
        Job::LoadFile { source: FileSource::Mapped(it), .. } => Some(hash(it.base_name())),
        Job::LoadFile { source: FileSource::Read(it), .. } => Some(hash(it.base_name.as_bytes())),
        Job::Prepare { for_probes: true } => Some(0),
        _ => None,
    }
}

fn run(shared: &Shared, subject: Subject, job: Job) -> Result<Outcome, Failure> {
    let target = || subject.target.ok_or(Failure::Gone);
    let view = || target()?.view().ok_or(Failure::Gone);
    // Whatever fails in a process that is ending fails for that reason.
    let failure = |error: anyhow::Error| match view() {
        Ok(_) => Failure::Error(format!("{error:#}")),
        Err(gone) => gone,
    };
    let io_failure = |error: io::Error| failure(error.into());
    Ok(match job {
        Job::Open { vfork_parent } => Outcome::Opened(proc::open(subject.pid, vfork_parent)?),
        Job::ReadVitals { anonymous, probed_thread } => {
            Outcome::Vitals(proc::vitals(target()?, anonymous, probed_thread))
        }
        Job::ReadMappings(request) => {
            Outcome::Mappings(proc::mappings(target()?, request).map_err(io_failure)?)
        }
        Job::SplitResident { mappings, regions } => {
            let pages = crate::process::resident::read(view()?, &mappings, &regions);
            Outcome::Resident(pages.map_err(io_failure)?)
        }
        Job::LoadFile { id, source, whole } => match load(shared, view()?, source, whole) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(Failure::Gone),
            loaded => Outcome::File(id, loaded.map_err(io_failure)?),
        },
        Job::Prepare { for_probes } => {
            let calibration = for_probes.then(|| shared.calibration()).transpose();
            Outcome::Prepared(proc::prepare(target()?, view()?, calibration.map_err(failure)?))
        }
        Job::PlaceProbes { module, scope } => {
            let placed = probes::place(shared, target()?, view()?, &module, scope);
            Outcome::Placed(placed.map_err(failure)?)
        }
        Job::RemoveProbes(links) => {
            let mut all = Links::default();
            links.into_iter().for_each(|it| all.extend(it));
            all.remove_together();
            Outcome::Removed
        }
        Job::ClearChildren { children, modules, scope } => {
            probes::clear_children(shared, &children, &modules, scope).map_err(failure)?;
            Outcome::ChildrenCleared
        }
        Job::ReadBlocks { blocks, runs } => {
            let memory = blocks::open(view()?).map_err(io_failure)?;
            let [blocks, runs] = [blocks, runs].map(|it| blocks::read(&memory, it));
            Outcome::Blocks { blocks, runs }
        }
        Job::WatchFaults => {
            Outcome::WatchingFaults(shared.kernel.uprobes.watch_faults().map_err(failure)?)
        }
        Job::AskRuntimes(tasks) => {
            // The last poll comes after the process has ended.
            let view = view().unwrap_or(View { thread: subject.pid });
            let ask = |task| runtimes::ask(&shared.kernel, subject.ledger, view, task, PANICKED);
            Outcome::Runtimes(tasks.into_iter().map(ask).collect())
        }
    })
}

fn load(
    shared: &Shared,
    view: View,
    source: FileSource,
    whole: bool,
) -> io::Result<Option<Loaded>> {
    let module = match source {
        FileSource::Mapped(it) => shared.modules.of(view, &it, &shared.settings.config.rules)?,
        FileSource::Read(module) => Some(module),
    };
    Ok(module.map(|module| match modules::rows(&shared.kernel, &module, whole) {
        Ok(rows) => Loaded { module, rows, rows_error: None },
        Err(error) => Loaded { module, rows: None, rows_error: Some(format!("{error:#}")) },
    }))
}
