//! `nmt-trace fleet`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{output, values};
use crate::fleet::{self, Access, Prometheus};
use crate::model::scale::Scale;

#[derive(clap::Args)]
pub struct Args {
    /// The Prometheus server that scrapes the daemons; it may hold USER:PASSWORD@, percent-encoded
    #[arg(long, value_name = "URL")]
    prometheus: String,
    /// Show changes over this long
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = span)]
    since: Duration,
    /// Show only this service or workload
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    /// The unit of sizes: B, KB, MB or GB
    #[arg(long, value_name = "UNIT", default_value = "KB")]
    scale: Scale,
    /// How many services the text lists; the rest are summed in one line
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    /// The format of the summary
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    #[command(flatten)]
    access: Access,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// In whole seconds, as PromQL's offsets are written here.
fn span(text: &str) -> Result<Duration> {
    let seconds = values::duration(text)?.as_secs();
    ensure!(seconds > 0, "it must be at least 1s");
    Ok(Duration::from_secs(seconds))
}

pub fn run(args: Args) -> Result<ExitCode> {
    let server = Prometheus::with_access(&args.prometheus, &args.access)?;
    let summary = fleet::summarise(&server, args.since, args.service.as_deref())?;
    let text = match args.format {
        Format::Text => fleet::render(&summary, args.scale, args.top)?,
        Format::Json => serde_json::to_string_pretty(&summary)? + "\n",
    };
    output::print(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
