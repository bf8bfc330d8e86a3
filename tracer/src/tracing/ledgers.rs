//! The numbers that keep each process's entries apart in the shared maps, and clearing out after them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use tracer_common::ledger::ledger_of;

use crate::bpf::Kernel;

/// Sweeping reads whole tables, so it is done for many ledgers at once.
const SWEEP_EVERY: Duration = Duration::from_secs(1);

pub struct Ledgers {
    free: Mutex<VecDeque<u16>>,
    /// Each with whether it counted blocks.
    closed: Mutex<HashMap<u16, bool>>,
    /// Still open, but done with their blocks.
    frozen: Mutex<HashSet<u16>>,
}

/// Its entries are removed from the kernel soon after it is dropped.
pub struct Ledger {
    ledgers: Arc<Ledgers>,
    number: u16,
    pub counts_blocks: bool,
}

impl Ledgers {
    pub fn start(kernel: &Arc<Kernel>) -> Result<Arc<Self>> {
        let free = Mutex::new((1..=u16::MAX).collect());
        let ledgers = Arc::new(Self { free, closed: Mutex::default(), frozen: Mutex::default() });
        let (own, kernel) = (ledgers.clone(), Arc::downgrade(kernel));
        std::thread::Builder::new()
            .name("nmt-sweep".into())
            .spawn(move || own.keep_clear(&kernel))?;
        Ok(ledgers)
    }

    pub fn open(self: &Arc<Self>) -> Result<Ledger> {
        let number = self.free.lock().unwrap().pop_front();
        let number = number.context(
            "processes come and go faster than their entries can be cleared from the kernel",
        )?;
        Ok(Ledger { ledgers: self.clone(), number, counts_blocks: false })
    }

    fn keep_clear(&self, kernel: &Weak<Kernel>) {
        loop {
            let closed = std::mem::take(&mut *self.closed.lock().unwrap());
            let frozen = std::mem::take(&mut *self.frozen.lock().unwrap());
            // Also lets the probes that were running for these ledgers finish.
            std::thread::sleep(SWEEP_EVERY);
            let Some(kernel) = kernel.upgrade() else { return };
            match sweep(&kernel, &closed, &frozen) {
                Ok(()) => self.free.lock().unwrap().extend(closed.keys()),
                Err(error) => log::warn!("{error:#}"),
            }
        }
    }
}

fn sweep(kernel: &Kernel, closed: &HashMap<u16, bool>, frozen: &HashSet<u16>) -> Result<()> {
    let stale = |key| closed.contains_key(&(ledger_of(key) as u16));
    if !closed.is_empty() {
        kernel.threads.remove_if(stale)?;
        kernel.runtime_layouts.remove_if(stale)?;
        kernel.sites.remove_if(stale)?;
        kernel.site_aliases.remove_if(stale)?;
        kernel.java_classes.remove_if(stale)?;
    }
    let counted_blocks = closed.values().any(|&counted_blocks| counted_blocks);
    if counted_blocks || !frozen.is_empty() {
        kernel.blocks.remove_if(|key| stale(key) || frozen.contains(&(ledger_of(key) as u16)))?;
    }
    if counted_blocks {
        kernel.accounts.remove_if(stale)?;
        kernel.cohorts.remove_if(stale)?;
        kernel.pools.remove_if(stale)?;
        kernel.jvm_arenas.remove_if(stale)?;
    }
    Ok(())
}

impl Ledger {
    pub fn number(&self) -> u64 {
        self.number.into()
    }

    /// Gives its room in the block table to other processes. Its counters stay.
    pub fn discard_blocks(&self) {
        self.ledgers.frozen.lock().unwrap().insert(self.number);
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.ledgers.closed.lock().unwrap().insert(self.number, self.counts_blocks);
    }
}
