//! Takes in the stack of each new site, and drops those that no site needs any more.

use std::sync::Arc;

use tracer_common::event::Event;
use tracer_common::frame::RawFrame;
use tracer_common::limits::FRAMES;

use super::heap::Heap;
use super::program::Program;
use super::step::Step;
use crate::model::address_space::site_number;
use crate::tracing::counters::Counters;
use crate::tracing::stack::Stack;

pub fn on_stack(program: &mut Program, event: &Event, words: &[u64]) {
    let site = site_number(event);
    let details = words.get(FRAMES..).unwrap_or_default().iter().copied();
    let words = words.iter().take(event.length as usize).zip(details.chain([0; FRAMES]));
    let raw = Vec::from_iter(words.map(|(&word, detail)| RawFrame::new(word, detail)));
    let frames = raw.iter().map(|&frame| program.code.locate(frame)).collect();
    let stack = Arc::new(Stack::new(event.argument != 0, frames));
    program.runtimes.on_stack(&stack, &raw);
    program.retirement.on_stack(site, &raw);
    program.frame_rules.on_stack(site, &stack);
    if let Heap::Live(figures) = &mut program.heap {
        figures.equal_sites.on_stack(event.owner, site, &stack);
    }
    program.stacks.insert(site, stack);
}

/// Drops what is kept of the duplicate sites that hold nothing any more.
pub fn remove_duplicates(program: &mut Program, step: &mut Step, counters: &Counters) {
    let Heap::Live(figures) = &mut program.heap else { return };
    let mapping = program.mappings.space.regions.site_numbers();
    for (duplicate, first) in figures.equal_sites.remove_empty(step, counters) {
        figures.history.move_floors(duplicate, first);
        if !mapping.contains(&duplicate) {
            program.stacks.remove(&duplicate);
            program.retirement.forget(duplicate);
            program.frame_rules.forget(duplicate);
        }
    }
}

/// Keeps only the sites that still have something mapped.
pub fn forget_unmapped(program: &mut Program) {
    let regions = &mut program.mappings.space.regions;
    regions.forget_empty_sources();
    let mapped = regions.site_numbers();
    program.stacks.retain(|site, _| mapped.contains(site));
    program.mapping_floors.floors.retain(|source, _| regions.sources().contains_key(source));
}
