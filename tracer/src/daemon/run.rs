//! Starting the daemon's parts, and stopping them in order.

use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use super::archive::Archive;
use super::cgroups::Cgroups;
use super::growth_monitor::{self, GrowthMonitor, Policy};
use super::scanner::{self, Scanner};
use super::security::Security;
use super::selector::{Discovery, Selector};
use super::series::Limits;
use super::store::Store;
use super::watch::Watch;
use super::{control, http, socket};
use crate::tracing::{Config, MmapLockProbes, Plan, RiskyReturnProbes, Tracer};

pub struct Settings {
    pub selector: Selector,
    pub engine: Config,
    pub plan: Plan,
    pub policy: Policy,
    pub listen: SocketAddr,
    pub socket: PathBuf,
    pub state_dir: PathBuf,
    pub state_bytes: u64,
    pub series: Limits,
}

/// Runs until SIGINT or SIGTERM.
pub fn run(settings: Settings) -> Result<()> {
    run_with_security(settings, Security::default(), MmapLockProbes::Never)
}

pub(crate) fn run_with_security(
    settings: Settings,
    security: Security,
    mmap_lock: MmapLockProbes,
) -> Result<()> {
    let discovery = Discovery::new(&settings.selector)?;
    let (_claim, control) = socket::claim(&settings.socket)?;
    let http = TcpListener::bind(settings.listen)
        .with_context(|| format!("cannot listen on {}", settings.listen))?;
    http.set_nonblocking(true)?;
    let store = Store::open(&settings.state_dir, settings.state_bytes)?;

    let tracer = Tracer::start_with(settings.engine, RiskyReturnProbes::Avoid, mmap_lock, None)?;
    let cgroups =
        Cgroups::new(discovery.cgroups(), settings.policy.window, settings.policy.min_growth)?;
    let watch = Arc::new(Watch::new(tracer.clone(), settings.plan, cgroups));
    let archive = Archive::new(store, watch.clone());
    let monitor = GrowthMonitor::new(watch.clone(), archive.clone(), settings.policy);
    let scanner = Scanner::start(
        watch.clone(),
        discovery,
        archive,
        &settings.selector.pid,
        settings.policy.min_growth,
    )?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let parts = Parts { watch, scanner, monitor, http, control };
    let result = runtime.block_on(parts.serve(settings.series, security, settings.socket));
    runtime.shutdown_background();
    // A request that is still being served holds a handle.
    tracer.stop();
    result
}

struct Parts {
    watch: Arc<Watch>,
    scanner: Scanner,
    monitor: GrowthMonitor,
    http: TcpListener,
    control: UnixListener,
}

impl Parts {
    async fn serve(self, limits: Limits, security: Security, socket: PathBuf) -> Result<()> {
        let Self { watch, mut scanner, mut monitor, http, control } = self;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let _survive_a_closed_terminal = signal(SignalKind::hangup())?;

        let mut workers = JoinSet::new();
        let (stop_scanner, stopped) = mpsc::channel();
        workers.spawn_blocking(move || {
            repeat(scanner::PERIOD, &stopped, || scanner.round());
            scanner.reap();
        });
        let (stop_monitor, stopped) = mpsc::channel();
        workers.spawn_blocking(move || {
            repeat(growth_monitor::PERIOD, &stopped, || monitor.round());
            monitor.finish();
        });

        log::info!(
            "tracing {} processes at level {}; serving {}://{} and {}",
            watch.pids().len(),
            watch.plan.level,
            security.scheme(),
            http.local_addr()?,
            socket.display()
        );
        tokio::select! {
            () = http::serve(tokio::net::TcpListener::from_std(http)?, watch.clone(), limits, security) => {}
            () = control::serve(tokio::net::UnixListener::from_std(control)?, watch.clone()) => {}
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            // Better to be restarted than to serve figures that nothing keeps up.
            _ = workers.join_next() => bail!("a thread of the daemon failed"),
        }
        drop((stop_scanner, stop_monitor));
        workers.join_all().await;
        Ok(())
    }
}

/// Until the channel's sender is dropped.
fn repeat(period: Duration, stopped: &mpsc::Receiver<()>, mut round: impl FnMut()) {
    while stopped.recv_timeout(period) == Err(mpsc::RecvTimeoutError::Timeout) {
        round();
    }
}
