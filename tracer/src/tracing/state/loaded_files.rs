//! What a program takes from each file of code that it maps, once that has been read.

use std::sync::Arc;

use tracer_common::event::Event;
use tracer_common::owner::FileName;

use super::program::{Phase, Program};
use crate::model::address_space::page_range;
use crate::process::{Mapping, Target};
use crate::tracing::jobs::{FileId, Loaded};
use crate::tracing::module::Module;

/// `tail` is the rest of a `CodeEvent`.
pub fn on_code(
    program: &mut Program,
    now: u64,
    target: Option<Target>,
    event: &Event,
    tail: &[u64],
) {
    let Some((name, &[file_offset, identity])) = tail.split_first_chunk() else { return };
    let name: Box<[u8]> = FileName(*name).bytes().collect();
    // This name stands if the file is unmapped before it can be read.
    program.names.entry(event.owner).or_insert_with(|| String::from_utf8_lossy(&name).into());
    let range = page_range(event);
    let mapping = Mapping { range, executable: true, file_offset, name, ..Mapping::default() };
    program.code.on_mapped(now, mapping, identity, event.flags);
    adopt_code_at(program, target, event.address);
}

pub fn on_loaded(
    program: &mut Program,
    target: Option<Target>,
    id: FileId,
    loaded: Option<Loaded>,
) {
    if let Some(Loaded { module, rows_error: Some(error), .. }) = &loaded {
        let name = &module.base_name;
        program.files.notices.insert(format!("Stacks through {name} may be cut off: {error}."));
    }
    program.has_unheld_code |= program.code.is_overdue(id);
    let Some(module) = program.code.on_loaded(id, loaded) else { return };
    program.names.insert(module.owner, module.survey.category.clone());
    let places = program.code.mapped().filter(|it| Arc::ptr_eq(it.module, &module));
    for start in Vec::from_iter(places.map(|it| it.start)) {
        adopt_code_at(program, target, start);
    }
}

pub fn on_opened(program: &mut Program, target: Target) {
    (program.phase, program.is_opening_stalled) = (Phase::Opened, false);
    // A forked child has files that were read for its parent.
    for start in Vec::from_iter(program.code.mapped().map(|it| it.start)) {
        adopt_code_at(program, Some(target), start);
    }
}

/// The mapped files that have something to probe, each with an address in it.
pub fn to_probe(program: &mut Program) -> &[(Arc<Module>, u64)] {
    let (version, probed) = &mut program.files.to_probe;
    if std::mem::replace(version, program.code.version + 1) != program.code.version + 1 {
        probed.clear();
        for mapped in program.code.mapped().filter(|it| it.module.has_probes()) {
            if !probed.iter().any(|(module, _)| Arc::ptr_eq(module, mapped.module)) {
                probed.push((mapped.module.clone(), mapped.start));
            }
        }
    }
    probed
}

/// Takes in what the file that is mapped at `address` says, if it has been read.
fn adopt_code_at(program: &mut Program, target: Option<Target>, address: u64) {
    let Some(mapped) = program.code.mapped_at(address) else { return };
    let (survey, regions) = (&mapped.module.survey, &mut program.mappings.space.regions);
    program.files.matched_rules.extend(&survey.matched_rules);
    program.files.notices.extend(survey.notices.iter().cloned());
    program.files.untraced_allocators.extend(survey.untraced_allocator.clone());
    mapped.label_as_binary(regions);
    regions.settle();
    target.into_iter().for_each(|target| program.runtimes.attach(target, &mapped));
}
