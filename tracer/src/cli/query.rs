//! `nmt-trace query`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::census::progress_line;
use super::interrupt::Interrupt;
use super::output::{self, Output, OutputArgs, Purpose};
use super::question::{Question, Verb};
use super::values::misuse;
use super::view::ViewArgs;
use crate::census::{Limits, Series};
use crate::daemon::client::Client;
use crate::daemon::protocol::DEFAULT_SOCKET;
use crate::daemon::{host_summary, incident};
use crate::model::snapshot::{Level, Snapshot};
use crate::render::{Format, Options};

#[derive(clap::Args)]
#[command(override_usage = "nmt-trace query [OPTIONS] [PID] [VERB] [scale=UNIT]")]
pub struct Args {
    /// A pid, or none for the whole host; then summary (the default), detail, baseline,
    /// summary.diff, detail.diff, census, incidents or level=maps|summary|detail; then scale=MB if you like
    #[arg(value_name = "WORD")]
    words: Vec<String>,
    /// The daemon's control socket
    #[arg(long, value_name = "PATH", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    view: ViewArgs,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let Question { pid, verb, scale } =
        Question::parse(&args.words).map_err(|error| misuse(&error.to_string()))?;
    args.output.scale = scale.unwrap_or(args.output.scale);
    let client = Client::new(args.socket);
    let (view, by_site) = (args.view.view(), args.view.needs_sites());
    let shows_stacks = args.output.format().needs_sites();
    match verb {
        Verb::Baseline => {
            client.set_baseline(pid)?;
            output::print(b"Baseline taken\n")?;
        }
        Verb::Incidents => {
            let mut incidents = client.incidents()?;
            incidents.retain(|it| pid.is_none_or(|pid| it.pid == pid));
            let text = match args.output.format() {
                Format::Text => incident::render(&incidents, args.output.top),
                Format::Json => serde_json::to_string_pretty(&incidents)? + "\n",
                _ => return Err(misuse("incidents are listed as text or as JSON")),
            };
            args.output.open()?.write(text.as_bytes())?;
        }
        Verb::SetLevel { pid, level } => {
            client.set_level(pid, level)?;
            output::print(format!("Process {pid} is now at level {level}\n").as_bytes())?;
        }
        Verb::Report { detail } => {
            let (output, detail) = (args.output.open()?.in_view(view), detail || by_site);
            show(output, pid, detail, None, client.snapshot(pid, detail || shows_stacks)?)?;
        }
        Verb::Diff { .. } if view.brief => return Err(misuse("a diff has no --brief form")),
        Verb::Census { pid } => {
            let mut output = args.output.open()?.in_view(view);
            let mut now = client.snapshot(Some(pid), true)?;
            // It is taken here, where it costs the daemon no memory and can show its progress.
            let interrupt = Interrupt::listen(None)?;
            Series::new(Limits::default()).add_to(&mut now.processes, &progress_line(&interrupt));
            output.snapshot(&now)?;
        }
        Verb::Diff { detail } => {
            let output = args.output.open_for(Purpose { diff: true, ..Purpose::default() })?;
            let (output, detail) = (output.in_view(view), detail || by_site);
            let (baseline, now) = client.since_baseline(pid, detail || shows_stacks)?;
            show(output, pid, detail, Some(baseline), now)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn show(
    mut output: Output,
    pid: Option<u32>,
    detail: bool,
    baseline: Option<Snapshot>,
    now: Snapshot,
) -> Result<()> {
    let Options { format, scale, top, .. } = output.options;
    if let (Some(pid), true) = (pid, detail)
        && now.processes.iter().any(|process| process.level < Level::Detail)
    {
        log::info!("for the stacks of new malloc calls, run `nmt-trace query {pid} level=detail`");
    }
    if pid.is_none() && !detail && format == Format::Text {
        return output.write(host_summary::render(&now, baseline.as_ref(), scale, top)?.as_bytes());
    }
    match baseline {
        Some(baseline) => output.diff(&baseline, &now),
        None => output.snapshot(&now),
    }
}
