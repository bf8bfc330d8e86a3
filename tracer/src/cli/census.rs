//! `--census`: when the censuses of a trace are taken, and their progress line.

use std::cell::Cell;
use std::io::IsTerminal;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::console;
use super::interrupt::{Interrupt, LongStep};
use crate::census::{Limits, Series, Watcher};
use crate::model::snapshot::{Level, Snapshot};
use crate::process::memory::Progress;
use crate::tracing::{Depth, Plan, Tracer};

/// A shorter trace gets one census, since growth would not show between two.
const SHORTEST_FOR_TWO: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct CensusArgs {
    /// Also read what the heaps hold, memory from before attach included
    #[arg(long)]
    census: bool,
    /// For the censuses at both ends together.
    #[arg(skip)]
    pub time: Option<Duration>,
}

/// It does nothing without `--census`.
pub struct Censuses {
    series: Option<Series>,
    interrupt: Arc<Interrupt>,
}

impl Censuses {
    pub fn new(args: &CensusArgs, interrupt: Arc<Interrupt>) -> Self {
        let limits = Limits { time: args.time, ..Limits::default() };
        Self { series: args.census.then(|| Series::new(limits)), interrupt }
    }

    /// Takes the first ones, at the start of a trace of this length. A diff's baseline gets them.
    pub fn begin(
        &mut self,
        tracer: &Tracer,
        baseline: Option<&mut Snapshot>,
        length: Duration,
    ) -> Result<()> {
        let Some(series) = &mut self.series else { return Ok(()) };
        let watcher = progress_line(&self.interrupt);
        let glance = Depth { sites: false, history: false, ..Depth::FULL };
        match baseline {
            Some(baseline) => series.begin(&mut baseline.processes, &watcher),
            None if length < SHORTEST_FOR_TWO => {}
            None => series.begin(&mut tracer.snapshot(None, glance)?.processes, &watcher),
        }
        if self.interrupt.happened() {
            series.forget_first();
        }
        Ok(())
    }

    pub fn add_to(&mut self, snapshot: &mut Snapshot) {
        if let Some(series) = &mut self.series {
            series.add_to(&mut snapshot.processes, &progress_line(&self.interrupt));
        }
    }

    /// The trace is over, so its processes need not bear the probes while their heaps are read.
    pub fn finish(&mut self, tracer: &Tracer, snapshot: &mut Snapshot) {
        for pid in snapshot.processes.iter().filter(|_| self.series.is_some()).map(|it| it.pid) {
            let lower = |plan| {
                tracer.set_plan(pid, Plan { level: Level::Maps, sample_bytes: None, ..plan })
            };
            if let Some(Err(error)) = tracer.plan(pid).map(lower) {
                log::debug!("cannot take the probes out of process {pid}: {error:#}");
            }
        }
        self.add_to(snapshot);
    }
}

/// On a terminal it is the status line. Elsewhere, a census that takes long logs a line now and then.
/// Ctrl-C cuts the census short, and the report says so.
pub fn progress_line(interrupt: &Arc<Interrupt>) -> Watcher {
    let long_step = LongStep::begin(interrupt);
    let is_terminal = std::io::stderr().is_terminal();
    let period = Duration::from_millis(if is_terminal { 200 } else { 10_000 });
    let shown_at = Cell::new(Instant::now());
    Rc::new(move |pid, Progress { step, done, total }| {
        if shown_at.get().elapsed() >= period {
            shown_at.set(Instant::now());
            let share = (100 * u128::from(done)).checked_div(total.into());
            let share = share.map(|percent| format!(", {}%", percent.min(100)));
            let line = format!("census of {pid}: {step}{}", share.unwrap_or_default());
            if is_terminal { console::show_status(&line) } else { log::info!("{line}") }
        }
        long_step.may_go_on()
    })
}
