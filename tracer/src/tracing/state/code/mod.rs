//! Where a program has which code: learnt from events and from /proc, and told to the kernel side.

mod files;

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeMap;
use tracer_common::frame::{FrameKind, RawFrame};
use tracer_common::limits::FRESH_CODE;
use tracer_common::owner::{Owner, is_runtime_library};
use tracer_common::table::{Code, Role};

use super::step::{Effect, Layout, Step};
use crate::model::address_space::{PAGE, page_up};
use crate::model::regions::Regions;
use crate::process::Mapping;
use crate::tracing::jobs::{Failure, FileId, Loaded};
use crate::tracing::module::{CodeFile, Module};
use crate::tracing::stack::Location;
use files::Files;

/// Code stays listed after it is unmapped, until its place is taken or /proc confirms that it is
/// gone, since the unmapping may have failed.
#[derive(Clone, Default)]
pub struct CodeMap {
    places: RangeMap<u64, Place>,
    files: Files,
    /// All the code that was mapped up to this code generation is listed.
    generation: u64,
    /// Later generations that are listed too: two threads' events can arrive out of order.
    ahead: BTreeSet<u64>,
    /// Counts the changes of places and files.
    pub version: u64,
    /// The version, the generation and the kind of rows that the kernel side has.
    published: Option<(u64, u64, bool)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    file: FileId,
    /// An address less its file offset.
    bias: u64,
    /// When it was listed.
    since: u64,
}

/// A mapping of a file that has been read.
pub struct Mapped<'a> {
    pub start: u64,
    bias: u64,
    pub module: &'a Arc<Module>,
}

impl CodeMap {
    /// What a forked child starts with.
    pub fn for_child(&self) -> Self {
        Self { places: self.places.clone(), files: self.files.for_child(), ..Self::default() }
    }

    /// A file was mapped as code. `mapping` has only its base name.
    pub fn on_mapped(&mut self, now: u64, mapping: Mapping, identity: u64, generation: u64) {
        let (range, bias) = (mapping.range.clone(), bias_of(&mapping));
        let file = self.files.find_or_add(mapping, Some(identity));
        self.put(range, Place { file, bias, since: now });
        self.ahead.insert(generation);
        self.reach_generation(self.generation);
    }

    pub fn forget(&mut self, range: Range<u64>) {
        if !range.is_empty() && self.places.overlaps(&range) {
            self.places.remove(range);
            self.version += 1;
        }
    }

    /// Whether `range` holds a file that has probes or, as it is not read yet, may get some.
    pub fn may_be_probed(&self, range: &Range<u64>) -> bool {
        let has_probes = |file| self.files.loaded(file).is_none_or(|it| it.module.has_probes());
        self.places.overlapping(range).any(|(_, place)| has_probes(place.file))
    }

    /// Whether code was mapped by this generation of which no event has told.
    pub fn is_behind(&self, generation: u64) -> bool {
        self.generation < generation
    }

    /// Takes in a reading of /proc that began at the time `began`, in code generation `generation`.
    pub fn on_reading(&mut self, mappings: &[Mapping], began: u64, generation: u64) {
        let at = |address: u64| {
            let index = mappings.partition_point(|it| it.range.end <= address);
            mappings.get(index).filter(|it| it.range.contains(&address) && it.is_file())
        };
        let is_gone = |(range, place): &(&Range<u64>, &Place)| {
            place.since < began && !at(range.start).is_some_and(|it| self.is_of(place, it))
        };
        for range in Vec::from_iter(self.places.iter().filter(is_gone).map(|it| it.0.clone())) {
            self.forget(range);
        }
        // Without its event, a file may have been replaced by another build at the same address.
        let missed_events = self.is_behind(generation);
        for mapping in mappings.iter().filter(|it| it.executable && it.is_file()) {
            let known = self.places.get(&mapping.range.start).copied();
            match known {
                Some(place) if self.is_of(&place, mapping) => {
                    self.files.on_seen(place.file, mapping, missed_events);
                }
                Some(place) if place.since >= began => {}
                _ => {
                    let file = self.files.find_or_add(mapping.clone(), None);
                    let place = Place { file, bias: bias_of(mapping), since: began };
                    self.put(mapping.range.clone(), place);
                }
            }
        }
        self.reach_generation(generation);
    }

    /// Returns the file's module, if it has one.
    pub fn on_loaded(&mut self, id: FileId, loaded: Option<Loaded>) -> Option<Arc<Module>> {
        self.version += 1;
        self.files.on_loaded(id, loaded)
    }

    /// Returns whether /proc should be read to find where the file is now.
    pub fn on_not_loaded(&mut self, id: FileId, failure: Failure) -> bool {
        self.version += 1;
        self.files.on_not_loaded(id, failure)
    }

    /// Loads the files that need it, with rows for `whole` stacks or not, and publishes what has changed.
    pub fn advance(&mut self, step: &mut Step, whole: bool) {
        if self.is_published(whole) && !self.files.has_work(whole) {
            return;
        }
        let in_use = HashSet::from_iter(self.places.iter().map(|(_, place)| place.file));
        self.files.advance(step, &in_use, whole);
        // The kernel side keeps track of a few new files by itself, so a slow one can be waited for.
        let must_catch_up = self.published.is_some_and(|(_, generation, _)| {
            self.generation - generation >= FRESH_CODE as u64 / 2
        });
        let is_loading = self.files.are_loading();
        if (!is_loading || must_catch_up) && !self.is_published(whole) {
            let whole = if is_loading { self.has_whole_rows() } else { whole };
            self.published = Some((self.version, self.generation, whole));
            step.effects.push(Effect::PublishCode(self.layout()));
        }
    }

    /// Whether the kernel side has all that there is to know.
    pub fn is_settled(&self, whole: bool) -> bool {
        self.is_published(whole) && !self.files.are_loading()
    }

    pub fn is_loading(&self) -> bool {
        self.files.are_loading()
    }

    pub fn was_ever_published(&self) -> bool {
        self.published.is_some()
    }

    pub fn has_whole_rows(&self) -> bool {
        self.published.is_some_and(|(.., whole)| whole)
    }

    pub fn locate(&self, frame: RawFrame) -> Location {
        if frame.kind != FrameKind::Native {
            return Location::Runtime(frame.kind);
        }
        // A call may be the last instruction of its mapping.
        match self.places.get(&frame.value.wrapping_sub(1)) {
            Some(place) if !self.files.is_generated(place.file) => {
                let file = self.files.code_file(place.file).clone();
                Location::File(file, frame.value.wrapping_sub(place.bias))
            }
            _ => Location::Generated(frame.value),
        }
    }

    pub fn mapped(&self) -> impl Iterator<Item = Mapped<'_>> {
        self.places.iter().filter_map(|(range, place)| self.describe(range, place))
    }

    pub fn mapped_at(&self, address: u64) -> Option<Mapped<'_>> {
        let (range, place) = self.places.get_key_value(&address)?;
        self.describe(range, place)
    }

    /// Whether the process has been running the file while it could not be read.
    pub fn is_overdue(&self, id: FileId) -> bool {
        self.files.is_overdue(id)
    }

    pub fn unread_file(&self, id: FileId) -> Option<&CodeFile> {
        self.files.loaded(id).is_none().then(|| &**self.files.code_file(id))
    }

    pub fn base_names(&self) -> impl Iterator<Item = &str> {
        self.places.iter().map(|(_, place)| self.files.code_file(place.file).base_name.as_str())
    }

    /// A sentence for each file that could not be read.
    pub fn unread(&self) -> impl Iterator<Item = String> {
        self.files.unread()
    }

    fn describe(&self, range: &Range<u64>, place: &Place) -> Option<Mapped<'_>> {
        let module = &self.files.loaded(place.file)?.module;
        Some(Mapped { start: range.start, bias: place.bias, module })
    }

    fn is_of(&self, place: &Place, mapping: &Mapping) -> bool {
        place.bias == bias_of(mapping) && self.files.is_of(place.file, mapping)
    }

    fn is_published(&self, whole: bool) -> bool {
        self.published == Some((self.version, self.generation, whole))
    }

    fn put(&mut self, range: Range<u64>, place: Place) {
        if !range.is_empty() {
            self.places.insert(range, place);
            self.version += 1;
        }
    }

    fn reach_generation(&mut self, generation: u64) {
        self.generation = self.generation.max(generation);
        while let Some(&next) = self.ahead.first().filter(|&&it| it <= self.generation + 1) {
            self.generation = self.generation.max(next);
            self.ahead.pop_first();
        }
    }

    fn layout(&self) -> Layout {
        let mut layout =
            Layout { spans: Vec::new(), rows: Vec::new(), generation: self.generation };
        for (range, &Place { file, bias, .. }) in self.places.iter() {
            let mut add = |range: Range<u64>, code: Code| {
                layout.spans.push([range.start, range.end, bias, code.0]);
            };
            if let Some(Loaded { module, rows, .. }) = self.files.loaded(file) {
                let offsets = range.start.wrapping_sub(bias)..range.end.wrapping_sub(bias);
                for (span, owner, role) in module.spans(offsets) {
                    let code = Code::new(owner, role, rows.as_ref().map_or(0, |it| it.number));
                    add(span.start.wrapping_add(bias)..span.end.wrapping_add(bias), code);
                }
                layout.rows.extend(rows.clone());
            } else if !self.files.is_generated(file) {
                // Its name is enough to charge it for what it allocates.
                let file = self.files.code_file(file);
                let is_runtime = is_runtime_library(file.base_name.as_bytes());
                let role = if is_runtime { Role::Runtime } else { Role::Owner };
                add(range.clone(), Code::new(file.owner, role, 0));
            }
        }
        layout
    }
}

fn bias_of(mapping: &Mapping) -> u64 {
    mapping.range.start.wrapping_sub(mapping.file_offset)
}

impl Mapped<'_> {
    /// A process address less the ELF address of the same byte.
    pub fn load_bias(&self) -> Option<u64> {
        self.module.load_bias(self.start, self.bias)
    }

    /// Labels all of the file's segments, its bss too, and the holes between them.
    pub fn label_as_binary(&self, regions: &mut Regions) {
        let Some(base) = self.load_bias() else { return };
        let mut last_end = None;
        for segment in self.module.elf.segments() {
            let start = base.wrapping_add(segment.address);
            let pages = start / PAGE * PAGE..page_up(start.saturating_add(segment.memory_size));
            let hole = last_end.replace(pages.end).unwrap_or(pages.start)..pages.start;
            regions.correct_owner(hole, Owner::MAPPED_FILES, Owner::BINARIES);
            for owner in [Owner::MAPPED_FILES, Owner::UNKNOWN] {
                regions.correct_owner(pages.clone(), owner, Owner::BINARIES);
            }
        }
    }
}
