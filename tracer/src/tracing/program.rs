//! The books of the program that a process runs. An exec starts them afresh.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use tracer_common::book::{Book, Loss};
use tracer_common::owner::Owner;

use super::code::CodeMap;
use super::history::{Heap, MappingFloors};
use super::jvm::Jvm;
use super::memory::Memory;
use super::settings::Config;
use super::sites::{Root, Stack};
use crate::model::snapshot::builtin;
use crate::model::timeline::Recorder;

/// Enough for a sparkline, and small enough for thousands of processes.
const FEW_POINTS: usize = 24;

/// How the books began.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Attach,
    Fork,
    Exec,
}

pub struct Program {
    pub origin: Origin,
    pub attached_at: Timestamp,
    /// When the malloc books last began afresh.
    pub level_changed_at: Option<Timestamp>,
    /// The book's count of execs.
    pub execs: u64,
    pub memory: Memory,
    pub code: CodeMap,
    pub heap: Option<Heap>,
    pub jvm: Option<Jvm>,
    pub names: HashMap<Owner, String>,
    pub allocators: BTreeSet<String>,
    pub matched_rules: BTreeSet<usize>,
    /// By site number.
    pub stacks: HashMap<u64, Arc<Stack>>,
    pub root: Option<Arc<Root>>,
    pub mapping_floors: MappingFloors,
    pub timeline: Recorder,
    /// What the tracer itself missed, by reason.
    pub lost: BTreeMap<&'static str, u64>,
    pub notices: BTreeSet<String>,
    /// Why the level is lower than was asked for.
    pub step_down: Option<String>,
    lost_before: [u64; Loss::ALL.len()],
}

impl Program {
    pub fn new(origin: Origin, book: &Book, config: &Config) -> Self {
        let builtins = [
            (Owner::THREAD, builtin::THREAD),
            (Owner::BINARIES, builtin::BINARIES),
            (Owner::MAPPED_FILES, builtin::MAPPED_FILES),
            (Owner::SHARED_MEMORY, builtin::SHARED_MEMORY),
            (Owner::ALLOCATOR, builtin::ALLOCATOR),
        ];
        let rules = (0..).map(Owner::rule).zip(config.rules.categories().iter().cloned());
        Self {
            origin,
            attached_at: Timestamp::now(),
            level_changed_at: None,
            execs: book.execs,
            memory: Memory::default(),
            code: CodeMap::default(),
            heap: None,
            jvm: None,
            names: builtins
                .into_iter()
                .map(|(owner, name)| (owner, name.into()))
                .chain(rules)
                .collect(),
            allocators: BTreeSet::new(),
            matched_rules: BTreeSet::new(),
            stacks: HashMap::new(),
            root: None,
            mapping_floors: MappingFloors::default(),
            timeline: if config.poll_resident {
                Recorder::default()
            } else {
                Recorder::with_points(FEW_POINTS)
            },
            lost: BTreeMap::new(),
            notices: BTreeSet::new(),
            step_down: None,
            lost_before: book.lost,
        }
    }

    /// A forked child's mappings have the owners and the sites that they had in its parent.
    pub fn inherit(&mut self, parent: &Self) {
        self.memory.space = parent.memory.space.clone();
        self.memory.unknown_changed = true;
        self.names = parent.names.clone();
        let sites = self.memory.space.regions.sources().keys();
        self.stacks =
            sites.filter_map(|(_, site)| Some((*site, parent.stacks.get(site)?.clone()))).collect();
    }

    /// Keeps only the sites that still have something mapped.
    pub fn forget_idle_sites(&mut self) {
        let regions = &mut self.memory.space.regions;
        regions.forget_empty_sources();
        let mapped = BTreeSet::from_iter(regions.sources().keys().map(|(_, site)| site));
        self.stacks.retain(|site, _| mapped.contains(site));
        self.mapping_floors.floors.retain(|source, _| regions.sources().contains_key(source));
    }

    pub fn name(&self, owner: Owner) -> String {
        self.names.get(&owner).map_or(builtin::UNKNOWN, String::as_str).into()
    }

    pub fn lose(&mut self, reason: &'static str, count: u64) {
        *self.lost.entry(reason).or_default() += count;
    }

    pub fn lost_in_kernel(&self, book: &Book, loss: Loss) -> u64 {
        book.lost[loss as usize] - self.lost_before[loss as usize]
    }

    /// Losses of blocks end with the malloc books that they were lost from.
    pub fn close_heap(&mut self, book: &Book) {
        (self.heap, self.allocators, self.step_down) = (None, BTreeSet::new(), None);
        for loss in [Loss::Blocks, Loss::Accounts, Loss::Pools, Loss::Frees, Loss::Cohorts] {
            self.lost_before[loss as usize] = book.lost[loss as usize];
        }
    }
}
