//! `nmt-trace why`: the main command, with the options that answer the first question.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args as _, FromArgMatches};

use super::output::OutputArgs;
use super::trace;
use super::values::{self, Overhead};
use super::view::{OrderArgs, ViewArgs};
use crate::tracing::RiskyReturnProbes;

/// The options of the main command that `why` stands for, besides its own.
const IMPLIED: &[&str] = &["--follow-forks", "--census"];
/// Heaps that cannot be read in this time are sampled.
const CENSUS_TIME: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// The process. Its children are looked at too, and none is ever stopped
    #[arg(required_unless_present = "cgroup")]
    pid: Option<u32>,
    /// Look at a container or a unit instead: its directory, or a path as in /proc/PID/cgroup
    #[arg(long, value_name = "PATH", conflicts_with = "pid")]
    cgroup: Option<PathBuf>,
    /// How long to watch; Ctrl-C ends it early, and 0s looks only at what is there now
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration_or_zero)]
    duration: Duration,
    /// The share of one core that the probes may cost a process; a busy one is traced in bursts
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = values::overhead)]
    budget: Overhead,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    order: OrderArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut target =
        OsString::from(args.pid.map_or("--cgroup=".into(), |pid| format!("--pid={pid}")));
    target.extend(args.cgroup.map(PathBuf::into_os_string));
    // A look at what is there now needs no probe in the process.
    let level = if args.duration.is_zero() { "--level=maps" } else { "--level=detail" };
    let words =
        ["why".into(), target, level.into()].into_iter().chain(IMPLIED.iter().map(OsString::from));
    let matches =
        trace::Args::augment_args(clap::Command::new("why")).try_get_matches_from(words)?;
    let mut implied = trace::Args::from_arg_matches(&matches)?;
    // A short look still gets enough ticks for a verdict.
    implied.engine.age_unit =
        (args.duration / 24).clamp(Duration::from_millis(250), Duration::from_secs(1));
    implied.duration = Some(args.duration);
    implied.budget = args.budget;
    implied.census.time = Some(CENSUS_TIME);
    implied.output = args.output;
    implied.risky_return_probes = RiskyReturnProbes::Avoid;
    implied.view = ViewArgs { brief: true, order: args.order };
    trace::run(implied)
}

fn duration_or_zero(text: &str) -> Result<Duration> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Ok(Duration::ZERO),
        _ => values::duration(text),
    }
}
