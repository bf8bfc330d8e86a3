//! The main job: attach or launch, wait, report.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::census::{CensusArgs, Censuses};
use super::cgroups::Cgroups;
use super::containers::Containers;
use super::engine::EngineArgs;
use super::interrupt::Interrupt;
use super::job_control::JobControl;
use super::output::{self, Output, OutputArgs, Purpose};
use super::values::{self, Overhead, misuse};
use super::view::ViewArgs;
use super::{console, gate};
use crate::model::scale::human;
use crate::model::snapshot::{Level, Snapshot};
use crate::model::words::{printable, span};
use crate::process::{self, Launch, Running};
use crate::render::{self, remarks};
use crate::tracing::{Config, Depth, Plan, RiskyReturnProbes, SyscallProbes, Tracer};

/// How soon a signal is noticed.
const POLL: Duration = Duration::from_millis(20);
/// A signal to our process group reaches a launched command too; this is its time to end.
const GRACE: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Args {
    /// Attach to these running processes; they are never stopped
    #[arg(short, long, value_name = "PID", value_delimiter = ',', group = "target")]
    pid: Vec<u32>,
    /// Attach to the processes of this cgroup, and account for its charge: a directory, or a path
    /// as in /proc/PID/cgroup
    #[arg(long, value_name = "PATH", group = "target")]
    cgroup: Option<PathBuf>,
    /// Launch this command, and report on stderr when it exits
    #[arg(last = true, value_name = "COMMAND", group = "target")]
    command: Vec<OsString>,
    /// How much to trace [default: summary; detail for output that shows stacks]
    #[arg(long, value_enum)]
    level: Option<Level>,
    /// Stop after this long, instead of at Ctrl-C or the target's exit
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub(super) duration: Option<Duration>,
    /// Also report this often; JSON is then one snapshot a line
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    interval: Option<Duration>,
    /// Take a baseline at attach, and print each report as a diff against it
    #[arg(long, conflicts_with = "brief")]
    diff: bool,
    /// Trace the children too, each as a process of its own
    #[arg(long)]
    follow_forks: bool,
    /// In a JVM, also sample the allocation of Java objects, by class
    #[arg(long)]
    java_heap: bool,
    /// Exit with 3 if leaks and unexplained growth pass this, or with 4 if that much could not be
    /// seen; implies --level detail
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    fail_on_leak: Option<u64>,
    /// Drop a process to the maps level if probes take more of one core than this, such as 5%
    #[arg(long, value_name = "PERCENT", default_value = "off", value_parser = values::overhead)]
    pub(super) max_overhead: Overhead,
    /// Keep the probes' cost to each process under this share of one core, such as 2%: one that
    /// allocates too fast for that is traced in bursts, and its malloc figures are estimates
    #[arg(long, value_name = "PERCENT", default_value = "off", value_parser = values::overhead)]
    pub(super) budget: Overhead,
    #[command(flatten)]
    pub(super) census: CensusArgs,
    #[command(flatten)]
    pub(super) engine: EngineArgs,
    #[command(flatten)]
    pub(super) output: OutputArgs,
    #[command(flatten)]
    pub(super) view: ViewArgs,
    #[arg(skip = RiskyReturnProbes::Warn)]
    pub(super) risky_return_probes: RiskyReturnProbes,
}

impl Args {
    fn plan(&self) -> Result<Plan> {
        let level = match self.level {
            _ if self.fail_on_leak.is_some() => Level::Detail,
            Some(level) => level,
            None if self.output.format().needs_sites() || self.view.needs_sites() => Level::Detail,
            None => Level::Summary,
        };
        if level == Level::Maps && self.engine.sample_bytes.is_some() {
            return Err(misuse("--sample-bytes samples malloc, which --level maps does not trace"));
        }
        Ok(Plan {
            follow_forks: self.follow_forks,
            java_heap: self.java_heap,
            ..self.engine.plan(level, self.max_overhead)
        })
    }

    fn config(&self, level: Level) -> Result<Config> {
        let config = self.engine.config(SyscallProbes::Tracepoints)?;
        // The level can only fall, and even an empty table takes kernel memory.
        Ok(Config {
            max_blocks: if level == Level::Maps { 1 } else { config.max_blocks },
            max_sites: if level == Level::Detail { config.max_sites } else { 1 },
            poll_resident: true,
            ..config
        })
    }
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    args.pid.sort_unstable();
    args.pid.dedup();
    let (plan, launching) = (args.plan()?, !args.command.is_empty());
    let purpose =
        Purpose { diff: args.diff, series: args.interval.is_some(), on_stderr: launching };
    let output = args.output.open_for(purpose)?.in_view(args.view.view());
    let config = args.config(plan.level)?;
    args.pid.iter().try_for_each(|&pid| process::check(pid))?;
    let mut cgroups = Cgroups::new(args.cgroup.as_deref(), &args.pid)?;

    // The command is forked before there are threads, handlers or raised limits to inherit.
    let launch = launching.then(|| Launch::prepare(&args.command)).transpose()?;
    let interrupt = Interrupt::listen(launch.as_ref().map(Launch::pid))?;
    let tracer = Tracer::start_with(
        config,
        args.risky_return_probes,
        args.engine.mmap_lock(),
        args.budget.0,
    )?;
    args.pid.iter().try_for_each(|&pid| tracer.attach(pid, plan))?;
    let command = launch.map(|launch| JobControl::around(|| tracer.launch(launch, plan)));
    let command = command.transpose()?;
    cgroups.begin(&tracer, plan);
    let baseline = args.diff.then(|| cgroups.snapshot(&tracer)).transpose()?;
    announce(&args, plan, command.as_ref());

    let censuses = Censuses::new(&args.census, interrupt.clone());
    let containers = Containers::of(tracer.live_pids());
    let mut session =
        Session { tracer, output, baseline, censuses, cgroups, containers, reader_left: false };
    let ended =
        session.wait(&args, &interrupt)? || launching && session.tracer.wait_for_exit(GRACE);
    let mut last = session.snapshot()?;
    session.censuses.finish(&session.tracer, &mut last);
    session.report_or_rescue(&last)?;
    session.output.answer_beside_file(&last)?;

    let gate = args.fail_on_leak.map_or(0, |limit| gate::status(&last, limit));
    let status = command.and_then(|command| outcome(command, ended));
    drop(session);
    if status.is_some_and(|status| status.signal() == Some(libc::SIGINT)) {
        interrupt.die_if_ctrl_c_was_pressed();
    }
    let failure = status.and_then(as_in_a_shell).filter(|&code| code != 0);
    Ok(ExitCode::from(failure.unwrap_or(gate)))
}

fn announce(args: &Args, plan: Plan, command: Option<&Running>) {
    let pids = args.pid.iter().copied().chain(command.map(Running::pid));
    let cgroup = args.cgroup.iter().map(|path| printable(&format!("cgroup {}", path.display())));
    let pids: Vec<String> = pids.map(|pid| pid.to_string()).chain(cgroup).collect();
    let until = match args.duration {
        Some(duration) => format!("for {}", span(duration)),
        None if command.is_some() => "until it exits".into(),
        None => "until Ctrl-C".into(),
    };
    log::info!("tracing {} at level {} {until}", pids.join(", "), plan.level);
}

struct Session {
    tracer: Tracer,
    output: Output,
    baseline: Option<Snapshot>,
    censuses: Censuses,
    cgroups: Cgroups,
    containers: Containers,
    /// Nobody reads the reports any more, as after `| head`.
    reader_left: bool,
}

impl Session {
    /// Reports at intervals until it is time for the last one. True if every target has ended.
    fn wait(&mut self, args: &Args, interrupt: &Interrupt) -> Result<bool> {
        let started = Instant::now();
        let (end, interval) =
            (args.duration.unwrap_or(Duration::MAX), args.interval.unwrap_or(Duration::MAX));
        if args.command.is_empty() {
            self.censuses.begin(&self.tracer, self.baseline.as_mut(), end)?;
        }
        let mut next_report = interval;
        // A launched command shares the terminal, and a status line would garble its output.
        let has_status =
            args.command.is_empty() && std::io::IsTerminal::is_terminal(&std::io::stderr());
        let mut next_status = if has_status { Duration::ZERO } else { Duration::MAX };
        loop {
            let now = started.elapsed();
            if now >= end || interrupt.happened() {
                return Ok(false);
            }
            if self.reader_left {
                // The trace goes on only to find the exit status.
                if args.command.is_empty() && args.fail_on_leak.is_none() {
                    return Ok(false);
                }
                next_report = Duration::MAX;
            }
            if now >= next_report {
                let mut snapshot = self.snapshot()?;
                self.censuses.add_to(&mut snapshot);
                self.report_or_rescue(&snapshot)?;
                // A report that took long is not made up for with a burst.
                next_report = (next_report + interval).max(started.elapsed() + interval / 2);
            }
            if now >= next_status {
                console::show_status(&self.status(now)?);
                next_status = now + Duration::from_secs(1);
            }
            let next = end.min(next_report).saturating_sub(started.elapsed());
            self.cgroups.poll(&self.tracer);
            if self.tracer.wait_for_exit(next.min(POLL)) {
                if !self.cgroups.outlives_its_processes() {
                    return Ok(true);
                }
                std::thread::sleep(next.min(POLL));
            }
        }
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        let mut snapshot = self.cgroups.snapshot(&self.tracer)?;
        self.containers.add_to(&mut snapshot);
        Ok(snapshot)
    }

    fn status(&self, elapsed: Duration) -> Result<String> {
        let glance = Depth { resident_max_age: Duration::MAX, sites: false, history: false };
        let snapshot = self.tracer.snapshot(None, glance)?;
        let mut total = crate::model::usage::Usage::default();
        snapshot
            .processes
            .iter()
            .filter(|p| !p.exited)
            .for_each(|p| total.add_current(&p.total.usage));
        let mut parts = vec![
            span(Duration::from_secs(elapsed.as_secs())),
            format!("committed {}", human(total.committed)),
        ];
        parts.extend(total.malloc.bytes.map(|bytes| format!("malloc {}", human(bytes))));
        let costs =
            snapshot.processes.iter().filter_map(|process| Some(process.cost?.share_of_core));
        parts.extend(
            costs.reduce(|a, b| a + b).map(|share| format!("cost {:.1}% of a core", share * 100.0)),
        );
        parts.extend(remarks::doubts(&snapshot));
        Ok(parts.join(", "))
    }

    /// What was traced cannot be traced again, so a report that cannot be written goes to stderr.
    fn report_or_rescue(&mut self, snapshot: &Snapshot) -> Result<()> {
        let written = output::reader_left(match &self.baseline {
            Some(baseline) => self.output.diff(baseline, snapshot),
            None => self.output.snapshot(snapshot),
        });
        if written.is_err() {
            let text = render::snapshot(snapshot, &render::Options::default())?;
            log::error!(
                "here is the report that could not be written:\n{}",
                String::from_utf8_lossy(&text)
            );
        }
        self.reader_left = written?;
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        console::clear_status();
    }
}

/// The command's status; None if it is left running.
fn outcome(command: Running, ended: bool) -> Option<ExitStatus> {
    let pid = command.pid();
    let status: Option<ExitStatus> = if ended { Some(command.wait()) } else { command.status() };
    if status.is_none() {
        log::warn!("the command is still running, untraced, as process {pid}");
    }
    status
}

fn as_in_a_shell(status: ExitStatus) -> Option<u8> {
    status.code().or(status.signal().map(|signal| 128 + signal)).map(|code| code as u8)
}
