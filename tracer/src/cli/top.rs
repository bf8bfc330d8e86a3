//! `nmt-trace top`

use std::collections::VecDeque;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};

use super::engine::EngineArgs;
use super::values::{self, Overhead};
use crate::daemon::client::Client;
use crate::daemon::protocol::DEFAULT_SOCKET;
use crate::daemon::selector::{Discovery, Selector};
use crate::model::snapshot::{Level, Process, Snapshot};
use crate::process::{self, resident};
use crate::top::{self, Source};
use crate::tracing::{Depth, Plan, RiskyReturnProbes, SyscallProbes, Tracer};

const LONGEST_REST: Duration = Duration::from_secs(60);
/// How many processes stay on screen after their end.
const ENDED_KEPT: usize = 20;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Show what the daemon on this socket watches; the default when no process is selected
    #[arg(long, value_name = "PATH", default_value = DEFAULT_SOCKET)]
    #[arg(conflicts_with_all = ["Selector", "EngineArgs", "level", "max_overhead"])]
    socket: PathBuf,
    /// Refresh this often
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = values::duration)]
    interval: Duration,
    #[command(flatten, next_help_heading = "Without a daemon")]
    selector: Selector,
    /// The level to start at [default: summary for --pid, else maps]
    #[arg(long, value_enum, requires = "Selector")]
    level: Option<Level>,
    /// Drop a process to the maps level if probes take more of one core than this, such as 5%
    #[arg(long, value_name = "PERCENT", default_value = "off", value_parser = values::overhead)]
    max_overhead: Overhead,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    top::require_terminal()?;
    if args.selector.is_empty() {
        let client = Client::new(&args.socket);
        client
            .snapshot(None, false)
            .context("nothing to show without --pid, --comm, --cgroup or --all")?;
        top::run(client, args.interval)?;
    } else {
        top::run(Local::start(&args)?, args.interval)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A tracer of top's own.
struct Local {
    tracer: Tracer,
    discovery: Discovery,
    /// For processes that are found, not named.
    plan: Plan,
    ended: VecDeque<Process>,
    resident_max_age: Duration,
}

impl Local {
    fn start(args: &Args) -> Result<Self> {
        let plan = |default| args.engine.plan(args.level.unwrap_or(default), args.max_overhead);
        let mut named = args.selector.pid.clone();
        named.sort_unstable();
        named.dedup();
        named.iter().try_for_each(|&pid| process::check(pid))?;
        let discovery = Discovery::new(&Selector { pid: Vec::new(), ..args.selector.clone() })?;
        log::info!("loading the probes");
        let config = args.engine.config(SyscallProbes::Tracepoints)?;
        let tracer =
            Tracer::start_with(config, RiskyReturnProbes::Warn, args.engine.mmap_lock(), None)?;
        named.iter().try_for_each(|&pid| tracer.attach(pid, plan(Level::Summary)))?;
        let (ended, resident_max_age) = (VecDeque::new(), Duration::ZERO);
        Ok(Self { tracer, discovery, plan: plan(Level::Maps), ended, resident_max_age })
    }

    fn follow_arrivals_and_exits(&mut self) -> Result<()> {
        for process in self.tracer.reap()?.processes {
            self.discovery.forget(process.pid);
            self.ended.push_front(process);
        }
        self.ended.truncate(ENDED_KEPT);
        for pid in self.discovery.scan().into_iter().filter(|&pid| self.tracer.plan(pid).is_none())
        {
            // It may have ended already, or be of a kind that cannot be traced.
            if let Err(error) = self.tracer.attach(pid, self.plan) {
                log::warn!("not watching {pid}: {error:#}");
            }
        }
        Ok(())
    }
}

impl Source for Local {
    fn snapshot(&mut self, pid: Option<u32>, sites: bool) -> Result<Snapshot> {
        self.follow_arrivals_and_exits()?;
        let live = pid.map(|pid| Vec::from_iter(self.tracer.plan(pid).map(|_| pid)));
        let depth = Depth { resident_max_age: self.resident_max_age, sites, history: sites };
        let mut snapshot = self.tracer.snapshot(live.as_deref(), depth)?;
        // The rests are added up, so that all the readings together take as small a share of the time.
        if pid.is_none() {
            let rest = |it: &Process| {
                resident::min_interval(
                    it.total.resident.unwrap_or(0),
                    it.regions.as_ref().map_or(0, Vec::len),
                )
            };
            self.resident_max_age =
                snapshot.processes.iter().map(rest).sum::<Duration>().min(LONGEST_REST);
        }
        let ended = self.ended.iter().filter(|process| pid.is_none_or(|pid| pid == process.pid));
        let copy = |process: &Process| Process {
            sites: process.sites.as_ref().filter(|_| sites).cloned(),
            ..process.clone()
        };
        snapshot.processes.splice(..0, ended.map(copy));
        Ok(snapshot)
    }

    fn set_level(&mut self, pid: u32, level: Level) -> Result<()> {
        let plan = self.tracer.plan(pid).with_context(|| format!("{pid} has ended"))?;
        self.tracer.set_plan(pid, Plan { level, ..plan })
    }
}
