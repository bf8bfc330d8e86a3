//! One process's part of the kernel side, and carrying out the effects on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use tracer_common::book::{Book, flag};
use tracer_common::ledger::key;

use super::jobs::Job;
use super::ledgers::Ledger;
use super::module::Rows;
use super::shared::Shared;
use super::state::{Effect, Layout, Switches};
use crate::bpf::{BookSlot, Table};

/// Counts the layouts of all processes.
static EPOCH: AtomicU64 = AtomicU64::new(1);

/// A table of code spans, and the rows that it refers to.
type Published = (Table, Vec<Arc<Rows>>);

/// The kernel watches the process until this is dropped.
pub struct KernelSide {
    pid: u32,
    book: BookSlot,
    /// Its number keys what outlasts a change of ledger.
    process: Ledger,
    ledger: Ledger,
    layout: Option<Published>,
    /// Layouts that a probe may still be reading: those replaced since the last poll, and in the one before.
    superseded: [Vec<Published>; 2],
    unknown: Option<Table>,
}

impl KernelSide {
    /// Starts the process's events.
    pub fn open(shared: &Shared, pid: u32) -> Result<Self> {
        let (process, ledger) = (shared.ledgers.open()?, shared.ledgers.open()?);
        let book = shared.kernel.open_book(pid, process.number())?;
        book.control(|it| it.ledger = ledger.number());
        let (layout, superseded, unknown) = Default::default();
        Ok(Self { pid, book, process, ledger, layout, superseded, unknown })
    }

    pub fn book(&self) -> Book {
        self.book.read()
    }

    pub fn ledger(&self) -> u64 {
        self.ledger.number()
    }

    /// Called at each poll of the engine.
    pub fn drop_superseded(&mut self) {
        self.superseded.swap(0, 1);
        self.superseded[0].clear();
    }

    /// A job is handed back, to be started.
    pub fn apply(&mut self, shared: &Shared, effect: Effect) -> Result<Option<Job>> {
        let kernel = &shared.kernel;
        match effect {
            Effect::Switch(Switches { flags, sample_bytes, burst, execs, probed_code }) => {
                self.ledger.counts_blocks |= flags & flag::HEAP != 0;
                self.book.control(|it| {
                    (it.flags, it.sample_bytes, it.burst) = (flags, sample_bytes, burst);
                    (it.execs, it.probed_code) = (execs, probed_code);
                });
            }
            Effect::PublishCode(Layout { spans, rows, generation }) => {
                let table = kernel.tables.publish(spans.into_iter())?;
                let epoch = EPOCH.fetch_add(1, Ordering::Relaxed);
                self.book.control(|it| {
                    (it.layout, it.code_generation, it.epoch) = (table.number(), generation, epoch);
                });
                self.superseded[0].extend(self.layout.replace((table, rows)));
            }
            Effect::PublishUnknown(entries) => {
                let entries = Some(entries).filter(|it| !it.is_empty());
                let table = entries.map(|it| kernel.tables.publish(it.into_iter())).transpose()?;
                self.book.control(|it| it.unknown = table.as_ref().map_or(0, Table::number));
                self.unknown = table;
            }
            Effect::PublishRuntime(kind, words) => {
                let at = key(self.process.number(), kind as u64);
                let stored = kernel.runtime_layouts.insert(at, &words);
                stored.context("the kernel's table of runtimes is full")?;
            }
            Effect::AliasSite(site, Some(first)) => {
                let [site, first] = [site, first].map(|it| key(self.ledger(), it));
                // If the table is full, reports still sum the two sites.
                _ = kernel.site_aliases.insert(site, &first);
            }
            Effect::AliasSite(site, None) => kernel.site_aliases.remove(key(self.ledger(), site)),
            Effect::RemoveSite(site) => kernel.sites.remove(key(self.ledger(), site)),
            Effect::NewLedger => {
                self.ledger = shared.ledgers.open()?;
                self.book.control(|it| it.ledger = self.ledger.number());
                self.book.clear_heap();
            }
            Effect::DiscardBlocks => self.ledger.discard_blocks(),
            Effect::Start(job) => return Ok(Some(job)),
            Effect::Release(value) => shared.pool.release(value),
            Effect::Warn(warning) => {
                log::warn!("process {}: {}", self.pid, crate::model::printable(&warning));
            }
        }
        Ok(None)
    }
}
