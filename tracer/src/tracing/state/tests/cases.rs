//! Particular orders of events, each with what the user must then be told.

use std::time::Duration;

use tracer_common::event::{Event, Kind};

use super::world::World;
use crate::model::address_space::PAGE;
use crate::model::snapshot::{Level, MallocState};
use crate::tracing::jobs::{Failure, JobKind};
use crate::tracing::settings::Plan;
use crate::tracing::state::Origin;

fn running(plan: Plan, origin: Origin) -> World {
    let mut world = World::new(plan, origin);
    world.work();
    assert!(world.traced.is_settled());
    world
}

fn attached() -> World {
    running(Plan::default(), Origin::Attach)
}

fn losses(world: &mut World) -> Vec<String> {
    world.report().lost.into_keys().collect()
}

#[test]
fn a_held_process_waits_for_a_new_allocators_probes_and_an_attached_one_has_a_loss() {
    for (origin, lost) in [(Origin::Exec, vec![]), (Origin::Attach, vec!["start_of_allocator"])] {
        let mut world = running(Plan::default(), origin);
        world.map_file(1, true);
        world.deliver_events();
        assert_eq!(world.traced.take_hold(libc::SIGURG), origin == Origin::Exec);
        assert!(!world.traced.is_settled());
        world.work();
        assert!(world.traced.is_settled() && world.probed()[1]);
        assert_eq!(losses(&mut world), lost);
    }
}

#[test]
fn a_held_process_waits_for_all_probes_to_leave_when_one_is_refused() {
    let mut world = running(Plan::default(), Origin::Exec);
    world.fault = Some((JobKind::PlaceProbes, Failure::Error("it would kill".into())));
    world.map_file(1, true);
    world.deliver_events();
    while !world.traced.is_settled() {
        world.do_job(0);
        world.deliver_outcome(0);
    }
    assert_eq!(world.probed(), [false; 3]);
    assert_eq!(world.traced.take_refusal().as_deref(), Some("it would kill"));
    assert_eq!(world.report().malloc_state, MallocState::Frozen);
}

#[test]
fn libcs_probes_stay_through_an_exec_and_the_earlier_peak_is_kept() {
    let mut world = running(Plan::default(), Origin::Exec);
    world.book.heap.peak_bytes = 15 << 20;
    world.exec();
    world.deliver_events();
    assert!(world.jobs.iter().all(|(_, job)| !job.kind().is_about_probes()));
    world.work();
    let report = world.report();
    assert_eq!(report.earlier_programs[0].peak_malloc_bytes, Some(15 << 20));
    assert!(report.notices[0].contains("program 0") && report.lost.is_empty(), "{report:?}");
}

#[test]
fn a_change_of_level_clears_the_counters_only_once_the_probes_are_out() {
    let mut world = attached();
    world.book.lost[tracer_common::book::Loss::Blocks as usize] = 5;
    world.step(|traced, step| {
        traced.set_plan(step, Plan { level: Level::Detail, ..Plan::default() })
    });
    assert_eq!((world.is_counting(), world.ledgers), (false, 0));
    // A mapping call in the midst of the change is no loss.
    world.map_page(1, true);
    world.work();
    assert_eq!((world.is_counting(), world.ledgers), (true, 1));
    assert_eq!(losses(&mut world), [""; 0]);
}

#[test]
fn a_change_of_level_forgets_the_stacks_of_sites_that_hold_nothing() {
    let mut world = running(Plan { level: Level::Detail, ..Plan::default() }, Origin::Attach);
    let at = world.nanos;
    for site in [1, 2] {
        let (address, flags) = (site * PAGE, libc::MAP_ANONYMOUS as u64);
        let event = Event { site, address, length: 1, argument: 1, flags, at, ..Event::default() };
        world.events.extend([(Kind::Stack, event, vec![0x99]), (Kind::Map, event, vec![])]);
    }
    world.deliver_events();
    world.map_page(1, false);
    world.work();
    assert_eq!(world.report().sites.unwrap().len(), 2);
    world.step(|traced, step| traced.set_plan(step, Plan::default()));
    world.work();
    assert_eq!(world.report().sites.unwrap().len(), 1);
}

#[test]
fn skipped_runs_are_a_loss_that_proc_makes_up_for_even_if_one_was_the_exit() {
    let mut world = attached();
    world.map_page(1, true);
    world.events.clear();
    world.step(|traced, _| traced.on_runs_skipped(2));
    // The reading is taken although the process is not quiet.
    world.map_page(2, true);
    world.work();
    assert_eq!(world.report().total.usage.committed, world.committed());
    assert_eq!(world.report().lost["probe_runs_skipped_on_host"], 2);

    world.is_alive = false;
    world.step(|traced, _| traced.on_runs_skipped(1));
    world.work();
    assert!(world.traced.is_finished());
}

#[test]
fn mappings_that_change_with_no_event_and_no_known_cause_are_a_loss() {
    let mut world = attached();
    (0..256).for_each(|page| world.map_page(page, true));
    world.events.clear();
    world.step(|traced, step| traced.refresh(step, Duration::ZERO));
    world.work();
    assert_eq!(world.report().corrected_bytes, Some(256 * PAGE));
    assert_eq!(losses(&mut world), ["mappings_changed_unseen"]);
}

#[test]
fn the_overhead_limit_holds_while_every_job_hangs() {
    let mut world = running(Plan { max_overhead: Some(0.05), ..Plan::default() }, Origin::Attach);
    world.map_file(2, true);
    world.step(|traced, step| traced.refresh(step, Duration::ZERO));
    world.book.work[0].quick_hits = 60_000;
    world.poll();
    assert!(!world.is_counting() && world.warnings[0].contains("overhead passed 5%"));
    assert!(world.jobs.iter().any(|(_, job)| job.kind() == JobKind::RemoveProbes));
}

#[test]
fn a_snapshot_does_not_wait_for_a_reading_that_has_stalled() {
    let mut world = attached();
    world.fault = Some((JobKind::Mappings, Failure::Stalled));
    let ticket = world.step(|traced, step| traced.refresh(step, Duration::ZERO));
    assert!(!world.traced.is_fresh(ticket));
    world.work();
    assert!(world.traced.is_fresh(ticket));
    assert!(world.report().notices[0].contains("does not answer"));
}

#[test]
fn an_attach_whose_first_reading_stalls_or_fails_is_refused() {
    for failure in [Failure::Stalled, Failure::Gone] {
        let mut world = World::new(Plan::default(), Origin::Attach);
        world.fault = Some((JobKind::Mappings, failure));
        world.work();
        assert!(world.traced.is_settled() && !world.traced.has_figures());
        assert!(world.traced.take_refusal().is_some());
    }
}

#[test]
fn a_library_that_cannot_be_read_costs_its_names_and_the_word_exact() {
    for failure in [Failure::Stalled, Failure::Error("a parser panicked".into())] {
        let mut world = attached();
        world.fault = Some((JobKind::File(2), failure));
        world.map_file(2, true);
        world.work();
        assert!(world.traced.is_settled() && world.is_counting());
        let report = world.report();
        assert_eq!(report.malloc_state, MallocState::Partial);
        assert!(
            report.notices[0].starts_with("libplain.so cannot be read"),
            "{:?}",
            report.notices
        );
    }
}

#[test]
fn probes_move_when_their_thread_ends_and_nothing_counts_meanwhile() {
    let mut world = attached();
    world.end_main_thread();
    world.deliver_events();
    world.do_job(0);
    world.deliver_outcome(0);
    assert!(!world.is_counting());
    world.work();
    assert!(world.is_counting());
    assert_eq!(losses(&mut world), ["probed_thread_ended"]);
}

#[test]
fn a_child_that_is_not_held_has_a_loss_and_its_parents_mappings() {
    let mut parent = running(Plan { follow_forks: true, ..Plan::default() }, Origin::Attach);
    parent.map_page(1, true);
    parent.work();
    let start = parent.traced.on_fork(8, false).unwrap();
    let mut child = parent.child(start);
    child.work();
    assert_eq!(child.report().total.usage.committed, parent.committed());
    assert_eq!(losses(&mut child), ["start_of_child"]);
}

#[test]
fn an_allocator_that_is_read_only_after_its_process_was_let_go_has_a_loss() {
    let mut world = running(Plan::default(), Origin::Exec);
    world.map_file(1, true);
    world.deliver_events();
    world.stall(0);
    assert!(world.traced.is_settled());
    world.work();
    assert!(world.probed()[1]);
    assert_eq!(losses(&mut world), ["start_of_allocator"]);
}

#[test]
fn nobody_waits_for_probes_whose_placing_hangs() {
    let mut world = attached();
    world.map_file(1, true);
    world.deliver_events();
    world.do_job(0);
    world.deliver_outcome(0);
    world.stall(0);
    let _hanging = world.jobs.remove(0);
    world.work();
    assert!(world.traced.is_settled() && !world.probed()[0]);
}

#[test]
fn an_exit_does_not_hide_a_loss_that_was_about_to_be_noticed() {
    let mut world = attached();
    world.map_file(1, true);
    world.deliver_events();
    world.do_job(0);
    world.deliver_outcome(0);
    world.end_main_thread();
    world.exit();
    world.work();
    assert_eq!(losses(&mut world), ["probed_thread_ended", "start_of_allocator"]);
}
