//! What each event from the kernel does to the program that it came from.

use tracer_common::event::{Event, Kind};

use super::heap::Heap;
use super::program::Program;
use super::{loaded_files, site_stacks};
use crate::model::address_space::{page_range, site_number};
use crate::process::Target;
use crate::tracing::stack::Location;

/// Whether the event's thread was sent a signal, to wait for the tracer. It is in `argument`.
pub fn is_held(kind: Kind, event: &Event) -> bool {
    matches!(kind, Kind::Code | Kind::ProbedCodeUnmapped) && event.argument != 0
}

/// Any event but a fork, an exec or an exit. `tail` is what follows its fixed fields.
pub fn apply(
    program: &mut Program,
    now: u64,
    target: Option<Target>,
    (kind, event, tail): (Kind, &Event, &[u64]),
) {
    match kind {
        Kind::Claim => program.mappings.claim(event.address),
        Kind::Stack => site_stacks::on_stack(program, event, tail),
        Kind::Code => {
            program.has_unheld_code |= !is_held(kind, event);
            loaded_files::on_code(program, now, target, event, tail);
        }
        Kind::ProbedCodeUnmapped => program.code.forget(page_range(event)),
        Kind::Allocated | Kind::Freed | Kind::Touched => on_burst_event(program, kind, event),
        Kind::Runtime => program.runtimes.on_event(event, tail),
        _ => on_mapping_event(program, kind, event),
    }
}

fn on_burst_event(program: &mut Program, kind: Kind, event: &Event) {
    let Some(bursts) = &mut program.bursts else { return };
    if kind != Kind::Touched {
        return bursts.on_call(kind, event);
    }
    // A runtime's frames can be named only at calls, and generated code may fault anywhere.
    let innermost = program.stacks.get(&site_number(event)).and_then(|it| it.frames.first());
    let has_stack = matches!(innermost, Some(Location::File(..)));
    if let Some(faults) = &mut bursts.faults {
        faults.on_touched(event, has_stack, &program.mappings.space.regions);
    }
}

fn on_mapping_event(program: &mut Program, kind: Kind, event: &Event) {
    if kind == Kind::Map {
        program.code.forget(page_range(event));
    } else if kind == Kind::Unmap && program.code.may_be_probed(&page_range(event)) {
        // The kernel side tells of that by itself only once the probes are about to be placed.
        program.mappings.readings.want();
    }
    program.runtimes.before_mapping(kind, event, &mut program.mappings.space.regions);
    let before = program.allocator_bytes();
    let owner = program.frame_rules.owner(site_number(event), event.owner);
    program.mappings.apply(kind, &Event { owner, ..*event });
    let change = program.allocator_bytes().wrapping_sub(before).cast_signed();
    if let Heap::Live(figures) = &mut program.heap {
        figures.cross_check.on_allocator_change(event.at, change);
    }
}
