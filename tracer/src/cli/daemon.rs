//! `nmt-trace daemon`

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::config;
use super::engine::EngineArgs;
use super::values::{self, Overhead, misuse};
use crate::daemon::protocol::DEFAULT_SOCKET;
use crate::daemon::selector::Selector;
use crate::daemon::{self, Budget, Limits, Policy, SecurityArgs, Settings};
use crate::model::snapshot::Level;
use crate::tracing::SyscallProbes;

/// Fine enough for a leak of the default `--min-growth` to be sampled 50 times in a minute.
const INVESTIGATION_SAMPLE_BYTES: u64 = 64 << 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selector: Selector,
    /// Read options from this TOML file; the command line wins
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How much to trace
    #[arg(long, value_enum, default_value_t = Level::Maps)]
    level: Level,
    /// Drop a process to the maps level if probes take more of one core than this
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = values::overhead)]
    max_overhead: Overhead,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    growth: GrowthArgs,
    #[command(flatten)]
    serving: ServingArgs,
    #[command(flatten)]
    security: SecurityArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Growth")]
struct GrowthArgs {
    /// Growth is steady once anonymous memory has risen for this long
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = window)]
    growth_window: Duration,
    /// The least growth in one window that counts
    #[arg(long, value_name = "SIZE", default_value = "16M", value_parser = values::size)]
    min_growth: u64,
    /// Trace a process that grows steadily at sampled detail, and save what is found
    #[arg(long)]
    investigate: bool,
    /// How long an investigation lasts
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = values::duration)]
    investigate_for: Duration,
    /// The share of one core that an investigation may cost; a busy process is traced in bursts
    #[arg(visible_alias = "budget")]
    #[arg(long, value_name = "PERCENT", default_value = "25%", value_parser = values::overhead)]
    investigate_overhead: Overhead,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Serving")]
struct ServingArgs {
    /// The address of the read-only HTTP routes
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9477", value_parser = address)]
    listen: SocketAddr,
    /// The control socket, for query and top
    #[arg(long, value_name = "PATH", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
    /// Where the snapshots of killed and investigated processes go
    #[arg(long, value_name = "DIR", default_value = "/var/lib/nmt-trace")]
    state_dir: PathBuf,
    /// The greatest total size of those snapshots; the oldest make room
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = values::size)]
    state_size: u64,
    /// How many processes have metrics of their own; the rest are summed by service
    #[arg(long, value_name = "N", default_value_t = 100)]
    metrics_processes: usize,
    /// How many categories of a process have metrics of their own; the rest are summed
    #[arg(long, value_name = "N", default_value_t = 16)]
    metrics_categories: usize,
}

fn window(text: &str) -> Result<Duration> {
    let window = values::duration(text)?;
    ensure!(window >= Policy::SHORTEST_WINDOW, "it must be at least {:?}", Policy::SHORTEST_WINDOW);
    Ok(window)
}

fn address(text: &str) -> Result<SocketAddr> {
    let found = text.to_socket_addrs().ok().and_then(|mut all| all.next());
    found.context(
        "give a host and a port, such as 127.0.0.1:9477, or 0.0.0.0:9477 for every interface",
    )
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    if let Some(path) = args.config {
        let command_line = std::env::args_os().skip_while(|word| word != "daemon").skip(1);
        let own_words = command_line.filter(|word| word != "-v" && word != "--verbose");
        args = config::merge(&path, own_words.collect())?;
    }
    let Args { selector, engine, growth, serving, security, .. } = args;
    if selector.is_empty() {
        return Err(misuse("say what to watch: --all, --cgroup PATH, --comm GLOB or --pid PID"));
    }
    let budget = growth.investigate.then_some(Budget {
        max_overhead: growth.investigate_overhead.0,
        duration: growth.investigate_for,
        sample_bytes: engine.sample_bytes.unwrap_or(INVESTIGATION_SAMPLE_BYTES),
    });
    let settings = Settings {
        selector,
        engine: engine.config(SyscallProbes::Fentry)?,
        plan: engine.plan(args.level, args.max_overhead),
        policy: Policy { window: growth.growth_window, min_growth: growth.min_growth, budget },
        listen: serving.listen,
        socket: serving.socket,
        state_dir: serving.state_dir,
        state_bytes: serving.state_size,
        series: Limits {
            processes: serving.metrics_processes,
            categories: serving.metrics_categories,
        },
    };
    daemon::run_with_security(settings, security.load()?, engine.mmap_lock())?;
    Ok(ExitCode::SUCCESS)
}
