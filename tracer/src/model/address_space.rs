//! What each mapping system call does to the regions.

use std::collections::HashMap;
use std::ops::Range;

use tracer_common::event::{Event, IN_MEMORY_FILE, Kind};
use tracer_common::ledger::key;
use tracer_common::owner::Owner;

use super::regions::{Label, Piece, Regions};

pub const PAGE: u64 = 4096;

/// Successful releases send no second event, so their records are dropped in bulk past this many threads.
const RELEASES_KEPT: usize = 4096;

#[derive(Clone, Default)]
pub struct AddressSpace {
    pub regions: Regions,
    /// The page after the program break.
    pub heap_end: u64,
    /// The end of each attached SysV segment, by its start.
    pub segments: HashMap<u64, u64>,
    /// Events before this moment are in the regions already, and only tell who owns what.
    pub read_at: u64,
    /// What each thread last began to release, in case it fails or turns up elsewhere.
    releases: HashMap<u32, Vec<Piece>>,
}

pub fn page_up(address: u64) -> u64 {
    address.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX)
}

/// The whole pages that an event is about.
pub(crate) fn page_range(event: &Event) -> Range<u64> {
    event.address..page_up(event.address.saturating_add(event.length))
}

/// The key of an event's site without its ledger, so that it outlasts a change of ledger.
pub(crate) fn site_number(event: &Event) -> u64 {
    key(0, event.site)
}

/// The size to which `mmap` rounds up a mapping with these flags.
fn page_size(flags: u64) -> u64 {
    const DEFAULT_HUGE_PAGE: u64 = 2 << 20;
    match (flags >> libc::MAP_HUGE_SHIFT) & libc::MAP_HUGE_MASK as u64 {
        _ if flags & libc::MAP_HUGETLB as u64 == 0 => PAGE,
        0 => DEFAULT_HUGE_PAGE,
        shift => 1 << shift,
    }
}

impl AddressSpace {
    pub fn apply(&mut self, kind: Kind, event: &Event) {
        let range = page_range(event);
        let accessible =
            event.argument & (libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC) as u64 != 0;
        let label = Label { owner: event.owner, site: site_number(event), committed: true };
        match kind {
            Kind::Map => {
                let owner = self.owner_of_new(event);
                let end = range.end.checked_next_multiple_of(page_size(event.flags));
                let range = range.start..end.unwrap_or(range.end);
                self.regions.put(range, Label { owner, committed: accessible, ..label });
            }
            Kind::Protect => {
                self.regions.update(range, |old| Label { committed: accessible, ..old })
            }
            // An unaligned address fails, and would cut a page in two meanwhile.
            Kind::Unmap if !event.address.is_multiple_of(PAGE) => self.release(event, 0..0),
            Kind::Unmap => self.release(event, range),
            Kind::ShmDetach => {
                let end = self.segments.remove(&event.address).unwrap_or(event.address);
                self.release(event, event.address..end);
            }
            // With an old size of 0, shared pages are mapped a second time and nothing is released.
            Kind::RemapBegin if range.is_empty() => {
                let old = self.regions.at(event.address).map(|(_, old)| old.owner);
                let owner =
                    old.filter(|&it| it == Owner::MAPPED_FILES).unwrap_or(Owner::SHARED_MEMORY);
                self.releases.insert(event.thread, vec![(range, Label { owner, ..label })]);
            }
            Kind::RemapBegin => {
                self.release(event, range);
                return self.regions.leave_unsettled();
            }
            Kind::RemapEnd => self.finish_remap(event, range, label),
            Kind::Undo => self.restore(event),
            Kind::Brk => {
                let end = page_up(event.address);
                self.regions.take(end..self.heap_end);
                // Before the first break is known, all of the address space would pass for heap.
                if self.heap_end != 0 {
                    self.regions
                        .put(self.heap_end..end, Label { owner: Owner::ALLOCATOR, ..label });
                }
                self.heap_end = end;
            }
            Kind::ShmAttach => {
                self.segments.insert(range.start, range.end);
                self.regions.put(range, Label { owner: Owner::SHARED_MEMORY, ..label });
            }
            _ => return,
        }
        if event.at >= self.read_at {
            self.regions.settle();
        }
    }

    /// What a reading of /proc becomes after the events that overlapped it, of which it may show any
    /// or none. The regions have had those events already, and would lose owners by a second time.
    pub(crate) fn bring_up_to_date(
        &mut self,
        reading: Vec<Piece>,
        events: &[(Kind, Event)],
    ) -> Vec<Piece> {
        if events.is_empty() {
            return reading;
        }
        let (heap_end, segments) = (self.heap_end, std::mem::take(&mut self.segments));
        let mut copy = Self { heap_end, segments, ..Self::default() };
        copy.regions.reconcile(&reading);
        events.iter().for_each(|(kind, event)| copy.apply(*kind, event));
        (self.heap_end, self.segments) = (copy.heap_end, copy.segments);
        copy.regions.iter().collect()
    }

    fn owner_of_new(&self, event: &Event) -> Owner {
        let has = |flag: i32| event.flags & flag as u64 != 0;
        let replaced = self.regions.at(event.address).filter(|_| has(libc::MAP_FIXED));
        let in_memory = has(libc::MAP_ANONYMOUS) || event.flags & IN_MEMORY_FILE != 0;
        match replaced.map(|(_, label)| label.owner) {
            // The loader fills in segments and bss, and runtimes put guard pages in stacks.
            Some(owner @ (Owner::BINARIES | Owner::THREAD)) => owner,
            // A JVM commits by mapping over its reservation, with files too.
            Some(owner) if owner.is_jvm() => owner,
            _ if has(libc::MAP_SHARED) && in_memory => Owner::SHARED_MEMORY,
            _ if !has(libc::MAP_ANONYMOUS) && has(libc::MAP_DENYWRITE) => Owner::BINARIES,
            _ if !has(libc::MAP_ANONYMOUS) => Owner::MAPPED_FILES,
            _ if has(libc::MAP_STACK | libc::MAP_GROWSDOWN) => Owner::THREAD,
            _ => event.owner,
        }
    }

    fn release(&mut self, event: &Event, range: Range<u64>) {
        if self.releases.len() >= RELEASES_KEPT && !self.releases.contains_key(&event.thread) {
            self.releases.clear();
        }
        self.releases.insert(event.thread, self.regions.take(range));
    }

    fn restore(&mut self, event: &Event) {
        for (range, label) in self.releases.remove(&event.thread).unwrap_or_default() {
            self.regions.put(range, label);
        }
    }

    /// A mapping keeps its first owner, wherever it moves and however it grows.
    fn finish_remap(&mut self, event: &Event, range: Range<u64>, caller: Label) {
        let old = self.releases.get(&event.thread).and_then(|pieces| pieces.first());
        let label = old.map_or(caller, |&(_, label)| label);
        if event.flags & libc::MREMAP_DONTUNMAP as u64 != 0 {
            self.restore(event);
        }
        self.releases.remove(&event.thread);
        self.regions.put(range, label);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIBRARY: Owner = Owner(100);

    fn apply(space: &mut AddressSpace, kind: Kind, owner: Owner, pages: Range<u64>) {
        let (address, length) = (pages.start * PAGE, (pages.end - pages.start) * PAGE);
        let (argument, flags) = (libc::PROT_READ as u64, libc::MAP_ANONYMOUS as u64);
        space.apply(kind, &Event { address, length, argument, flags, owner, ..Event::default() });
    }

    fn pages(space: &AddressSpace) -> (u64, u64) {
        let tally = space.regions.owners()[&LIBRARY];
        (tally.committed / PAGE, tally.peak_committed / PAGE)
    }

    #[test]
    fn a_failed_release_changes_nothing() {
        let mut space = AddressSpace::default();
        apply(&mut space, Kind::Map, LIBRARY, 10..20);
        for release in [Kind::Unmap, Kind::RemapBegin] {
            apply(&mut space, release, Owner::UNKNOWN, 12..30);
            assert_eq!(pages(&space), (2, 10));
            apply(&mut space, Kind::Undo, Owner::UNKNOWN, 0..0);
            assert_eq!(pages(&space), (10, 10));
        }
    }

    #[test]
    fn a_second_mapping_of_shared_pages_is_shared_memory() {
        let mut space = AddressSpace::default();
        apply(&mut space, Kind::Map, Owner::SHARED_MEMORY, 10..20);
        apply(&mut space, Kind::RemapBegin, Owner::UNKNOWN, 10..10);
        apply(&mut space, Kind::RemapEnd, LIBRARY, 50..60);
        assert_eq!(space.regions.owners()[&Owner::SHARED_MEMORY].committed, 20 * PAGE);
    }

    #[test]
    fn a_hugetlb_mapping_is_whole_huge_pages() {
        let mut space = AddressSpace::default();
        let flags = (libc::MAP_ANONYMOUS | libc::MAP_HUGETLB) as u64;
        let event = Event { address: 1 << 30, length: 3 << 20, flags, ..Event::default() };
        space.apply(Kind::Map, &event);
        assert_eq!(space.regions.total().reserved, 4 << 20);
    }

    #[test]
    fn a_moved_mapping_keeps_its_owner_and_is_never_counted_twice() {
        let mut space = AddressSpace::default();
        apply(&mut space, Kind::Map, LIBRARY, 10..20);
        apply(&mut space, Kind::RemapBegin, Owner::UNKNOWN, 10..20);
        apply(&mut space, Kind::RemapEnd, Owner(101), 50..90);
        assert_eq!(pages(&space), (40, 40));
        assert_eq!(space.regions.total().peak_committed, 40 * PAGE);
    }
}
