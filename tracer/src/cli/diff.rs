//! `nmt-trace diff`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::output::{OutputArgs, Purpose};
use super::report::{load_ends, load_last, warn_without_sites};
use super::values::misuse;
use super::view::OrderArgs;

#[derive(clap::Args)]
pub struct Args {
    /// The baseline. Given alone, a series: its first snapshot is compared with its last
    before: PathBuf,
    /// The later snapshot. Of a series, in either place, the last is used
    after: Option<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    order: OrderArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let ends = match &args.after {
        Some(after) => {
            Some((load_last(&args.before, &args.output)?, load_last(after, &args.output)?))
        }
        None => load_ends(&args.before, &args.output)?,
    };
    let Some((before, after)) = &ends else {
        return Err(misuse("that file holds one snapshot: name a second to compare it with"));
    };
    warn_without_sites(before, args.output.format());
    warn_without_sites(after, args.output.format());
    let output = args.output.open_for(Purpose { diff: true, ..Purpose::default() })?;
    output.in_view(args.order.view()).diff(before, after)?;
    Ok(ExitCode::SUCCESS)
}
