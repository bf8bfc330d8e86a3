//! Readings of /proc that cross with the process's mapping calls, or with their events.

use std::time::Duration;

use tracer_common::owner::Owner;

use super::world::World;
use crate::model::address_space::PAGE;
use crate::model::snapshot::builtin;
use crate::tracing::settings::Plan;
use crate::tracing::state::Origin;

/// With 2 MB that belong to `Allocator`.
fn attached() -> World {
    let mut world = World::new(Plan::default(), Origin::Attach);
    world.work();
    world.map_pages(0..512, Owner::ALLOCATOR);
    world.work();
    world
}

fn read(world: &mut World) {
    world.step(|traced, step| traced.refresh(step, Duration::ZERO));
    world.work();
}

fn allocator_pages(world: &mut World) -> u64 {
    let categories = world.report().categories;
    let allocator = categories.iter().find(|it| it.name == builtin::ALLOCATOR);
    allocator.map_or(0, |it| it.usage.mmap.committed / PAGE)
}

#[test]
fn a_moved_mapping_keeps_its_owner_when_its_events_arrive_after_a_reading_has_begun() {
    let mut world = attached();
    world.remap_pages(0..512, 600..900);
    read(&mut world);
    assert_eq!(allocator_pages(&mut world), 300);
}

#[test]
fn a_moved_mapping_keeps_its_owner_through_a_reading_that_makes_up_for_lost_events() {
    for reading_shows_the_move in [false, true] {
        let mut world = attached();
        world.step(|traced, _| traced.on_runs_skipped(1));
        if !reading_shows_the_move {
            (0..world.jobs.len()).for_each(|_| world.do_job(0));
        }
        world.remap_pages(0..512, 600..900);
        world.work();
        assert_eq!(allocator_pages(&mut world), 300);
        assert_eq!(world.report().total.usage.committed, world.committed());
    }
}

#[test]
fn a_call_that_outlasts_several_readings_is_no_loss() {
    let mut world = attached();
    world.unmap_pages_slowly(0..512, |world| {
        world.deliver_events();
        for _ in 0..5 {
            world.poll();
            read(world);
        }
    });
    read(&mut world);
    let report = world.report();
    assert_eq!((report.corrected_bytes, report.lost.len()), (Some(0), 0), "{:?}", report.lost);
    assert_eq!(report.total.usage.committed, world.committed());
}

#[test]
fn a_call_whose_end_was_skipped_does_not_stop_the_corrections() {
    let mut world = attached();
    world.begin_call();
    world.step(|traced, _| traced.on_runs_skipped(1));
    world.work();
    world.map_page(700, true);
    world.events.clear();
    read(&mut world);
    assert_eq!(world.report().total.usage.committed, world.committed());
}
