//! What is known of the program that a process runs. An exec starts it afresh.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use tracer_common::event::{Event, Kind};
use tracer_common::frame::RawFrame;
use tracer_common::ledger::key;
use tracer_common::limits::FRAMES;
use tracer_common::owner::{FileName, Owner};

use super::bursts::{Bursts, Estimates, Faults};
use super::code::CodeMap;
use super::demand::Demand;
use super::frame_rules::FrameRules;
use super::heap::Heap;
use super::history::MappingFloors;
use super::losses::{Losses, Missed};
use super::mappings::Mappings;
use super::retirement::Retirement;
use super::runtimes::Runtimes;
use super::step::Step;
use crate::model::address_space::page_up;
use crate::model::snapshot::builtin;
use crate::model::timeline::Recorder;
use crate::model::verdict::MIN_SPANS;
use crate::process::{Mapping, Target};
use crate::tracing::counters::Counters;
use crate::tracing::jobs::{Failure, FileId, JobKind, Loaded, Prepared, Reading};
use crate::tracing::module::Module;
use crate::tracing::settings::Config;
use crate::tracing::stack::{Location, Stack};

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
    pub vitals_readings: Demand,
    /// The next reading of the vitals is also to get the process's anonymous memory.
    pub wants_anonymous: bool,
    pub point_lacks_anonymous: bool,
    /// The bytes, and when they arrived.
    pub anonymous: Option<(u64, u64)>,
    pub preparations: Demand,
    pub prepared: Option<Prepared>,
    pub names: HashMap<Owner, String>,
    /// The allocators that have probes.
    pub allocators: BTreeSet<String>,
    pub untraced_allocators: BTreeSet<String>,
    pub matched_rules: BTreeSet<usize>,
    /// What its files say about allocators, pools and stacks.
    pub file_notices: BTreeSet<String>,
    /// By site number.
    pub stacks: HashMap<u64, Arc<Stack>>,
    pub retirement: Retirement,
    pub frame_rules: FrameRules,
    pub mapping_floors: MappingFloors,
    pub timeline: Recorder,
    /// Why the level is lower than was asked for.
    pub step_down: Option<String>,
    /// The files that need probes, each with an address in it, as of this version of `code`.
    probed: (u64, Vec<(Arc<Module>, u64)>),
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
            vitals_readings: Demand::default(),
            wants_anonymous: false,
            point_lacks_anonymous: false,
            anonymous: None,
            preparations: Demand::default(),
            prepared: None,
            names: builtins.chain(rules).collect(),
            allocators: BTreeSet::new(),
            untraced_allocators: BTreeSet::new(),
            matched_rules: BTreeSet::new(),
            file_notices: BTreeSet::new(),
            stacks: HashMap::new(),
            retirement: Retirement::default(),
            frame_rules: FrameRules::new(&config.rules),
            mapping_floors: MappingFloors::default(),
            timeline: match config.poll_resident {
                true => Recorder::default(),
                false => Recorder::with_points(FEW_POINTS),
            },
            step_down: None,
            probed: (0, Vec::new()),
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
        Some(self.shown_bursts()?.estimates(self.allocator_bytes()))
    }

    pub fn on_burst_event(&mut self, kind: Kind, event: &Event) {
        let Some(bursts) = &mut self.bursts else { return };
        if kind != Kind::Touched {
            return bursts.on_call(kind, event);
        }
        // A runtime's frames can be named only at calls, and generated code may fault anywhere.
        let innermost = self.stacks.get(&key(0, event.site)).and_then(|it| it.frames.first());
        let has_stack = matches!(innermost, Some(Location::File(..)));
        if let Some(faults) = &mut bursts.faults {
            faults.on_touched(event, has_stack, &self.mappings.space.regions);
        }
    }

    pub fn on_mapping_event(&mut self, kind: Kind, event: &Event) {
        if kind == Kind::Map {
            self.code.forget(range_of(event));
        } else if kind == Kind::Unmap && self.code.may_be_probed(&range_of(event)) {
            // The kernel side tells of that by itself only once the probes are about to be placed.
            self.mappings.readings.want();
        }
        self.runtimes.before_mapping(kind, event, &mut self.mappings.space.regions);
        let before = self.allocator_bytes();
        let owner = self.frame_rules.owner(key(0, event.site), event.owner);
        self.mappings.apply(kind, &Event { owner, ..*event });
        let change = self.allocator_bytes().wrapping_sub(before).cast_signed();
        if let Heap::Live(figures) = &mut self.heap {
            figures.cross_check.on_allocator_change(change);
        }
    }

    pub fn on_stack(&mut self, event: &Event, words: &[u64]) {
        let details = words.get(FRAMES..).unwrap_or_default().iter().copied();
        let words = words.iter().take(event.length as usize).zip(details.chain([0; FRAMES]));
        let raw = Vec::from_iter(words.map(|(&word, detail)| RawFrame::new(word, detail)));
        let frames = raw.iter().map(|&frame| self.code.locate(frame)).collect();
        let stack = Arc::new(Stack::new(event.argument != 0, frames));
        self.runtimes.on_stack(&stack, &raw);
        self.retirement.on_stack(key(0, event.site), &raw);
        self.frame_rules.on_stack(key(0, event.site), &stack);
        if let Heap::Live(figures) = &mut self.heap {
            figures.equal_sites.on_stack(event.owner, key(0, event.site), &stack);
        }
        self.stacks.insert(key(0, event.site), stack);
    }

    /// Drops what is kept of the duplicate sites that hold nothing any more.
    pub fn remove_duplicate_sites(&mut self, step: &mut Step, counters: &Counters) {
        let Heap::Live(figures) = &mut self.heap else { return };
        let mapping = HashSet::<&u64>::from_iter(
            self.mappings.space.regions.sources().keys().map(|it| &it.1),
        );
        for (duplicate, first) in figures.equal_sites.remove_empty(step, counters) {
            figures.history.move_floors(duplicate, first);
            if !mapping.contains(&duplicate) {
                self.stacks.remove(&duplicate);
                self.retirement.forget(duplicate);
                self.frame_rules.forget(duplicate);
            }
        }
    }

    /// `tail` is the rest of a `CodeEvent`.
    pub fn on_code(&mut self, now: u64, target: Option<Target>, event: &Event, tail: &[u64]) {
        let Some((name, &[file_offset, identity])) = tail.split_first_chunk() else { return };
        let name: Box<[u8]> = FileName(*name).bytes().collect();
        // This name stands if the file is unmapped before it can be read.
        self.names.entry(event.owner).or_insert_with(|| String::from_utf8_lossy(&name).into());
        let range = range_of(event);
        let mapping = Mapping { range, executable: true, file_offset, name, ..Mapping::default() };
        self.code.on_mapped(now, mapping, identity, event.flags);
        self.adopt_code_at(target, event.address);
    }

    pub fn on_loaded(&mut self, target: Option<Target>, id: FileId, loaded: Option<Loaded>) {
        if let Some(Loaded { module, rows_error: Some(error), .. }) = &loaded {
            let name = &module.base_name;
            self.file_notices.insert(format!("Stacks through {name} may be cut off: {error}."));
        }
        self.has_unheld_code |= self.code.is_overdue(id);
        let Some(module) = self.code.on_loaded(id, loaded) else { return };
        self.names.insert(module.owner, module.survey.category.clone());
        let places = self.code.mapped().filter(|it| Arc::ptr_eq(it.module, &module));
        for start in Vec::from_iter(places.map(|it| it.start)) {
            self.adopt_code_at(target, start);
        }
    }

    /// Whether the process has been found, and can be read.
    pub fn is_open(&self) -> bool {
        !matches!(self.phase, Phase::New | Phase::Opening | Phase::Untraceable)
    }

    pub fn on_opened(&mut self, target: Target) {
        (self.phase, self.is_opening_stalled) = (Phase::Opened, false);
        // A forked child has files that were read for its parent.
        for start in Vec::from_iter(self.code.mapped().map(|it| it.start)) {
            self.adopt_code_at(Some(target), start);
        }
    }

    pub fn on_reading(&mut self, step: &mut Step, reading: Reading) {
        let corrected_before = self.mappings.corrected_bytes;
        self.mappings.on_reading(step, reading, &mut self.code);
        let corrected = self.mappings.corrected_bytes - corrected_before;
        self.losses.add(Missed::MappingsChangedUnseen, (corrected >= NOTABLE_CORRECTION).into());
    }

    /// Ends or gives up on the job, so that nobody waits for it.
    pub fn on_failure(&mut self, kind: JobKind, failure: &Failure) {
        let end = |demand: &mut Demand| match failure {
            Failure::Stalled => demand.stall(),
            _ => demand.finish(),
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
    pub fn cross_check(&mut self, counters: &Counters) {
        let Heap::Live(figures) = &mut self.heap else { return };
        let classes = counters.accounts.values().flat_map(|account| &account.classes);
        let allocations = classes.map(|class| class.allocated.count).sum();
        let is_exact = figures.sample_bytes.is_none() && !self.allocators.is_empty();
        if figures.cross_check.finds_growth_unseen(allocations) && is_exact {
            self.losses.add(Missed::AllocatorGrewUnseen, 1);
        }
    }

    /// The mapped files that have something to probe, each with an address in it.
    pub fn files_to_probe(&mut self) -> &[(Arc<Module>, u64)] {
        let (version, probed) = &mut self.probed;
        if std::mem::replace(version, self.code.version + 1) != self.code.version + 1 {
            probed.clear();
            for mapped in self.code.mapped().filter(|it| it.module.has_probes()) {
                if !probed.iter().any(|(module, _)| Arc::ptr_eq(module, mapped.module)) {
                    probed.push((mapped.module.clone(), mapped.start));
                }
            }
        }
        probed
    }

    /// Keeps only the sites that still have something mapped.
    pub fn forget_idle_sites(&mut self) {
        let regions = &mut self.mappings.space.regions;
        regions.forget_empty_sources();
        let mapped = BTreeSet::from_iter(regions.sources().keys().map(|(_, site)| site));
        self.stacks.retain(|site, _| mapped.contains(site));
        self.mapping_floors.floors.retain(|source, _| regions.sources().contains_key(source));
    }

    /// The highest committed bytes, less those of its files.
    pub fn peak_without_binaries(&self) -> u64 {
        let regions = &self.mappings.space.regions;
        let binaries = regions.owners().get(&Owner::BINARIES).map_or(0, |it| it.peak_committed);
        regions.total().peak_committed.saturating_sub(binaries)
    }

    fn allocator_bytes(&self) -> u64 {
        self.mappings.space.regions.owners().get(&Owner::ALLOCATOR).map_or(0, |it| it.committed)
    }

    /// Takes in what the file that is mapped at `address` says, if it has been read.
    fn adopt_code_at(&mut self, target: Option<Target>, address: u64) {
        let Some(mapped) = self.code.mapped_at(address) else { return };
        let (survey, regions) = (&mapped.module.survey, &mut self.mappings.space.regions);
        self.matched_rules.extend(&survey.matched_rules);
        self.file_notices.extend(survey.notices.iter().cloned());
        self.untraced_allocators.extend(survey.untraced_allocator.clone());
        mapped.label_as_binary(regions);
        regions.settle();
        target.into_iter().for_each(|target| self.runtimes.attach(target, &mapped));
    }
}

pub fn range_of(event: &Event) -> std::ops::Range<u64> {
    event.address..page_up(event.address.saturating_add(event.length))
}
