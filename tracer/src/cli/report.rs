//! `nmt-trace report`

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::output::OutputArgs;
use super::view::ViewArgs;
use crate::model::saved;
use crate::model::snapshot::Snapshot;
use crate::render::Format;

const MAX_BYTES: u64 = 4 << 30;

#[derive(clap::Args)]
pub struct Args {
    /// A file written with --format json, or - for stdin. Of a series, the last snapshot is used
    snapshot: PathBuf,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    view: ViewArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let snapshot =
        load(&args.snapshot, &args.output)?.pop().context("the file holds no snapshot")?;
    warn_without_sites(&snapshot, args.output.format());
    args.output.open()?.in_view(args.view.view()).snapshot(&snapshot)?;
    Ok(ExitCode::SUCCESS)
}

/// At least one snapshot, from a file that the report will not overwrite.
pub fn load(path: &Path, output: &OutputArgs) -> Result<Vec<Snapshot>> {
    let read = || {
        let file = File::open(if path == Path::new("-") { Path::new("/dev/stdin") } else { path })?;
        let too_large = "it is over 4 GiB: take the last line of a series with `tail -n 1`";
        ensure!(file.metadata()?.len() <= MAX_BYTES, too_large);

        // What is no snapshot is refused by its start, however long it goes on.
        let mut bytes = Vec::new();
        (&file).take(4096).read_to_end(&mut bytes)?;
        if bytes.contains(&b'{') || bytes.trim_ascii().is_empty() {
            file.take(MAX_BYTES).read_to_end(&mut bytes)?;
        }
        ensure!(bytes.len() as u64 <= MAX_BYTES, too_large);
        saved::parse(&bytes)
    };
    let target = output.output.as_ref().and_then(|target| target.canonicalize().ok());
    ensure!(
        target.is_none() || target != path.canonicalize().ok(),
        "-o would overwrite the snapshot {}: name another file",
        path.display()
    );
    read().with_context(|| format!("cannot read {}", path.display()))
}

pub fn warn_without_sites(snapshot: &Snapshot, format: Format) {
    if format.needs_sites() && snapshot.processes.iter().all(|process| process.sites.is_none()) {
        log::warn!(
            "a snapshot has no call sites, so only categories are shown: trace with --level detail"
        );
    }
}
