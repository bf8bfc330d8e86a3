//! What all traced processes share.

use std::sync::Arc;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tracer_common::limits;

use super::calibrate::{self, Calibration};
use super::ledgers::Ledgers;
use super::modules::Modules;
use super::settings::Config;
use crate::bpf::{Capacity, Kernel};

pub struct Workshop {
    pub config: Config,
    pub kernel: Arc<Kernel>,
    pub ledgers: Arc<Ledgers>,
    pub modules: Modules,
    pub mapping_call_nanos: f64,
    calibration: Option<Calibration>,
    layouts: u64,
}

impl Workshop {
    pub fn new(config: Config) -> Result<Self> {
        // Each file of code and each perf probe holds a descriptor.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        let pools = if config.rules.is_empty() { 1 } else { limits::POOLS };
        let capacity = Capacity { blocks: config.max_blocks, sites: config.max_sites, pools };
        let kernel = Arc::new(Kernel::load(&capacity, config.age_unit, config.syscall_probes)?);
        let ledgers = Ledgers::start(&kernel)?;
        let mapping_call_nanos = calibrate::mapping_call(&kernel, &ledgers)?;
        let modules = Modules::default();
        Ok(Self {
            config,
            kernel,
            ledgers,
            modules,
            mapping_call_nanos,
            calibration: None,
            layouts: 0,
        })
    }

    /// Measured on first need, so that the `maps` level places no uprobe at all.
    pub fn calibration(&mut self) -> Result<Calibration> {
        if self.calibration.is_none() {
            self.calibration = Some(calibrate::uprobes(&self.kernel, &self.ledgers)?);
        }
        Ok(self.calibration.unwrap_or_default())
    }

    pub fn new_layout_epoch(&mut self) -> u64 {
        self.layouts += 1;
        self.layouts
    }
}
