//! The kernel side, loaded: its maps, its events and its probes. The only importer of aya.
//!
//! Nothing is pinned, so the kernel removes all of it when the tracer ends, however it ends.

mod book_map;
mod btf;
mod events;
mod faults;
mod growth;
mod map;
mod multi;
mod object;
mod point;
pub mod preflight;
mod registers;
mod sys;
mod syscalls;
mod tables;
mod trial;
mod uprobes;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use aya::{Ebpf, EbpfLoader};
use nix::time::{ClockId, clock_gettime};
use tracer_common::jvm::ClassSamples;
use tracer_common::kernel::Setup;
use tracer_common::ledger::{Account, Block, Cohort, Pool, Site};
use tracer_common::limits::FIRST_BLOCKS;
use tracer_common::runtimes::LAYOUT_WORDS;

pub use book_map::BookSlot;
pub use events::{Inbox, Message};
pub use map::{Map, Plain};
use object::{OBJECT, fd_of, map_fd, program};
pub use point::Point;
pub(crate) use registers::RegisterReader;
pub(crate) use syscalls::MmapLockProbes;
pub use syscalls::SyscallProbes;
pub use tables::{Table, Tables};
pub(crate) use uprobes::SESSION_PROGRAM;
pub use uprobes::{Links, Scope, Uprobes};

pub struct Capacity {
    pub blocks: u32,
    pub sites: u32,
    pub pools: u32,
}

pub struct Kernel {
    setup: Setup,
    hooks: syscalls::Hooks,
    book_map: Arc<book_map::BookMap>,
    all_maps: Vec<OwnedFd>,
    _growth: Option<growth::Growth>,
    pub accounts: Map<u64, Account>,
    pub sites: Map<u64, Site>,
    pub cohorts: Map<u64, Cohort>,
    pub pools: Map<u64, Pool>,
    pub blocks: Map<u64, Block>,
    pub jvm_arenas: Map<u64, ()>,
    pub java_classes: Map<u64, ClassSamples>,
    /// Its values are the kernel side's own business.
    pub threads: Map<u64, ()>,
    pub(crate) known_files: Map<u64, u64>,
    pub(crate) site_aliases: Map<u64, u64>,
    pub(crate) runtime_layouts: Map<u64, [u64; LAYOUT_WORDS]>,
    pub tables: Arc<Tables>,
    pub uprobes: Uprobes,
    pub inbox: Arc<Inbox>,
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct SetupBytes(Setup);

// SAFETY: `Setup` is `repr(C)` integers without padding.
unsafe impl aya::Pod for SetupBytes {}

/// The clock that stamps events.
pub fn now_nanos() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |now| Duration::from(now).as_nanos() as u64)
}

impl Kernel {
    pub fn load(capacity: &Capacity, tick: Duration, probes: SyscallProbes) -> Result<Self> {
        Self::load_with(capacity, tick, probes, MmapLockProbes::Never)
    }

    pub(crate) fn load_with(
        capacity: &Capacity,
        tick: Duration,
        probes: SyscallProbes,
        mmap_lock: MmapLockProbes,
    ) -> Result<Self> {
        preflight::require()?;
        let (offsets, offered) = btf::offsets()?;
        let setup = Setup {
            pid_namespace: preflight::pid_namespace()?,
            first_tick_at: now_nanos(),
            tick_nanos: tick.as_nanos() as u64,
            offsets,
        };
        let mut ebpf = load_maps(&SetupBytes(setup), capacity)?;
        let linked = multi::Linked::new(&ebpf)?;
        let all_maps = ebpf.maps().map(|(_, map)| Ok(fd_of(map)?.try_clone_to_owned()?));
        let all_maps = all_maps.collect::<Result<_>>()?;
        let book_map =
            book_map::BookMap::new(Map::open(&ebpf, "PROCESSES")?, map_fd(&ebpf, "BOOKS")?)?;
        let (threads, inbox) = (Map::open(&ebpf, "THREADS")?, Inbox::start(&mut ebpf)?);

        syscalls::attach_to_lifecycle(&mut ebpf)?;
        let trial = || {
            // No traced process has ledger 0.
            let outcome = book_map.open(std::process::id(), 0).and_then(|_book| trial::run(&inbox));
            threads.remove_if(|_| true).and(outcome)
        };
        let hooks = match syscalls::attach_to_mmap_lock(&mut ebpf, mmap_lock, offered, trial)? {
            true => syscalls::Hooks::default(),
            false => syscalls::Hooks::attach(&mut ebpf, probes)?,
        };
        let blocks = Map::open(&ebpf, "BLOCKS")?;
        Ok(Self {
            setup,
            hooks,
            all_maps,
            book_map,
            accounts: Map::open(&ebpf, "ACCOUNTS")?,
            sites: Map::open(&ebpf, "SITES")?,
            cohorts: Map::open(&ebpf, "COHORTS")?,
            pools: Map::open(&ebpf, "POOLS")?,
            _growth: growth::Growth::start(&ebpf, &blocks, capacity.blocks)?,
            blocks,
            jvm_arenas: Map::open(&ebpf, "JVM_ARENAS")?,
            java_classes: Map::open(&ebpf, "JAVA_CLASSES")?,
            threads,
            known_files: Map::open(&ebpf, "KNOWN_FILES")?,
            site_aliases: Map::open(&ebpf, "SITE_ALIASES")?,
            runtime_layouts: Map::open(&ebpf, "RUNTIME_LAYOUTS")?,
            tables: Tables::new(Map::open(&ebpf, "TABLES")?),
            inbox,
            uprobes: Uprobes::new(ebpf, linked)?,
        })
    }

    /// Starts the events of a process.
    pub fn open_book(&self, pid: u32, ledger: u64) -> Result<BookSlot> {
        self.book_map.open(pid, ledger)
    }

    pub fn tick(&self) -> u64 {
        self.setup.tick(now_nanos())
    }

    /// How often one of the programs did not run, because it had been preempted on that CPU.
    pub fn missed_runs(&self) -> u64 {
        let misses = |program: BorrowedFd| sys::recursion_misses(program).unwrap_or(0);
        self.uprobes.sum_over_programs(misses) + self.hooks.programs().map(misses).sum::<u64>()
    }

    /// What the kernel charges to our maps. Before Linux 6.4 it gives their size when full, so: None.
    pub fn memory(&self) -> Option<u64> {
        preflight::release_at_least(6, 4).then_some(())?;
        let maps = self.all_maps.iter().chain(self.blocks.second_table().get());
        maps.map(|fd| sys::locked_memory(fd.as_fd())).sum()
    }
}

fn load_maps(setup: &SetupBytes, capacity: &Capacity) -> Result<Ebpf> {
    let log_level = log::max_level() as u8;
    EbpfLoader::new()
        .btf(None)
        .override_global("SETUP", setup, true)
        .override_global("AYA_LOG_LEVEL", &log_level, false)
        .map_max_entries("BLOCKS", capacity.blocks.min(FIRST_BLOCKS))
        .map_max_entries("SITES", capacity.sites)
        .map_max_entries("POOLS", capacity.pools)
        .load(OBJECT)
        .context(
            "cannot create the kernel's tables (try a smaller --max-blocks, or `nmt-trace doctor`)",
        )
}
