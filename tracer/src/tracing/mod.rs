//! Owns the state of every traced process, and yields snapshots.

mod calibrate;
mod code;
mod cost;
mod counters;
mod engine;
mod floor;
mod history;
mod holder;
mod jvm;
mod jvm_objects;
mod ledgers;
mod memory;
mod modules;
mod probes;
mod program;
mod report;
mod settings;
mod sites;
mod specimen;
mod traced;
mod upkeep;
mod workshop;

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;

pub use crate::bpf::SyscallProbes;
pub use calibrate::{Calibration, calibrate};
pub use floor::EmptyProbes;
pub use settings::{Config, Depth, Plan};

use crate::bpf::Inbox;
use crate::model::snapshot::{FORMAT, Snapshot, TracerMemory};
use crate::process::{Launch, Running};
use engine::Engine;
use report::Draft;

/// How often budgets are checked and lost wake-ups made good.
const BEAT: Duration = Duration::from_millis(100);

/// A handle on the tracer. Everything leaves the kernel when the last one is dropped.
#[derive(Clone)]
pub struct Tracer(Arc<Mutex<Engine>>);

impl Tracer {
    pub fn start(config: Config) -> Result<Self> {
        let engine = Engine::new(config)?;
        let inbox = engine.workshop.kernel.inbox.clone();
        let engine = Arc::new(Mutex::new(engine));
        let weak = Arc::downgrade(&engine);
        std::thread::Builder::new().name("nmt-books".into()).spawn(move || pump(&weak, &inbox))?;
        Ok(Self(engine))
    }

    /// Returns once every probe is live.
    pub fn attach(&self, pid: u32, plan: Plan) -> Result<()> {
        self.engine().attach(pid, plan)
    }

    /// Returns once the command runs, with its probes live.
    pub fn launch(&self, launch: Launch, plan: Plan) -> Result<Running> {
        launch.start(plan.follow_forks, holder::Holding::new(Arc::downgrade(&self.0), plan))
    }

    /// A change of level or of sampling starts the malloc books afresh; the mappings' go on.
    pub fn set_plan(&self, pid: u32, plan: Plan) -> Result<()> {
        self.engine().set_plan(pid, plan)
    }

    /// The level is `maps` after a step down.
    pub fn plan(&self, pid: u32) -> Option<Plan> {
        self.engine().live.get(&pid).map(|traced| traced.plan)
    }

    pub fn detach(&self, pid: u32) {
        self.engine().live.remove(&pid);
    }

    pub fn live_pids(&self) -> Vec<u32> {
        self.engine().live.keys().copied().collect()
    }

    /// Whether every traced process has ended, by the end of `timeout` at the latest.
    pub fn wait_for_exit(&self, timeout: Duration) -> bool {
        let began = Instant::now();
        while !self.engine().live.is_empty() {
            let Some(left) = timeout.checked_sub(began.elapsed()) else { return false };
            std::thread::sleep(left.min(Duration::from_millis(10)));
        }
        true
    }

    /// Of some processes or of all, with those that have ended and were not reaped.
    pub fn snapshot(&self, pids: Option<&[u32]>, depth: Depth) -> Result<Snapshot> {
        let drafts = self.engine().drafts(pids, depth)?;
        Ok(self.finish(drafts))
    }

    /// The final books of the processes that have ended, which are then forgotten.
    pub fn reap(&self) -> Result<Snapshot> {
        let drafts = std::mem::take(&mut self.engine().ended);
        Ok(if drafts.is_empty() { Snapshot::default() } else { self.finish(drafts) })
    }

    /// Naming frames can take seconds, so the engine is not held meanwhile.
    fn finish(&self, drafts: Vec<Draft>) -> Snapshot {
        let taken_at = Timestamp::now();
        let kernel_bytes = self.engine().workshop.kernel.memory();
        let processes = drafts.into_iter().map(Draft::with_names).collect();
        let statm = procfs::process::Process::myself().and_then(|own| own.statm());
        let resident = statm.ok().map(|statm| statm.resident * procfs::page_size());
        let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        Snapshot {
            format: FORMAT,
            host,
            taken_at,
            tracer: TracerMemory { resident, kernel_bytes },
            processes,
        }
    }

    fn engine(&self) -> MutexGuard<'_, Engine> {
        self.0.lock().unwrap()
    }
}

fn pump(engine: &Weak<Mutex<Engine>>, inbox: &Inbox) {
    let mut last_beat = Instant::now();
    loop {
        inbox.wait(BEAT.saturating_sub(last_beat.elapsed()));
        let Some(engine) = engine.upgrade() else { return };
        let mut engine = engine.lock().unwrap();
        if last_beat.elapsed() < BEAT {
            engine.catch_up();
        } else {
            last_beat = Instant::now();
            engine.beat();
        }
        drop(engine);
        // The lock is not fair: in a storm of events, this lets a snapshot have it.
        std::thread::sleep(Duration::from_micros(200));
    }
}
