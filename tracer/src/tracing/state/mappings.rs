//! A program's address space: kept by events, and reconciled with /proc.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use tracer_common::book::{Book, Loss};
use tracer_common::event::{Event, Kind};
use tracer_common::owner::Owner;
use tracer_common::table::CLAIMED;

use super::code::CodeMap;
use super::repeatable_job::RepeatableJob;
use super::step::{Effect, Now, Step};
use crate::model::address_space::{AddressSpace, page_up};
use crate::model::pages::Residency;
use crate::model::regions::{Label, Piece, Regions};
use crate::model::snapshot::Reassigned;
use crate::process::{Mapping, origins, resident};
use crate::tracing::jobs::{Failure, Job, MappingsRequest, Reading};

/// A reading that a mapping call overlapped is tried again, unless that takes too long.
const TRIES: u8 = 3;
const RETRY_NANOS: u64 = 20_000_000;
/// A reading that is overlapped by more events than this hangs, or is hopelessly old.
const MOST_OVERLAPPING_EVENTS: usize = 1 << 17;

#[derive(Default)]
pub struct Mappings {
    pub space: AddressSpace,
    pub resident: Option<Resident>,
    pub reassigned: Reassigned,
    /// By how much readings have differed from regions that the events should have kept right.
    pub corrected_bytes: u64,
    /// The regions have been set from /proc at least once.
    pub is_seeded: bool,
    pub readings: RepeatableJob,
    /// A run is a reading of `smaps`, and then the split of its pages among their owners.
    pub resident_readings: RepeatableJob,
    wants_owners: bool,
    in_flight: Option<InFlight>,
    /// A reading of `smaps` that waits to be split, and when it began.
    unsplit: Option<(Vec<Mapping>, u64)>,
    /// Of the reading that is being split: when it began, and how long the next should wait.
    splitting: (u64, Duration),
    /// The page faults at the reading that is being split.
    faults: u64,
    calls: Calls,
    /// The kernel side's list of mappings without an owner is out of date.
    unknown_changed: bool,
}

pub struct Resident {
    pub pages: Residency,
    pub at: Timestamp,
    /// When the reading began.
    nanos: u64,
    pub arrived: u64,
    /// How long to wait before reading again unasked.
    pub min_interval: Duration,
}

impl Resident {
    pub fn age(&self, now: u64) -> Duration {
        Duration::from_nanos(now - self.nanos)
    }
}

struct InFlight {
    request: MappingsRequest,
    tries: u8,
    first_began: u64,
    began: u64,
    before: Box<Book>,
    /// The mapping events since it began. None if there were too many.
    events: Option<Vec<(Kind, Event)>>,
}

/// What tells whether the events are a full account of the process's mapping calls.
#[derive(Clone, Copy, Default)]
struct Calls {
    /// The count of calls begun, at the end of the last reading.
    started: u64,
    /// Calls whose end will never be counted, because the kernel skipped the probe there.
    unfinished: u64,
    /// Events that may be missing for another reason than a full buffer.
    events_doubted: u64,
    /// Those and the events lost, when the regions were last known to be right.
    events_lost: u64,
}

fn calls_in_progress(book: &Book) -> u64 {
    book.calls_started.wrapping_sub(book.calls_finished)
}

/// The bytes that are mapped or accessible in only one of the two, where a mapping call would have said so.
fn difference(regions: &Regions, mappings: &[Mapping]) -> u64 {
    let length = |range: &Range<u64>| range.end - range.start;
    let (mut differing, mut found, has_aliases) = (0, 0, regions.has_aliases());
    for mapping in mappings {
        let pieces = regions.within(mapping.range.clone());
        let known: u64 = pieces.iter().map(|(range, _)| length(range)).sum();
        found += known;
        // The main stack grows, and the kernel maps pages of its own, with no call.
        if ![&b"[stack"[..], b"[uprobes"].iter().any(|name| mapping.name.starts_with(name)) {
            differing += length(&mapping.range) - known;
        }
        let is_wrong = |it: &&Piece| it.1.committed != mapping.accessible && !has_aliases;
        differing += pieces.iter().filter(is_wrong).map(|(range, _)| length(range)).sum::<u64>();
    }
    differing + regions.total().reserved - found
}

impl Mappings {
    /// For a forked child: its mappings have the owners and the sites that they had in its parent.
    pub fn for_child(&self) -> Self {
        Self { space: self.space.clone(), ..Self::default() }
    }

    pub fn after_exec(&self) -> Self {
        Self { calls: self.calls, ..Self::default() }
    }

    pub fn apply(&mut self, kind: Kind, event: &Event) {
        self.space.apply(kind, event);
        if let Some(InFlight { events, .. }) = &mut self.in_flight {
            events.take_if(|it| it.len() == MOST_OVERLAPPING_EVENTS);
            events.iter_mut().for_each(|it| it.push((kind, *event)));
        }
    }

    /// The allocator returned a block at `address`: the mapping around it is the allocator's.
    pub fn claim(&mut self, address: u64) {
        let regions = &mut self.space.regions;
        let Some((span, _)) = regions.at(address) else { return };
        let moved = regions.correct_owner(span, Owner::UNKNOWN, Owner::ALLOCATOR);
        regions.settle();
        self.reassigned.reserved += moved.reserved;
        self.reassigned.committed += moved.committed;
    }

    /// Mapping events may be missing, so /proc must make up for them.
    pub fn doubt_events(&mut self, count: u64) {
        self.calls.events_doubted += count;
        self.readings.want();
    }

    /// Whether events have been lost that no reading has made up for, or is about to.
    pub fn lacks_events(&self, book: &Book) -> bool {
        self.events_lost(book) != self.calls.events_lost && !self.readings.is_running()
    }

    /// Whether a mapping call has begun since the last reading.
    pub fn has_changed_since_reading(&self, book: &Book) -> bool {
        book.calls_started != self.calls.started
    }

    /// Asks for a reading that also looks for the owners of what has none.
    pub fn want_owners(&mut self) -> u64 {
        self.wants_owners = true;
        self.readings.want()
    }

    /// Starts a reading if one is wanted.
    pub fn advance(&mut self, step: &mut Step) {
        if self.readings.is_running() {
            return;
        }
        let resident = self.resident_readings.start();
        if resident {
            self.readings.want();
        }
        if self.readings.start() {
            let owners = std::mem::take(&mut self.wants_owners);
            self.read(step, MappingsRequest { resident, owners }, 1, step.now.nanos);
        }
    }

    /// Starts the split of resident pages, now that their owners are known.
    pub fn split_resident(&mut self, step: &mut Step) {
        if let Some((mappings, began)) = self.unsplit.take() {
            let bytes = mappings.iter().map(|it| it.resident).sum();
            self.splitting = (began, resident::min_interval(bytes, mappings.len()));
            let regions = Box::new(self.space.regions.clone());
            step.start(Job::SplitResident { mappings, regions });
        }
    }

    pub fn on_reading(&mut self, step: &mut Step, reading: Reading, code: &mut CodeMap) {
        let Some(flight) = self.in_flight.take() else { return };
        let InFlight { request, tries, first_began, began, before, events } = flight;
        code.on_reading(&reading.mappings, began, before.code_generation);

        // A call that was in progress at the last reading too is only slow, unless a probe was skipped.
        let started = std::mem::replace(&mut self.calls.started, step.book.calls_started);
        let will_never_end = self.calls.events_doubted != 0 && started == before.calls_started;
        let is_quiet = step.book.calls_started == before.calls_started
            && (calls_in_progress(&before) == self.calls.unfinished || will_never_end);
        let lost = self.events_lost(&before);
        let must_reconcile = !self.is_seeded || request.owners || lost != self.calls.events_lost;
        if is_quiet {
            self.calls.unfinished = calls_in_progress(&before);
        }
        if is_quiet && !must_reconcile && calls_in_progress(&before) == 0 {
            self.corrected_bytes += difference(&self.space.regions, &reading.mappings);
        }
        if is_quiet || must_reconcile {
            let is_exact = is_quiet || events.is_some();
            // A quiet reading shows every call, also those whose events were still on their way.
            let overlapping = events.filter(|_| !is_quiet).unwrap_or_default();
            self.reconcile(step.now.nanos, &reading, request, code, overlapping);
            self.calls.events_lost = if is_exact { lost } else { u64::MAX };
        } else if request.resident && tries < TRIES && step.now.nanos - first_began < RETRY_NANOS {
            return self.read(step, request, tries + 1, first_began);
        }
        self.readings.finish();
        if request.resident {
            self.faults = reading.faults;
            self.unsplit = Some((reading.mappings, began));
        }
    }

    pub fn on_no_reading(&mut self, failure: &Failure) {
        if *failure == Failure::Stalled {
            return self.readings.stall();
        }
        self.readings.finish();
        if self.in_flight.take().is_some_and(|it| it.request.resident) {
            self.resident_readings.finish();
        }
    }

    pub fn on_resident(&mut self, now: Now, mut pages: Residency) {
        self.resident_readings.finish();
        pages.faults = self.faults;
        if let Some(last) = &self.resident {
            pages.follow(&last.pages);
        }
        let (nanos, min_interval) = self.splitting;
        self.resident =
            Some(Resident { pages, at: now.time, nanos, arrived: now.nanos, min_interval });
    }

    /// Has the kernel side get the list of mappings without an owner again.
    pub fn resend_unknown(&mut self) {
        self.unknown_changed = true;
    }

    /// Lists the committed mappings without an owner, and marks all between them as needing no claim.
    pub fn publish_unknown(&mut self, step: &mut Step) {
        if !std::mem::take(&mut self.unknown_changed) {
            return;
        }
        let (mut entries, mut covered) = (Vec::new(), 0);
        for (range, label) in self.space.regions.iter() {
            if label.owner == Owner::UNKNOWN && label.committed {
                entries.extend((covered < range.start).then_some([covered, range.start | CLAIMED]));
                entries.push([range.start, range.end]);
                covered = range.end;
            }
        }
        entries.extend((covered != 0).then_some([covered, u64::MAX]));
        step.effects.push(Effect::PublishUnknown(entries));
    }

    fn events_lost(&self, book: &Book) -> u64 {
        book.lost[Loss::Events as usize] + self.calls.events_doubted
    }

    fn read(&mut self, step: &mut Step, request: MappingsRequest, tries: u8, first_began: u64) {
        let (began, before, events) = (step.now.nanos, Box::new(step.book), Some(Vec::new()));
        self.in_flight = Some(InFlight { request, tries, first_began, began, before, events });
        step.start(Job::ReadMappings(request));
    }

    /// Takes the ranges from the reading, and from the events of the calls that overlapped it.
    fn reconcile(
        &mut self,
        now: u64,
        reading: &Reading,
        request: MappingsRequest,
        code: &CodeMap,
        overlapping: Vec<(Kind, Event)>,
    ) {
        let (space, mappings) = (&mut self.space, &reading.mappings);
        let piece = |it: &Mapping| {
            let owner = origins::owner_by_name(it);
            (it.range.clone(), Label { owner, site: 0, committed: it.accessible })
        };
        let named =
            |name: &'static [u8]| mappings.iter().filter(move |it| it.name.starts_with(name));
        space.segments = named(b"/SYSV").map(|it| (it.range.start, it.range.end)).collect();
        let heap = named(b"[heap]").next_back();
        space.heap_end = heap.map_or(page_up(reading.heap_start), |heap| heap.range.end);
        space.read_at = now;
        let pieces = space.bring_up_to_date(mappings.iter().map(piece).collect(), &overlapping);

        let regions = &mut space.regions;
        let missing = regions.reconcile(&pieces);
        let mut found = missing.iter().filter_map(|range| regions.at(range.start));
        let lacks_owners =
            found.any(|(_, label)| [Owner::UNKNOWN, Owner::MAPPED_FILES].contains(&label.owner));
        if lacks_owners || request.owners {
            code.mapped().for_each(|it| it.label_as_binary(regions));
            self.unknown_changed = true;
        }
        for (range, owner) in &reading.owners {
            regions.correct_owner(range.clone(), Owner::UNKNOWN, *owner);
        }
        regions.settle();
        self.is_seeded = true;
        if lacks_owners && !request.owners {
            self.want_owners();
        }
    }
}
