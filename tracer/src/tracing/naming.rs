//! The last step of a snapshot: giving the frames of its sites their names.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tracer_common::frame::FrameKind;

use super::draft::Draft;
use super::jobs::Root;
use super::module::{CodeFile, Module};
use super::stack::{Location, Stack};
use crate::elf::{PerfMap, name_frames};
use crate::model::site::Frame;
use crate::model::snapshot::Process;
use crate::model::{findings, printable};
use crate::pool::Pool;

/// It can take seconds. The files are read by the pool, so that one that hangs costs only its names.
pub fn finish(pool: &Pool, Draft { mut process, stacks, root, has_history }: Draft) -> Process {
    let locations = || stacks.iter().flatten().flat_map(|stack| &stack.frames);
    let mut wanted = HashMap::<*const Module, (&Arc<Module>, BTreeSet<u64>)>::new();
    for location in locations() {
        if let Location::File(file, offset) = location
            && let Some(module) = file.module.get()
        {
            wanted
                .entry(Arc::as_ptr(module))
                .or_insert((module, BTreeSet::new()))
                .1
                .insert(*offset);
        }
    }
    for (module, offsets) in wanted.into_values() {
        if !look_up(pool, module, offsets, root.clone()) {
            let name = printable(&module.base_name);
            process.notices.push(format!("The symbols of {name} cannot be read, as it was overwritten or its file system hangs, so its frames have no names."));
        }
    }
    let has_generated = locations().any(|it| matches!(it, Location::Generated(_)));
    let find_perf_map = |root: Arc<Root>| {
        pool.call(move || PerfMap::find_for_user(&root.directory, root.inner_pid, root.user))
    };
    let found = root.filter(|_| has_generated).and_then(find_perf_map).transpose();
    let perf_map = found.map_err(|refusal| process.notices.push(format!("{refusal}.")));
    let perf_map = perf_map.ok().flatten().unwrap_or_default();

    for (site, stack) in process.sites.iter_mut().flatten().zip(&stacks) {
        site.stack = stack.as_ref().map_or_else(Vec::new, |stack| frames(stack, &perf_map));
    }
    if has_history {
        findings::conclude(&mut process);
    }
    process
}

/// Adds the names of these offsets to the module. Returns whether it could.
fn look_up(
    pool: &Pool,
    module: &Arc<Module>,
    offsets: BTreeSet<u64>,
    root: Option<Arc<Root>>,
) -> bool {
    let names = module.names.lock().unwrap();
    let offsets = Vec::from_iter(offsets.into_iter().filter(|it| !names.contains_key(it)));
    drop(names);
    if offsets.is_empty() {
        return true;
    }
    if module.naming_hangs.load(Ordering::Relaxed) {
        return false;
    }
    let own = module.clone();
    let named = pool.call(move || {
        let directory = root.as_ref().map(|it| &it.directory);
        let found = name_frames(own.original()?, &own.base_name, &own.path, directory, &offsets);
        let shared = found.into_iter().map(|frames| frames.into_iter().map(Arc::new).collect());
        own.names.lock().unwrap().extend(offsets.into_iter().zip(shared));
        own.naming_hangs.store(false, Ordering::Relaxed);
        Some(())
    });
    module.naming_hangs.store(named.is_none(), Ordering::Relaxed);
    named.flatten().is_some()
}

fn frames(stack: &Stack, perf_map: &PerfMap) -> Vec<Arc<Frame>> {
    let mut runtime_names = stack.runtime_names.each_ref().map(|it| it.get().into_iter().flatten());
    let mut frames = Vec::new();
    for location in &stack.frames {
        match location {
            Location::File(file, offset) => frames.extend(in_file(file, *offset)),
            Location::Generated(address) => frames.push(Arc::new(perf_map.frame(*address))),
            Location::Runtime(kind) => match runtime_names[*kind as usize].next() {
                Some(Some(calls)) => frames.extend(calls.iter().cloned()),
                _ => frames.push(Arc::new(unreadable(*kind))),
            },
        }
    }
    frames
}

fn in_file(file: &CodeFile, offset: u64) -> Vec<Arc<Frame>> {
    let named = file.module.get().and_then(|it| it.names.lock().unwrap().get(&offset).cloned());
    let unnamed = || Frame { module: file.base_name.clone(), offset, ..Frame::default() };
    named.unwrap_or_else(|| vec![Arc::new(unnamed())])
}

/// It keeps its place, so that its caller is not taken for the code that allocated.
fn unreadable(kind: FrameKind) -> Frame {
    Frame { module: format!("[unreadable {kind:?} frame]"), ..Frame::default() }
}
