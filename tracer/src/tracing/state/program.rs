//! What is known of the program that a process runs. An exec starts it afresh.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use tracer_common::owner::Owner;

use super::bursts::{Bursts, Estimates, Faults};
use super::code::CodeMap;
use super::frame_rules::FrameRules;
use super::heap::Heap;
use super::history::MappingFloors;
use super::losses::{Losses, Missed};
use super::mappings::Mappings;
use super::repeatable_job::RepeatableJob;
use super::retirement::Retirement;
use super::runtimes::Runtimes;
use super::step::Step;
use crate::model::snapshot::builtin;
use crate::model::timeline::Recorder;
use crate::model::verdict::MIN_SPANS;
use crate::tracing::counters::Counters;
use crate::tracing::jobs::{Failure, JobKind, Prepared, Reading};
use crate::tracing::module::Module;
use crate::tracing::settings::Config;
use crate::tracing::stack::Stack;

/// Enough for a sparkline, and small enough for thousands of processes.
const FEW_POINTS: usize = 24;

/// Mappings that change by this much with no event make the peaks inexact.
const NOTABLE_CORRECTION: u64 = 1 << 20;

/// How the tracing of a program began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Attach,
    Fork,
    Exec,
}

/// The steps from the first sight of a program to its being traced, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    New,
    Opening,
    Opened,
    /// Until this reading of its mappings is over.
    Reading(u64),
    LoadingFiles,
    /// It mapped something before the kernel side could find owners. Until this reading is over.
    ReadingAgain(u64),
    /// Until this poll of its runtimes is over.
    AskingRuntimes(u64),
    Running,
    Untraceable,
}

pub struct Program {
    pub origin: Origin,
    pub phase: Phase,
    pub is_opening_stalled: bool,
    /// A job found the process gone, so its exit is about to be known.
    pub is_ending: bool,
    /// The book's count of execs.
    pub execs: u64,
    pub attached_at: Timestamp,
    pub attached_nanos: u64,
    /// When the malloc figures last began afresh.
    pub level_changed_at: Option<Timestamp>,
    pub mappings: Mappings,
    /// Its committed bytes, less those of its files, when the tracing began.
    pub first_committed: u64,
    pub code: CodeMap,
    /// The version of `code` that was last searched for what must not be probed.
    pub checked_code: u64,
    /// It has mapped code and run on without waiting for that to be probed.
    pub has_unheld_code: bool,
    pub heap: Heap,
    /// They take over from a `heap` that has been frozen.
    pub bursts: Option<Bursts>,
    pub runtimes: Runtimes,
    pub losses: Losses,
    pub vitals_readings: RepeatableJob,
    /// The next reading of the vitals is also to get the process's anonymous memory.
    pub wants_anonymous: bool,
    pub point_lacks_anonymous: bool,
    /// The bytes, and when they arrived.
    pub anonymous: Option<(u64, u64)>,
    pub preparations: RepeatableJob,
    pub prepared: Option<Prepared>,
    pub names: HashMap<Owner, String>,
    /// The allocators that have probes.
    pub allocators: BTreeSet<String>,
    pub files: FileFacts,
    /// By site number.
    pub stacks: HashMap<u64, Arc<Stack>>,
    pub retirement: Retirement,
    pub frame_rules: FrameRules,
    pub mapping_floors: MappingFloors,
    pub timeline: Recorder,
    /// Why the level is lower than was asked for.
    pub step_down: Option<String>,
}

/// What the surveys of a program's files have found.
#[derive(Default)]
pub struct FileFacts {
    pub untraced_allocators: BTreeSet<String>,
    pub matched_rules: BTreeSet<usize>,
    /// About allocators, pools and stacks.
    pub notices: BTreeSet<String>,
    /// The files that need probes, each with an address in it, as of this version of the code map.
    pub to_probe: (u64, Vec<(Arc<Module>, u64)>),
}

/// What a forked child takes over.
pub struct Inheritance {
    mappings: Mappings,
    code: CodeMap,
    names: HashMap<Owner, String>,
    stacks: HashMap<u64, Arc<Stack>>,
}

impl Program {
    pub fn new(origin: Origin, step: &Step, config: &Config) -> Self {
        let builtins = [
            (Owner::THREAD, builtin::THREAD),
            (Owner::BINARIES, builtin::BINARIES),
            (Owner::MAPPED_FILES, builtin::MAPPED_FILES),
            (Owner::SHARED_MEMORY, builtin::SHARED_MEMORY),
            (Owner::ALLOCATOR, builtin::ALLOCATOR),
        ];
        let builtins = builtins.into_iter().map(|(owner, name)| (owner, name.into()));
        let rules = (0..).map(Owner::rule).zip(config.rules.categories().iter().cloned());
        Self {
            origin,
            phase: Phase::New,
            is_opening_stalled: false,
            is_ending: false,
            execs: step.book.execs,
            attached_at: step.now.time,
            attached_nanos: step.now.nanos,
            level_changed_at: None,
            mappings: Mappings::default(),
            first_committed: 0,
            code: CodeMap::default(),
            checked_code: 0,
            has_unheld_code: false,
            heap: Heap::Off,
            bursts: None,
            runtimes: Runtimes::default(),
            losses: Losses::starting_at(&step.book),
            vitals_readings: RepeatableJob::default(),
            wants_anonymous: false,
            point_lacks_anonymous: false,
            anonymous: None,
            preparations: RepeatableJob::default(),
            prepared: None,
            names: builtins.chain(rules).collect(),
            allocators: BTreeSet::new(),
            files: FileFacts::default(),
            stacks: HashMap::new(),
            retirement: Retirement::default(),
            frame_rules: FrameRules::new(&config.rules),
            mapping_floors: MappingFloors::default(),
            timeline: match config.poll_resident {
                true => Recorder::default(),
                false => Recorder::with_points(FEW_POINTS),
            },
            step_down: None,
        }
    }

    pub fn inheritance(&self) -> Inheritance {
        let sites = self.mappings.space.regions.sources().keys();
        let stacks = sites.filter_map(|(_, site)| Some((*site, self.stacks.get(site)?.clone())));
        Inheritance {
            mappings: self.mappings.for_child(),
            code: self.code.for_child(),
            names: self.names.clone(),
            stacks: stacks.collect(),
        }
    }

    pub fn inherit(&mut self, Inheritance { mappings, code, names, stacks }: Inheritance) {
        (self.mappings, self.code, self.names, self.stacks) = (mappings, code, names, stacks);
    }

    pub fn name(&self, owner: Owner) -> String {
        self.names.get(&owner).map_or(builtin::UNKNOWN, String::as_str).into()
    }

    pub fn wants_probes(&self) -> bool {
        self.heap.wants_probes() || self.bursts.as_ref().is_some_and(Bursts::wants_probes)
    }

    /// None while the frozen figures have more to say than the bursts.
    pub fn shown_bursts(&self) -> Option<&Bursts> {
        let Heap::Frozen(figures, frozen_at) = &self.heap else { return None };
        let exact_ticks = (frozen_at - figures.first_tick).min(2 * MIN_SPANS as u64);
        self.bursts.as_ref().filter(|it| exact_ticks < MIN_SPANS as u64 || it.ticks >= exact_ticks)
    }

    pub fn faults(&mut self) -> Option<&mut Faults> {
        self.bursts.as_mut()?.faults.as_mut()
    }

    pub fn estimates(&self) -> Option<Estimates> {
        Some(self.shown_bursts()?.estimates(self.allocator_bytes(), &self.stacks))
    }

    /// Whether the process has been found, and can be read.
    pub fn is_open(&self) -> bool {
        !matches!(self.phase, Phase::New | Phase::Opening | Phase::Untraceable)
    }

    pub fn on_reading(&mut self, step: &mut Step, reading: Reading) {
        let corrected_before = self.mappings.corrected_bytes;
        self.mappings.on_reading(step, reading, &mut self.code);
        let corrected = self.mappings.corrected_bytes - corrected_before;
        self.losses.add(Missed::MappingsChangedUnseen, (corrected >= NOTABLE_CORRECTION).into());
    }

    /// Ends or gives up on the job, so that nobody waits for it.
    pub fn on_failure(&mut self, kind: JobKind, failure: &Failure) {
        let end = |job: &mut RepeatableJob| match failure {
            Failure::Stalled => job.stall(),
            _ => job.finish(),
        };
        match kind {
            JobKind::Open => self.is_opening_stalled = *failure == Failure::Stalled,
            JobKind::Vitals => end(&mut self.vitals_readings),
            JobKind::Mappings => self.mappings.on_no_reading(failure),
            JobKind::Resident => end(&mut self.mappings.resident_readings),
            JobKind::File(id) => {
                let file = self.code.unread_file(id);
                self.names.extend(file.map(|it| (it.owner, it.base_name.clone())));
                let may_have_moved = self.code.on_not_loaded(id, failure.clone());
                if may_have_moved {
                    self.mappings.readings.want();
                }
            }
            JobKind::Prepare => {
                end(&mut self.preparations);
                self.is_ending |= *failure == Failure::Gone;
                self.prepared.get_or_insert_default();
            }
            _ => {}
        }
    }

    /// Counts a loss if the counters and the allocator's mappings cannot both be right.
    pub fn cross_check(&mut self, now: u64, counters: &Counters) {
        let Heap::Live(figures) = &mut self.heap else { return };
        let classes = counters.accounts.values().flat_map(|account| &account.classes);
        let allocations = classes.map(|class| class.allocated.count).sum();
        let is_exact = figures.sample_bytes.is_none() && !self.allocators.is_empty();
        if figures.cross_check.finds_growth_unseen(now, allocations) && is_exact {
            self.losses.add(Missed::AllocatorGrewUnseen, 1);
        }
    }

    /// The highest committed bytes, less those of its files.
    pub fn peak_without_binaries(&self) -> u64 {
        let regions = &self.mappings.space.regions;
        let binaries = regions.owners().get(&Owner::BINARIES).map_or(0, |it| it.peak_committed);
        regions.total().peak_committed.saturating_sub(binaries)
    }

    pub fn allocator_bytes(&self) -> u64 {
        self.mappings.space.regions.owners().get(&Owner::ALLOCATOR).map_or(0, |it| it.committed)
    }
}
