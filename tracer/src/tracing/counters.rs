//! One reading of the kernel's tables, sorted by ledger.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use tracer_common::ledger::{Account, Flow, Gauge, Site, key, ledger_of, owner_of};
use tracer_common::owner::Owner;

use crate::bpf::Kernel;
use crate::model::ages::Cohort;
use crate::model::usage::Malloc;

#[derive(Default)]
pub struct Counters {
    pub accounts: BTreeMap<Owner, Account>,
    /// By site number: its key less the ledger.
    pub sites: Vec<(u64, Site)>,
    pub cohorts: HashMap<Owner, Vec<Cohort>>,
}

pub fn cohort(tick: u64, counted: &tracer_common::ledger::Cohort) -> Cohort {
    Cohort { tick, born_bytes: counted.born, died_bytes: counted.died }
}

/// Reads the accounts of `ledgers`, and their sites and cohorts if asked.
pub fn read(
    kernel: &Kernel,
    ledgers: impl Iterator<Item = u64>,
    sites: bool,
    cohorts: bool,
) -> Result<HashMap<u64, Counters>> {
    let mut all: HashMap<u64, Counters> = ledgers.map(|it| (it, Counters::default())).collect();
    if all.is_empty() {
        return Ok(all);
    }
    kernel.accounts.for_each(|at, account| {
        if let Some(counters) = all.get_mut(&ledger_of(at)) {
            counters.accounts.insert(owner_of(at), account);
        }
    })?;
    if sites {
        kernel.sites.for_each(|at, site| {
            // A mapping's site, or that of a call that failed, has no block.
            if let Some(counters) =
                all.get_mut(&ledger_of(at)).filter(|_| site.allocated.count != 0)
            {
                counters.sites.push((key(0, at), site));
            }
        })?;
    }
    if cohorts {
        // A key holds the low 16 bits of the tick, and no cohort is older than that.
        let latest = kernel.tick() + u64::from(u8::MAX);
        kernel.cohorts.for_each(|at, counted| {
            let tick =
                latest.wrapping_sub(u64::from((latest as u16).wrapping_sub((at >> 32) as u16)));
            if let Some(counters) = all.get_mut(&ledger_of(at)) {
                counters.cohorts.entry(owner_of(at)).or_default().push(cohort(tick, &counted));
            }
        })?;
    }
    Ok(all)
}

pub fn malloc(live: Gauge, allocated: Flow) -> Malloc {
    Malloc {
        bytes: Some(at_least_zero(live.bytes)),
        count: Some(at_least_zero(live.count)),
        peak_bytes: Some(live.peak_bytes.max(at_least_zero(live.bytes))),
        peak_count: Some(live.peak_count),
        allocations: Some(allocated.count),
        allocated_bytes: Some(allocated.bytes),
    }
}

/// Counters are read while they change, so a difference can dip below zero for an instant.
pub fn at_least_zero(counter: u64) -> u64 {
    counter.cast_signed().max(0).cast_unsigned()
}
