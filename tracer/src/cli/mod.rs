//! The command line: one file a subcommand.

mod census;
mod cgroups;
mod config;
pub mod console;
mod containers;
mod daemon;
mod diff;
mod doctor;
pub mod engine;
mod fleet;
mod gate;
mod interrupt;
mod job_control;
mod manuals;
pub mod output;
mod query;
mod question;
mod report;
mod top;
mod trace;
pub mod values;
mod view;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

/// Native memory tracking for any running Linux process
#[derive(Parser)]
#[command(name = "nmt-trace", version, max_term_width = 100)]
#[command(
    arg_required_else_help = true,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true
)]
#[command(override_usage = "\
nmt-trace why PID
       nmt-trace [OPTIONS] --pid PID[,PID...]
       nmt-trace [OPTIONS] -- COMMAND [ARG...]
       nmt-trace SUBCOMMAND ...")]
#[command(subcommand_help_heading = "Subcommands")]
#[command(after_help = "Exit status: 0 done, 1 failed, 2 wrong usage, 3 --fail-on-leak \
found a leak, 4 it could not judge. A launched command's own failure is passed on.")]
struct Cli {
    #[command(subcommand)]
    subcommand: Option<Subcommand>,
    /// Show diagnostics, the kernel side's too
    #[arg(short, long, global = true)]
    verbose: bool,
    #[command(flatten)]
    trace: trace::Args,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    /// Say on one screen what is growing in a process, how fast, and in which line
    Why(why::Args),
    /// Render a saved snapshot (needs no root)
    Report(report::Args),
    /// Compare two saved snapshots (needs no root)
    Diff(diff::Args),
    /// Watch memory live in the terminal, alone or over a running daemon
    Top(top::Args),
    /// Watch many processes, serve their metrics, and keep the last figures of those that are killed
    Daemon(Box<daemon::Args>),
    /// Ask the daemon about a process or the host, as with jcmd
    Query(query::Args),
    /// Sum up many daemons through Prometheus (needs no root)
    Fleet(fleet::Args),
    /// Check that this machine can trace, and say what to change if not
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completions(manuals::Completions),
    /// Write the manual pages into a directory
    #[command(hide = true)]
    ManPages(manuals::ManPages),
}

pub fn main() -> ExitCode {
    // Parsing an option can already warn.
    console::start_logging(false);
    let cli = Cli::parse();
    if cli.verbose {
        log::set_max_level(log::LevelFilter::Debug);
    }
    run(cli).unwrap_or_else(|error| match error.downcast::<clap::Error>() {
        Ok(misuse) => misuse.exit(),
        Err(error) if error.is::<output::ReaderLeft>() => ExitCode::SUCCESS,
        Err(error) => {
            log::error!("{error:#}");
            ExitCode::FAILURE
        }
    })
}

fn run(cli: Cli) -> Result<ExitCode> {
    let Some(subcommand) = cli.subcommand else { return trace::run(cli.trace) };
    match subcommand {
        Subcommand::Why(args) => why::run(args),
        Subcommand::Top(args) => top::run(args),
        Subcommand::Report(args) => report::run(args),
        Subcommand::Diff(args) => diff::run(args),
        Subcommand::Daemon(args) => daemon::run(*args),
        Subcommand::Query(args) => query::run(args),
        Subcommand::Fleet(args) => fleet::run(args),
        Subcommand::Doctor(args) => doctor::run(args),
        Subcommand::Completions(args) => manuals::completions(args, Cli::command()),
        Subcommand::ManPages(args) => manuals::man_pages(args, Cli::command()),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_options_are_consistent() {
        super::Cli::command().debug_assert();
    }
}
