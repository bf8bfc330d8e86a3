//! Call sites: their stacks, their figures and, last, their names.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use tracer_common::ledger;

use super::code::CodeMap;
use super::counters::Counters;
use super::modules::Module;
use super::traced::Traced;
use crate::elf::{PerfMap, name_frames};
use crate::model::site::{Frame, Region, Site, SiteKind};
use crate::model::usage::{Mmap, Usage};
use crate::model::verdict::{self, Floors};

/// Tied to files as soon as it arrives, so that it outlives them and the process.
pub struct Stack {
    complete: bool,
    /// Return addresses as file offsets; as they are for code that no file backs.
    frames: Box<[(Option<Arc<Module>>, u64)]>,
}

impl Stack {
    pub fn new(code: &CodeMap, addresses: &[u64], complete: bool) -> Self {
        let locate = |&address: &u64| match code.at(address.wrapping_sub(1)) {
            Some(placed) => (Some(placed.module.clone()), address.wrapping_sub(placed.bias)),
            None => (None, address),
        };
        Self { complete, frames: addresses.iter().map(locate).collect() }
    }
}

/// Where a process's debug files and perf map are.
pub struct Root {
    pub directory: File,
    pub inner_pid: u32,
}

/// A site whose frames are not yet filled in, and the stack that will give them.
pub type Unnamed = (Site, Option<Arc<Stack>>);

/// The sites, largest first, and the address map.
pub fn list(traced: &Traced, counters: &Counters, unit: Duration) -> (Vec<Unnamed>, Vec<Region>) {
    let program = &traced.program;
    let site = |kind, owner, number, mut usage: Usage, floors: Option<&Floors>, noise| {
        let stack = program.stacks.get(&number).cloned();
        let label = match (&stack, number) {
            (Some(_), _) => None,
            (None, 0) => Some("no stack: the site table was full".into()),
            (None, _) => Some("no stack: the event buffer was full".into()),
        };
        let unseen = Floors::starting_at(0);
        let judgement =
            floors.unwrap_or(&unseen).now_at(SiteKind::live_bytes(kind, &usage)).judge(unit, noise);
        usage.add_up();
        let mut site = Site {
            category: program.name(owner),
            complete: stack.as_ref().is_some_and(|it| it.complete),
            stack: Vec::new(),
            verdict: Some(judgement.verdict),
            evidence: Some(judgement.evidence),
            leak_bytes_per_hour: judgement.leak_bytes_per_hour,
            kind,
            usage,
            label,
            ..Site::default()
        };
        if program.heap.as_ref().is_some_and(|heap| heap.frozen_at.is_none()) {
            verdict::excuse_allocator(&mut site);
        }
        (site, stack, (owner, number))
    };

    let mut sites = Vec::new();
    if let Some(heap) = &program.heap {
        let stackless = counters
            .accounts
            .iter()
            .map(|(&owner, it)| (0, ledger::Site { owner, ..it.without_stack }));
        let all = counters
            .sites
            .iter()
            .copied()
            .chain(stackless.filter(|(_, it)| it.allocated.count != 0));
        sites.extend(all.map(|(number, it)| {
            let usage =
                Usage { malloc: super::report::malloc(it.heap, it.allocated), ..Usage::default() };
            site(
                SiteKind::Malloc,
                it.owner,
                number,
                usage,
                heap.floors.get(&number),
                heap.sample_bytes.unwrap_or(0),
            )
        }));
    }
    let (regions, resident) = (&program.memory.space.regions, program.memory.resident.as_ref());
    for (source, &tally) in regions
        .sources()
        .iter()
        .filter(|((_, number), it)| *number != 0 && it.peak_committed + it.reserved != 0)
    {
        let resident = resident.map(|it| it.pages.of_source(*source));
        let usage = Usage { mmap: Mmap::with_pages(tally, resident), ..Usage::default() };
        sites.push(site(
            SiteKind::Mmap,
            source.0,
            source.1,
            usage,
            program.mapping_floors.floors.get(source),
            0,
        ));
    }
    sites.sort_by_key(|(site, _, source)| {
        let Usage { committed, reserved, malloc, mmap, .. } = site.usage;
        (Reverse((committed, reserved, malloc.peak_bytes.unwrap_or(mmap.peak_committed))), *source)
    });

    let mapping = sites.iter().enumerate().filter(|(_, (site, ..))| site.kind == SiteKind::Mmap);
    let index: HashMap<_, _> = mapping.map(|(index, (.., source))| (*source, index)).collect();
    let map = regions.iter().map(|(range, label)| Region {
        start: range.start,
        end: range.end,
        committed: label.committed,
        category: program.name(label.owner),
        site: index.get(&label.source()).copied(),
    });
    let map = map.collect();
    (sites.into_iter().map(|(site, stack, _)| (site, stack)).collect(), map)
}

/// Fills in each site's frames from the stack beside it.
pub fn name(sites: &mut [Site], stacks: &[Option<Arc<Stack>>], root: Option<&Root>) {
    let frames = || stacks.iter().flatten().flat_map(|stack| &stack.frames);
    let mut wanted: HashMap<*const Module, (&Module, Vec<u64>)> = HashMap::new();
    for (module, offset) in
        frames().filter_map(|(module, offset)| Some((module.as_ref()?, *offset)))
    {
        wanted.entry(Arc::as_ptr(module)).or_insert((module, Vec::new())).1.push(offset);
    }
    let directory = root.map(|it| &it.directory);
    for (module, mut offsets) in wanted.into_values() {
        let mut names = module.names.lock().unwrap();
        offsets.sort_unstable();
        offsets.dedup();
        offsets.retain(|offset| !names.contains_key(offset));
        if !offsets.is_empty() {
            let found =
                name_frames(&module.elf, &module.base_name, &module.path, directory, &offsets);
            let shared = found.into_iter().map(|frames| frames.into_iter().map(Arc::new).collect());
            names.extend(offsets.into_iter().zip(shared));
        }
    }
    let generated = root.filter(|_| frames().any(|(module, _)| module.is_none()));
    let perf_map =
        generated.and_then(|it| PerfMap::find(&it.directory, it.inner_pid)).unwrap_or_default();
    let named = |(module, offset): &(Option<Arc<Module>>, u64)| -> Vec<Arc<Frame>> {
        match module {
            Some(module) => module.names.lock().unwrap()[offset].clone(),
            None => vec![Arc::new(perf_map.frame(*offset))],
        }
    };
    for (site, stack) in sites.iter_mut().zip(stacks) {
        site.stack = stack.iter().flat_map(|stack| &stack.frames).flat_map(named).collect();
    }
}
