//! A process's address space: kept by events, and squared with /proc.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use tracer_common::owner::Owner;
use tracer_common::table::CLAIMED;

use super::code::CodeMap;
use crate::bpf::{BookSlot, Kernel, Table, now_nanos};
use crate::model::address_space::{AddressSpace, page_up};
use crate::model::pages::Residency;
use crate::model::regions::Label;
use crate::process::{Mapping, Target, View, origins, resident};

#[derive(Default)]
pub struct Memory {
    pub space: AddressSpace,
    pub resident: Option<Resident>,
    /// The kernel side's list of mappings without an owner is out of date.
    pub unknown_changed: bool,
    unknown: Option<Table>,
}

pub struct Resident {
    pub pages: Residency,
    pub at: Timestamp,
    pub read: Instant,
    /// How long the reading took.
    pub took: Duration,
}

impl Memory {
    /// Takes the ranges from `mappings`, just read, and looks for the owners of any that are new.
    pub fn square(&mut self, target: Target, view: View, code: &CodeMap, mappings: &[Mapping]) {
        let space = &mut self.space;
        space.read_at = now_nanos();
        let piece = |it: &Mapping| {
            (
                it.range.clone(),
                Label { owner: origins::owner_by_name(it), site: 0, committed: it.accessible },
            )
        };
        let missing = space.regions.reconcile(&mappings.iter().map(piece).collect::<Vec<_>>());
        let named =
            |name: &'static [u8]| mappings.iter().filter(move |it| it.name.starts_with(name));
        space.segments = named(b"/SYSV").map(|it| (it.range.start, it.range.end)).collect();
        space.heap_end = named(b"[heap]").next_back().map_or_else(
            || page_up(target.vitals().map_or(0, |it| it.heap_start)),
            |heap| heap.range.end,
        );

        let regions = &mut space.regions;
        let mut owners = missing.iter().filter_map(|range| regions.at(range.start));
        if owners.any(|(_, label)| [Owner::UNKNOWN, Owner::MAPPED_FILES].contains(&label.owner)) {
            code.iter().for_each(|placed| placed.label_as_binary(regions));
            let stacks =
                origins::thread_stacks(target, mappings).into_iter().map(|it| (it, Owner::THREAD));
            let heaps =
                origins::arena_heaps(view, mappings).into_iter().map(|it| (it, Owner::ALLOCATOR));
            for (range, owner) in stacks.chain(heaps) {
                regions.reassign(range, |owner| owner == Owner::UNKNOWN, owner);
            }
            self.unknown_changed = true;
        }
        regions.settle();
    }

    pub fn note_resident(
        &mut self,
        view: View,
        mappings: &[Mapping],
        began: Instant,
    ) -> Result<()> {
        let mut pages = resident::read(view, mappings, &self.space.regions)?;
        self.resident.iter().for_each(|earlier| pages.follow(&earlier.pages));
        let (at, read, took) = (Timestamp::now(), Instant::now(), began.elapsed());
        self.resident = Some(Resident { pages, at, read, took });
        Ok(())
    }

    /// The allocator returned a block at `address`: the mapping around it is the allocator's.
    pub fn claim(&mut self, address: u64) {
        let regions = &mut self.space.regions;
        if let Some((span, _)) = regions.at(address) {
            regions.reassign(span, |owner| owner == Owner::UNKNOWN, Owner::ALLOCATOR);
            regions.settle();
        }
    }

    /// Lists the committed mappings without an owner, and marks all between them as needing no claim.
    pub fn publish_unknown(&mut self, kernel: &Kernel, book: &BookSlot) -> Result<()> {
        let (mut entries, mut covered) = (Vec::new(), 0);
        for (range, label) in self.space.regions.iter() {
            if label.owner == Owner::UNKNOWN && label.committed {
                entries.extend((covered < range.start).then_some([covered, range.start | CLAIMED]));
                entries.push([range.start, range.end]);
                covered = range.end;
            }
        }
        entries.push([covered, u64::MAX]);
        let table =
            (covered != 0).then(|| kernel.tables.publish(entries.into_iter())).transpose()?;
        book.control(|it| it.unknown = table.as_ref().map_or(0, Table::number));
        (self.unknown, self.unknown_changed) = (table, false);
        Ok(())
    }
}
