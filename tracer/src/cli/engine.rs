//! The options of every command that traces.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use tracer_common::limits;

use super::values;
use crate::elf::Rules;
use crate::model::scale::human;
use crate::model::snapshot::Level;
use crate::tracing::{Config, MmapLockProbes, Plan, SyscallProbes};

/// The level and the overhead limit are left to each command, whose defaults differ.
#[derive(Clone, Debug, clap::Args)]
pub struct EngineArgs {
    /// Your own categories and pool allocators, in TOML
    #[arg(long, value_name = "FILE")]
    pub rules: Option<PathBuf>,
    /// Record one block per this many bytes on average; malloc figures become estimates
    #[arg(long, value_name = "SIZE", value_parser = sample_bytes)]
    pub sample_bytes: Option<u64>,
    /// The capacity of the table of live blocks
    #[arg(long, value_name = "N", default_value_t = limits::DEFAULT_BLOCKS)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1 << 27))]
    pub max_blocks: u32,
    /// The capacity of the table of call sites
    #[arg(long, value_name = "N", default_value_t = limits::DEFAULT_SITES)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1 << 22))]
    pub max_sites: u32,
    /// The length of one age, and the step at which sites are judged
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = age_unit)]
    pub age_unit: Duration,
    /// See mapping calls at the system calls, and not at the mmap lock [default before Linux 6.4:
    /// fentry in the daemon, else tracepoints]
    #[arg(long, value_enum, value_name = "KIND")]
    pub syscall_probes: Option<SyscallProbes>,
}

impl EngineArgs {
    pub fn config(&self, default_probes: SyscallProbes) -> Result<Config> {
        Ok(Config {
            syscall_probes: self.syscall_probes.unwrap_or(default_probes),
            rules: self.rules.as_deref().map(Rules::load).transpose()?.unwrap_or_default(),
            max_blocks: self.max_blocks,
            max_sites: self.max_sites,
            age_unit: self.age_unit,
            ..Config::default()
        })
    }

    pub(crate) fn mmap_lock(&self) -> MmapLockProbes {
        match self.syscall_probes {
            Some(_) => MmapLockProbes::Never,
            None if std::env::var_os("NMT_TRACE_MMAP_LOCK").is_some() => MmapLockProbes::Always,
            None => MmapLockProbes::WhereCheap,
        }
    }

    pub fn plan(&self, level: Level, max_overhead: values::Overhead) -> Plan {
        Plan {
            level,
            sample_bytes: self.sample_bytes,
            max_overhead: max_overhead.0,
            ..Plan::default()
        }
    }
}

fn sample_bytes(text: &str) -> Result<u64> {
    let (bytes, most) = (values::size(text)?, limits::MAX_SAMPLE_BYTES);
    ensure!((1..=most).contains(&bytes), "it must be between 1B and {}", human(most));
    Ok(bytes)
}

fn age_unit(text: &str) -> Result<Duration> {
    let unit = values::duration(text)?;
    ensure!(unit >= Duration::from_millis(100), "it must be at least 100ms");
    Ok(unit)
}
