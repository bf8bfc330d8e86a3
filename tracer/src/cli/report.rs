//! `nmt-trace report`

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::output::OutputArgs;
use super::view::ViewArgs;
use crate::daemon::newest_snapshot;
use crate::model::saved::Series;
use crate::model::snapshot::Snapshot;
use crate::render::Format;

#[derive(clap::Args)]
pub struct Args {
    /// A .json or .json.gz file, or - for stdin; of a series, the last snapshot is used. Or the
    /// daemon's state directory, for its newest snapshot
    snapshot: PathBuf,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    view: ViewArgs,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    if args.snapshot.is_dir() {
        args.snapshot = newest_snapshot(&args.snapshot)
            .with_context(|| format!("cannot read {}", args.snapshot.display()))?;
        log::info!("the newest snapshot is {}", args.snapshot.display());
    }
    let snapshot = load_last(&args.snapshot, &args.output)?;
    warn_without_sites(&snapshot, args.output.format());
    args.output.open()?.in_view(args.view.view()).snapshot(&snapshot)?;
    Ok(ExitCode::SUCCESS)
}

/// A file's last snapshot.
pub fn load_last(path: &Path, output: &OutputArgs) -> Result<Snapshot> {
    load(path, output, |series| read_last(path, series)?.context("the file holds no snapshot"))
}

/// A file's first snapshot and its last, if it has more than one.
pub fn load_ends(path: &Path, output: &OutputArgs) -> Result<Option<(Snapshot, Snapshot)>> {
    load(path, output, |series| Ok(series.read()?.zip(read_last(path, series)?)))
}

/// Reads a file that the report will not overwrite.
fn load<T>(
    path: &Path,
    output: &OutputArgs,
    read: impl FnOnce(&mut Series) -> Result<T>,
) -> Result<T> {
    let target = output.output.as_ref().and_then(|target| target.canonicalize().ok());
    ensure!(
        target.is_none() || target != path.canonicalize().ok(),
        "-o would overwrite the snapshot {}: name another file",
        path.display()
    );
    let loaded = open(path).and_then(|mut series| read(&mut series));
    loaded.with_context(|| format!("cannot read {}", path.display()))
}

fn source(path: &Path) -> &Path {
    if path == Path::new("-") { Path::new("/dev/stdin") } else { path }
}

fn open(path: &Path) -> Result<Series<'static>> {
    Series::open(File::open(source(path))?)
}

/// The last whole snapshot of those that are left. Only one is in memory at a time, except from a
/// pipe, which cannot be read again if the last proves to be cut short.
fn read_last(path: &Path, series: &mut Series) -> Result<Option<Snapshot>> {
    let (can_reread, already_read) = (source(path).is_file(), series.count());
    let mut last = None;
    while series.has_more()? {
        last.take_if(|_| can_reread);
        last = series.read()?.or(last);
    }
    if last.is_some() || series.count() == already_read {
        return Ok(last);
    }
    let mut again = open(path)?;
    for _ in 1..series.count() {
        again.read()?;
    }
    again.read()
}

pub fn warn_without_sites(snapshot: &Snapshot, format: Format) {
    if format.needs_sites() && snapshot.processes.iter().all(|process| process.sites.is_none()) {
        log::warn!(
            "a snapshot has no call sites, so only categories are shown: trace with --level detail"
        );
    }
}
