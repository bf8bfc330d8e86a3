//! Go's part of a census: its heap, and the runtime's own heap profile.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::{profile, spans};
use crate::elf::GoTable;
use crate::model::census::{Class, Heap, ProfileSite, kind};
use crate::model::site::Frame;
use crate::process::memory::{
    Inspection, LoadedFile, PageCache, Part, accessible_parts, resident_runs,
};

const STACKS_CLASS: &str = "spans of goroutine stacks";
const UNKNOWN: &str = "The heap of this version of Go cannot be read.";
const MOST_SITES: usize = 10_000;

/// A Go program in a process.
struct Program<'a> {
    table: GoTable<'a>,
    file: &'a LoadedFile,
    module: String,
}

pub fn take<'a>(process: Inspection<'a>) -> Option<Part<'a>> {
    process.program().into_iter().chain(process.code()).find_map(|mapping| {
        let file = &process.open(mapping)?;
        let module = String::from_utf8_lossy(mapping.base_name()).into_owned();
        if GoTable::is_unknown(&file.elf) {
            return Some(Part { notes: vec![UNKNOWN.into()], is_partial: true, ..Part::default() });
        }
        let program = Program { table: GoTable::read(&file.elf)?, file, module };
        let mut part = Part::default();
        // The profile is the quicker to read, and says more.
        program.add_profile(process, &mut part);
        program.add_heap(process, &mut part);
        Some(part)
    })
}

impl Program<'_> {
    fn in_process(&self, address: u64) -> u64 {
        address.wrapping_add(self.file.bias) & ((1 << 56) - 1)
    }

    fn add_heap(&self, process: Inspection, part: &mut Part) {
        let variables = &self.table.module.zeroed_data;
        let variables = self.in_process(variables.start)..self.in_process(variables.end);
        let Some(list) = spans::find(process.memory, variables, process.budget) else {
            part.is_partial = true;
            return part.notes.push(UNKNOWN.into());
        };
        let mut totals = spans::sum(process.memory, list, &process.budget.share(0.8));
        // Spans are made while they are read, and such a one is not yet filled in.
        if totals.missed > 16 {
            part.is_partial = true;
            let missed = totals.missed;
            part.notes
                .push(format!("{missed} spans of Go's heap were not read, and are left out."));
        }
        part.ranges = totals.ranges();
        let mapped =
            part.ranges.iter().flat_map(|it| accessible_parts(it.clone(), process.mappings));
        let runs =
            Vec::from_iter(mapped.flat_map(|it| resident_runs(process.memory, it, process.budget)));
        let resident: u64 = runs.iter().map(|run| run.end - run.start).sum();
        let resident = (!process.budget.is_spent()).then_some(resident);
        if resident.is_none() {
            part.is_partial = true;
            part.notes.push("Time ran out before Go's resident pages were counted.".into());
        }
        let in_use = totals.in_use.take().filter(|_| totals.missed <= 16);
        let idle = in_use
            .zip(resident)
            .map(|(spans, resident)| resident.saturating_sub(overlap(&runs, &spans)));
        part.heaps.push(Heap {
            kind: kind::GO.into(),
            resident,
            used: Some(totals.used.saturating_add(totals.stacks)),
            blocks: Some(totals.blocks),
            free: idle.map(|idle| idle.saturating_add(totals.free_slots)),
            free_resident: idle,
            ..Heap::default()
        });
        let class = |name, count, bytes, size| Class {
            heap: kind::GO.into(),
            name,
            count,
            bytes,
            size,
            ..Class::default()
        };
        let by_size = |(&size, &count): (&u64, &u64)| {
            class(Class::name_of_size(size), count, size.saturating_mul(count), Some(size))
        };
        part.classes.extend(totals.sizes.iter().map(by_size));
        part.classes.push(class(STACKS_CLASS.into(), totals.stack_spans, totals.stacks, None));
    }

    /// The runtime's variables are found by the functions that use them, which even a stripped
    /// program names.
    fn add_profile(&self, process: Inspection, part: &mut Part) {
        let (memory, module) = (&PageCache::new(process.memory), &self.table.module);
        let used_by = |function, data: &Range<u64>| {
            let mut used = self.table.variables_of(function);
            used.retain(|it| data.contains(it));
            used.into_iter().map(|it| self.in_process(it))
        };
        let samplers = ["runtime.profilealloc", "runtime.nextSample"];
        let rate = samplers.into_iter().find_map(|it| used_by(it, &module.plain_data).next());
        // Up to Go 1.19 it is set at start-up. The sampler's one other variable is nil from then on.
        let rate = rate.or_else(|| {
            let used = used_by(samplers[0], &module.zeroed_data).filter(|_| module.is_before_1_20);
            used.max_by_key(|&it| process.memory.u64(it))
        });
        let rate = rate.and_then(|it| process.memory.u64(it));
        let first =
            profile::first_bucket(memory, used_by("runtime.stkbucket", &module.zeroed_data));
        let (Some(first), Some(rate @ 1..)) = (first, rate) else {
            let note = match rate {
                Some(0) => {
                    "This Go program keeps no heap profile: it would if it imported runtime/pprof."
                }
                _ => "No samples were found in Go's heap profile.",
            };
            return part.notes.push(note.into());
        };
        let profile = profile::read(memory, first, rate, process.budget);
        if !profile.is_whole {
            part.is_partial = true;
            part.notes.push("Only a part of Go's heap profile could be read.".into());
        }
        let mut stacks = Vec::from_iter(profile.stacks);
        stacks.sort_unstable_by_key(|(_, figures)| Reverse(*figures));
        let mut names = HashMap::new();
        for (stack, (bytes, count)) in stacks.into_iter().take(MOST_SITES) {
            let name = |pc| Arc::clone(names.entry(pc).or_insert_with(|| self.frame(pc).into()));
            let stack = stack.into_iter().map(name).collect();
            part.sites.push(ProfileSite { bytes, count, stack, growth: None });
        }
    }

    /// The runtime records an address for each call, inlined or not.
    fn frame(&self, pc: u64) -> Frame {
        let offset = pc.wrapping_sub(self.file.bias);
        let named = self.table.frames_at(offset).and_then(|it| it.into_iter().next());
        let build_id = self.file.elf.build_id().map(str::to_owned);
        Frame { module: self.module.clone(), offset, build_id, ..named.unwrap_or_default() }
    }
}

/// The bytes of `spans` that lie in the sorted `runs`.
fn overlap(runs: &[Range<u64>], spans: &[Range<u64>]) -> u64 {
    let mut before = vec![0];
    before.extend(runs.iter().scan(0, |sum, run| {
        *sum += run.end - run.start;
        Some(*sum)
    }));
    let below = |address: u64| {
        let index = runs.partition_point(|run| run.end <= address);
        before[index] + runs.get(index).map_or(0, |run| address.saturating_sub(run.start))
    };
    spans.iter().fold(0, |sum: u64, span| sum.saturating_add(below(span.end) - below(span.start)))
}
