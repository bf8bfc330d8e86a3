//! One sweep of `retirement` over all that is kept of a program's sites.

use std::collections::{HashMap, HashSet};

use tracer_common::ledger::Site;

use super::bursts::Bursts;
use super::program::Program;
use super::retirement::{Activity, sum_site};
use super::step::Step;

/// The kernel's sites in the program's ledger, by number.
pub trait SiteTable {
    fn get(&self, number: u64) -> Option<Site>;
    fn take(&self, number: u64) -> Option<Site>;
}

pub fn run(program: &mut Program, step: &mut Step, table: &dyn SiteTable) {
    let sampled = program.bursts.as_mut().map(Bursts::sites_in_use).unwrap_or_default();
    let Program { bursts, retirement, frame_rules, heap, mappings, mapping_floors, stacks, .. } =
        program;
    let regions = &mut mappings.space.regions;
    let mut mapped = HashMap::<u64, Activity>::new();
    for (&(_, number), &tally) in regions.sources() {
        let activity = mapped.entry(number).or_default();
        activity.holds_memory |= tally.reserved != 0 || regions.committed_at_peak(tally) != 0;
        activity.peak_bytes += tally.peak_committed;
    }
    for number in retirement.take_retired() {
        if mapped.contains_key(&number) {
            continue;
        }
        stacks.remove(&number);
        frame_rules.forget(number);
    }

    let process_peak = step.book.heap.peak_bytes;
    let activity_of = |number| {
        let site = table.get(number).unwrap_or_default();
        let mapped = mapped.get(&number).copied().unwrap_or_default();
        let held_at_peak = site.process_peak == process_peak && site.at_process_peak != 0;
        Activity {
            holds_memory: mapped.holds_memory
                || site.heap.count != 0
                || sampled.contains(&number)
                || held_at_peak,
            peak_bytes: mapped.peak_bytes + site.heap.peak_bytes,
            allocated_bytes: site.allocated.bytes,
        }
    };
    let idle = HashMap::<u64, Activity>::from_iter(retirement.sweep(activity_of));
    let (mut gone, mut figures) = (HashSet::from_iter(idle.keys().copied()), heap.figures_mut());
    figures.iter_mut().for_each(|it| it.equal_sites.release(step, &mut gone));
    gone.retain(|&number| {
        // Looked at again, so that next to no time is left for a block to come between.
        if activity_of(number) != idle[&number] {
            return false;
        }
        let site = table.take(number).filter(|it| it.allocated.count != 0);
        if let Some((site, figures)) = site.zip(figures.as_mut()) {
            let shown = frame_rules.owner(number, site.owner);
            let sum = sum_site(site.owner, shown);
            if shown != site.owner {
                frame_rules.assign(sum, shown);
            }
            figures.equal_sites.retire(number, &site, sum);
            figures.history.floors.remove(&number);
        }
        retirement.retire(number);
        true
    });
    bursts.iter_mut().for_each(|it| it.forget_sites(&gone));
    regions.forget_empty_sources_if(|(_, number)| gone.contains(&number));
    mapping_floors.floors.retain(|(_, number), _| !gone.contains(number));
}
