//! Whatever the order in which things happen, the tracer ends up agreeing with the process.

use std::time::Duration;

use proptest::prelude::*;

use super::world::{FILES, World};
use crate::model::snapshot::{Level, MallocState};
use crate::tracing::settings::Plan;
use crate::tracing::state::{Origin, PendingReadings};

#[derive(Clone, Debug)]
enum Action {
    MapPage(u64, bool),
    MapFile(usize, bool),
    Allocate(u64),
    Exec,
    EndMainThread,
    Exit,
    Fork,
    DropEvents(bool),
    SkipRuns,
    SetLevel(Level),
    Refresh,
    DeliverEvents,
    Poll,
    DoJob(usize),
    DeliverOutcome(usize),
    Work,
}

fn level() -> impl Strategy<Value = Level> {
    prop::sample::select(vec![Level::Maps, Level::Summary, Level::Detail])
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        30 => (0..12u64, any::<bool>()).prop_map(|(page, on)| Action::MapPage(page, on)),
        16 => (1..FILES.len(), any::<bool>()).prop_map(|(file, on)| Action::MapFile(file, on)),
        8 => (0..200_000u64).prop_map(Action::Allocate),
        4 => Just(Action::Exec),
        2 => Just(Action::EndMainThread),
        1 => Just(Action::Exit),
        2 => Just(Action::Fork),
        3 => prop::bool::weighted(0.3).prop_map(Action::DropEvents),
        1 => Just(Action::SkipRuns),
        6 => level().prop_map(Action::SetLevel),
        6 => Just(Action::Refresh),
        10 => Just(Action::DeliverEvents),
        8 => Just(Action::Poll),
        50 => any::<usize>().prop_map(Action::DoJob),
        50 => any::<usize>().prop_map(Action::DeliverOutcome),
        8 => Just(Action::Work),
    ]
}

fn plan(level: Level) -> Plan {
    Plan { level, follow_forks: true, ..Plan::default() }
}

fn act(world: &mut World, action: Action, tickets: &mut Vec<PendingReadings>) {
    match action {
        Action::DropEvents(drops) => world.drops_events = drops,
        Action::SkipRuns => world.step(|traced, _| traced.on_runs_skipped(1)),
        Action::SetLevel(level) => world.step(|traced, step| traced.set_plan(step, plan(level))),
        Action::Refresh => tickets.push(world.step(|it, step| it.refresh(step, Duration::ZERO))),
        Action::DeliverEvents => world.deliver_events(),
        Action::Poll => world.poll(),
        Action::DoJob(any) if !world.jobs.is_empty() => world.do_job(any % world.jobs.len()),
        Action::DeliverOutcome(any) if !world.outcomes.is_empty() => {
            world.deliver_outcome(any % world.outcomes.len());
        }
        Action::Work => world.work(),
        _ if !world.is_alive => {}
        Action::MapPage(page, is_mapped) => world.map_page(page, is_mapped),
        Action::MapFile(file, is_mapped) => world.map_file(file, is_mapped),
        Action::Allocate(hits) => world.allocate(hits),
        Action::Exec => world.exec(),
        Action::EndMainThread => world.end_main_thread(),
        Action::Exit => world.exit(),
        Action::Fork => {
            // The test goes on with the child.
            world.deliver_events();
            let start = world.traced.on_fork(8, false).expect("forks are followed");
            *world = world.child(start);
            tickets.clear();
        }
        Action::DoJob(_) | Action::DeliverOutcome(_) => {}
    }
}

proptest! {
    #![proptest_config(crate::model::seeded(1500))]

    #[test]
    fn at_rest_the_figures_and_the_probes_are_those_of_the_process(
        first in level(),
        actions in prop::collection::vec(action(), 0..90),
    ) {
        let (mut world, mut tickets) = (World::new(plan(first), Origin::Attach), Vec::new());
        actions.into_iter().for_each(|action| act(&mut world, action, &mut tickets));
        world.rest();
        prop_assert!(tickets.iter().all(|&it| world.traced.is_fresh(it)), "a snapshot waits for ever");
        if !world.is_alive {
            prop_assert!(world.traced.is_finished());
            prop_assert_eq!(world.report().exit.and_then(|it| it.code), Some(3));
            return Ok(());
        }
        prop_assert!(world.traced.is_settled());
        let (report, is_traced) = (world.report(), world.traced.plan().level != Level::Maps);
        prop_assert_eq!(report.total.usage.committed, world.committed());
        prop_assert_eq!(report.comm, format!("program {}", world.book.execs));
        prop_assert_eq!(report.corrected_bytes, Some(0));
        prop_assert_eq!(world.is_counting(), is_traced);
        prop_assert_eq!(report.malloc_state == MallocState::Exact, is_traced);
        prop_assert_eq!(world.probed(), [is_traced, is_traced && world.mapped[1], false]);
    }

    #[test]
    fn bursts_are_never_called_exact_and_leave_no_probe_behind(
        actions in prop::collection::vec(action(), 0..90),
    ) {
        let (mut world, mut tickets) = (World::new(plan(Level::Detail), Origin::Attach), Vec::new());
        world.traced.set_budget(Some(0.05));
        world.work();
        world.allocate(100_000);
        world.poll();
        actions.into_iter().for_each(|action| act(&mut world, action, &mut tickets));
        world.rest();
        prop_assert!(tickets.iter().all(|&it| world.traced.is_fresh(it)), "a snapshot waits for ever");
        if world.is_alive {
            let report = world.report();
            prop_assert!(report.malloc_state != MallocState::Exact || world.is_counting() && world.book.controls.burst == 0);
            world.step(|traced, step| traced.set_plan(step, plan(Level::Maps)));
            world.rest();
            prop_assert_eq!((world.probed(), world.is_counting()), ([false; 3], false));
        }
    }

    #[test]
    fn once_running_the_peak_is_exact_unless_a_loss_is_counted(
        actions in prop::collection::vec(action(), 0..90),
    ) {
        let (mut world, mut tickets) = (World::new(plan(Level::Summary), Origin::Attach), Vec::new());
        world.work();
        let mut peak = world.committed();
        for action in actions {
            if !matches!(action, Action::Exec | Action::Fork) {
                act(&mut world, action, &mut tickets);
                peak = peak.max(world.committed());
            }
        }
        world.rest();
        let report = world.report();
        if report.lost.keys().all(|it| it == "start_of_allocator" || it == "probed_thread_ended") {
            prop_assert_eq!(report.total.usage.mmap.peak_committed, peak);
        }
    }
}
