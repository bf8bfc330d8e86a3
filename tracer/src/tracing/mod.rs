//! Owns the state of every traced process, and yields snapshots.
//!
//! `state` holds what is known of a process, and changes by plain functions. `engine` is the one
//! thread that calls them. What they ask for is done by `effects` if it is quick, and by `workers`
//! if it can be slow or hang.

mod attach;
mod calibrate;
mod calibration_child;
mod counters;
mod draft;
mod effects;
mod empty_probes;
mod engine;
mod jobs;
mod launch_hooks;
mod ledgers;
mod module;
mod modules;
mod naming;
mod settings;
mod shared;
mod stack;
mod state;
mod workers;

use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;

pub(crate) use crate::bpf::MmapLockProbes;
pub use crate::bpf::SyscallProbes;
pub use empty_probes::EmptyProbes;
pub(crate) use settings::RiskyReturnProbes;
pub use settings::{Calibration, Config, Depth, Plan};

use crate::model::snapshot::{FORMAT, Snapshot, TracerMemory};
use crate::process::{Launch, Running, Target};
use draft::Draft;
use engine::{Engine, Mailbox};
use launch_hooks::LaunchHooks;
use shared::Shared;
use state::Origin;

const STOPPED: &str = "the tracer has stopped";

/// What a probe hit costs on this machine. Loads the kernel side for the purpose.
pub fn calibrate() -> Result<Calibration> {
    let config = Config { max_blocks: 64, max_sites: 1, ..Config::default() };
    Shared::new(config, RiskyReturnProbes::Warn, MmapLockProbes::WhereCheap, None)?.calibration()
}

/// A handle on the tracer. Everything leaves the kernel when the last one is dropped.
#[derive(Clone)]
pub struct Tracer(Arc<Handle>);

struct Handle {
    shared: Arc<Shared>,
    engine: Mailbox<Engine>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Tracer {
    pub fn start(config: Config) -> Result<Self> {
        Self::start_with(config, RiskyReturnProbes::Warn, MmapLockProbes::Never, None)
    }

    /// `budget` is the share of one core that the probes may cost each process.
    pub(crate) fn start_with(
        config: Config,
        return_probes: RiskyReturnProbes,
        mmap_lock: MmapLockProbes,
        budget: Option<f64>,
    ) -> Result<Self> {
        let shared = Arc::new(Shared::new(config, return_probes, mmap_lock, budget)?);
        let (engine, thread) = Engine::spawn(shared.clone())?;
        Ok(Self(Arc::new(Handle { shared, engine, thread: Mutex::new(Some(thread)) })))
    }

    /// Returns once every probe is live.
    pub fn attach(&self, pid: u32, plan: Plan) -> Result<()> {
        let target = Target::open(pid)?;
        let attach = move |engine: &mut Engine, reply| {
            engine.processes.attach(pid, plan, Origin::Attach, reply);
        };
        self.0.engine.ask(attach).context(STOPPED)??;
        // The tracer may be a child itself.
        let is_wanted = |&child: &u32| child != std::process::id();
        let children = if plan.follow_forks { target.children() } else { Vec::new() };
        for child in children.into_iter().filter(is_wanted) {
            if let Err(error) = self.attach(child, plan)
                && crate::process::is_running(child)
            {
                log::warn!("child {child} is not traced: {error:#}");
                self.0.engine.send(move |Engine { processes, .. }| {
                    let parent = processes.id_of(pid);
                    parent.and_then(|id| {
                        processes.step(id, |traced, _| traced.on_child_not_traced())
                    });
                });
            }
        }
        Ok(())
    }

    /// Returns once the command runs, with its probes live.
    pub fn launch(&self, launch: Launch, plan: Plan) -> Result<Running> {
        let hooks = LaunchHooks { engine: self.0.engine.clone(), plan: Some(plan) };
        launch.start(plan.follow_forks, hooks)
    }

    /// A change of level or of sampling starts the malloc figures afresh; the mappings' go on.
    pub fn set_plan(&self, pid: u32, plan: Plan) -> Result<()> {
        let changed =
            self.0.engine.ask(move |engine, reply| engine.processes.set_plan(pid, plan, reply));
        changed.with_context(|| format!("process {pid} is not traced"))?
    }

    /// It takes effect at the next change of level.
    pub(crate) fn set_budget(&self, pid: u32, share: Option<f64>) {
        self.0.engine.send(move |Engine { processes, .. }| {
            processes.id_of(pid).and_then(|id| processes.step(id, |it, _| it.set_budget(share)));
        });
    }

    /// The level is `maps` after a step down.
    pub fn plan(&self, pid: u32) -> Option<Plan> {
        self.0.engine.call(move |engine| engine.processes.plan(pid))?
    }

    /// Returns once its probes are out.
    pub fn detach(&self, pid: u32) {
        self.0.engine.ask(move |Engine { processes, .. }, done: mpsc::Sender<()>| {
            processes.id_of(pid).into_iter().for_each(|id| processes.remove(id, done.clone()));
        });
    }

    pub fn live_pids(&self) -> Vec<u32> {
        self.0.engine.call(|engine| engine.processes.pids()).unwrap_or_default()
    }

    /// Whether every traced process has ended, by the end of `timeout` at the latest.
    pub fn wait_for_exit(&self, timeout: Duration) -> bool {
        let began = Instant::now();
        while !self.live_pids().is_empty() {
            let Some(left) = timeout.checked_sub(began.elapsed()) else { return false };
            std::thread::sleep(left.min(Duration::from_millis(10)));
        }
        true
    }

    /// Of some processes or of all, with those that have ended and were not reaped.
    pub fn snapshot(&self, pids: Option<&[u32]>, depth: Depth) -> Result<Snapshot> {
        let pids = pids.map(<[u32]>::to_vec);
        let drafts = self.0.engine.ask(move |engine, reply| engine.snapshot(pids, depth, reply));
        Ok(self.finish(drafts.context(STOPPED)??))
    }

    /// The final figures of the processes that have ended, which are then forgotten.
    pub fn reap(&self) -> Result<Snapshot> {
        let drafts = self.0.engine.call(|engine| std::mem::take(&mut engine.ended));
        let drafts = drafts.context(STOPPED)?;
        Ok(if drafts.is_empty() { Snapshot::default() } else { self.finish(drafts) })
    }

    /// Takes every probe out, although other handles remain. A program must do this or drop the
    /// last handle before it exits.
    pub(crate) fn stop(&self) {
        self.0.stop();
    }

    fn finish(&self, drafts: Vec<Draft>) -> Snapshot {
        let (taken_at, shared) = (Timestamp::now(), &self.0.shared);
        let kernel_bytes = shared.kernel.memory();
        let processes = drafts.into_iter().map(|it| naming::finish(&shared.pool, it)).collect();
        let statm = procfs::process::Process::myself().and_then(|own| own.statm());
        let resident = statm.ok().map(|statm| statm.resident * procfs::page_size());
        let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        Snapshot {
            format: FORMAT,
            host,
            taken_at,
            tracer: TracerMemory { resident, kernel_bytes },
            processes,
            ..Snapshot::default()
        }
    }
}

impl Handle {
    fn stop(&self) {
        self.engine.send(|engine| engine.is_stopping = true);
        if let Some(thread) = self.thread.lock().unwrap().take() {
            // A panic there has been printed already.
            let _ = thread.join();
        }
        self.shared.pool.wait_for_probes();
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.stop();
    }
}
