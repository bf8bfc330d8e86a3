//! What all traced processes, the engine and the workers share.

use std::sync::{Arc, Mutex, OnceLock};

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tracer_common::limits;

use super::calibrate;
use super::ledgers::Ledgers;
use super::modules::Modules;
use super::settings::{Calibration, Config, RiskyReturnProbes, Settings};
use crate::bpf::{Capacity, Kernel, MmapLockProbes};
use crate::pool::Pool;

pub struct Shared {
    pub settings: Arc<Settings>,
    pub kernel: Arc<Kernel>,
    pub ledgers: Arc<Ledgers>,
    pub modules: Modules,
    pub pool: Pool,
    /// A pid.
    pub first_with_return_probes: OnceLock<u32>,
    calibration: Mutex<Option<Calibration>>,
}

impl Shared {
    pub fn new(
        config: Config,
        risky_return_probes: RiskyReturnProbes,
        mmap_lock: MmapLockProbes,
        budget: Option<f64>,
    ) -> Result<Self> {
        // Each file of code and each perf probe holds a descriptor.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        let pools = if config.rules.is_empty() { 1 } else { limits::POOLS };
        let capacity = Capacity { blocks: config.max_blocks, sites: config.max_sites, pools };
        let kernel =
            Kernel::load_with(&capacity, config.age_unit, config.syscall_probes, mmap_lock)?;
        let kernel = Arc::new(kernel);
        let ledgers = Ledgers::start(&kernel)?;
        let mapping_call_nanos = calibrate::mapping_call(&kernel, &ledgers)?;
        let settings =
            Arc::new(Settings { config, risky_return_probes, budget, mapping_call_nanos });
        let (modules, pool, first_with_return_probes, calibration) = Default::default();
        Ok(Self { settings, kernel, ledgers, modules, pool, first_with_return_probes, calibration })
    }

    /// Measured on first need, so that the `maps` level places no uprobe at all.
    pub fn calibration(&self) -> Result<Calibration> {
        let mut known = self.calibration.lock().unwrap();
        if known.is_none() {
            let (calibration, probes) = calibrate::uprobes(&self.kernel, &self.ledgers)?;
            self.pool.release(probes);
            *known = Some(calibration);
        }
        Ok(known.unwrap_or_default())
    }
}
