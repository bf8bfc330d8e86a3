//! What a budget lets the probes cost a simulated process.

use super::world::World;
use crate::model::snapshot::{Level, MallocState, Process};
use crate::tracing::settings::Plan;
use crate::tracing::state::Origin;

const MILLISECOND: u64 = 1_000_000;

fn with_budget(share: f64, max_overhead: Option<f64>) -> World {
    let plan = Plan { level: Level::Detail, max_overhead, ..Plan::default() };
    let mut world = World::new(plan, Origin::Attach);
    world.traced.set_budget(Some(share));
    world.work();
    world
}

/// As in the engine, the state is advanced only when it is due or polled.
fn run(world: &mut World, seconds: u64, hits_a_millisecond: u64) -> Process {
    for millisecond in 0..1000 * seconds {
        world.nanos += MILLISECOND;
        world.allocate(hits_a_millisecond);
        if millisecond % 100 == 0 {
            let book = world.book;
            world.step(|traced, step| traced.on_poll(step, &book));
        } else if world.traced.due_at().is_some_and(|due| due <= world.nanos) {
            world.step(|_, _| ());
        }
        world.work();
    }
    world.report()
}

#[test]
fn a_process_that_fits_is_traced_without_a_break() {
    let mut world = with_budget(0.05, None);
    assert_eq!(run(&mut world, 20, 40).malloc_state, MallocState::Exact);
    assert_eq!(run(&mut world, 1, 100).malloc_state, MallocState::Exact, "it has saved for this");
}

#[test]
fn a_busy_process_costs_nearly_its_budget_and_no_more() {
    for (share, hits) in [(0.02, 1000), (0.02, 60), (0.05, 1000), (0.25, 4000)] {
        let report = run(&mut with_budget(share, None), 30, hits);
        let cost = report.cost.unwrap().share_of_core;
        assert!((0.85 * share..=1.02 * share).contains(&cost), "{cost} of {share} at {hits}");
        assert_eq!(report.malloc_state, MallocState::Estimated);
    }
}

#[test]
fn bursts_do_not_trip_a_limit_above_the_budget() {
    let report = run(&mut with_budget(0.05, Some(0.05)), 10, 1000);
    assert_eq!((report.level, report.malloc_state), (Level::Detail, MallocState::Estimated));
    let report = run(&mut with_budget(0.25, Some(0.05)), 10, 1000);
    assert_eq!((report.level, report.malloc_state), (Level::Maps, MallocState::Frozen));
}

#[test]
fn a_process_that_has_calmed_down_keeps_its_probes_in() {
    let mut world = with_budget(0.05, None);
    let busy = run(&mut world, 5, 1000).bursts.unwrap();
    let calm = run(&mut world, 20, 1).bursts.unwrap();
    assert!(busy.traced_share < 0.06 && calm.traced_share > 0.7, "{busy:?} {calm:?}");
    assert!(calm.count <= busy.count + 1);
}
