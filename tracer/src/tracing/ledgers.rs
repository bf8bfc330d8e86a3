//! The numbers that keep each process's entries apart in the shared maps, and clearing out after them.

use std::collections::{HashMap, VecDeque};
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
}

/// Its entries are removed from the kernel soon after it is dropped.
pub struct Ledger {
    ledgers: Arc<Ledgers>,
    number: u16,
    pub counts_blocks: bool,
}

impl Ledgers {
    pub fn start(kernel: &Arc<Kernel>) -> Result<Arc<Self>> {
        let ledgers =
            Arc::new(Self { free: Mutex::new((1..=u16::MAX).collect()), closed: Mutex::default() });
        let (own, kernel) = (ledgers.clone(), Arc::downgrade(kernel));
        std::thread::Builder::new()
            .name("nmt-sweep".into())
            .spawn(move || own.keep_clear(&kernel))?;
        Ok(ledgers)
    }

    pub fn open(self: &Arc<Self>) -> Result<Ledger> {
        let number = self.free.lock().unwrap().pop_front();
        let number =
            number.context("processes come and go faster than their books can be cleared")?;
        Ok(Ledger { ledgers: self.clone(), number, counts_blocks: false })
    }

    fn keep_clear(&self, kernel: &Weak<Kernel>) {
        loop {
            let closed = std::mem::take(&mut *self.closed.lock().unwrap());
            // Also lets the probes that were running for these ledgers finish.
            std::thread::sleep(SWEEP_EVERY);
            let Some(kernel) = kernel.upgrade() else { return };
            match sweep(&kernel, &closed) {
                Ok(()) => self.free.lock().unwrap().extend(closed.keys()),
                Err(error) => log::warn!("{error:#}"),
            }
        }
    }
}

fn sweep(kernel: &Kernel, closed: &HashMap<u16, bool>) -> Result<()> {
    let stale = |key| closed.contains_key(&(ledger_of(key) as u16));
    if !closed.is_empty() {
        kernel.threads.remove_if(stale)?;
        kernel.sites.remove_if(stale)?;
        kernel.java_classes.remove_if(stale)?;
    }
    if closed.values().any(|&counted_blocks| counted_blocks) {
        kernel.blocks.remove_if(stale)?;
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
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.ledgers.closed.lock().unwrap().insert(self.number, self.counts_blocks);
    }
}
