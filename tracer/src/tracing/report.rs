//! From a traced process and the kernel's counters to its part of a snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tracer_common::book::{Book, Loss};
use tracer_common::ledger::{Account, Flow, Gauge, SMALLEST_CLASS};
use tracer_common::limits::SIZE_CLASSES;
use tracer_common::owner::Owner;

use super::counters::Counters;
use super::program::Origin;
use super::settings::Depth;
use super::sites::{self, Root, Stack};
use super::traced::Traced;
use super::workshop::Workshop;
use crate::model::ages::Survival;
use crate::model::books::balance;
use crate::model::history::SizeClass;
use crate::model::snapshot::{Category, MallocState, Process, Total};
use crate::model::usage::{Arena, Malloc, Mmap, Usage};

/// A process's books, with the frames of its sites still to be named.
#[derive(Clone)]
pub struct Draft {
    pub process: Process,
    stacks: Vec<Option<Arc<Stack>>>,
    root: Option<Arc<Root>>,
}

impl Draft {
    pub fn new(traced: &Traced, workshop: &Workshop, counters: &Counters, depth: Depth) -> Self {
        let (program, book) = (&traced.program, traced.book.read());
        let (categories, total) = books(traced, workshop, counters, depth.history);
        let listed = depth.sites && (traced.wants_mapping_sites() || !program.stacks.is_empty());
        let listed = listed.then(|| sites::list(traced, counters, workshop.config.age_unit));
        let (sites, regions) = listed.unzip();
        let (sites, stacks) = sites.map(|sites| sites.into_iter().unzip()).unzip();
        let mut process = Process {
            pid: traced.target.pid,
            comm: traced.vitals.comm.clone(),
            level: traced.plan.level,
            threads: Some(traced.vitals.threads),
            started_at: traced.started_at,
            attached_at: program.attached_at,
            level_changed_at: program.level_changed_at,
            resident_at: program.memory.resident.as_ref().map(|it| it.at),
            malloc_state: malloc_state(traced),
            lost: losses(traced, &book),
            late_attach: program.origin != Origin::Exec,
            allocators: program.allocators.iter().cloned().collect(),
            sample_bytes: program.heap.as_ref().and_then(|heap| heap.sample_bytes),
            cost: Some(traced.meter.total(&book)),
            notices: notices(traced, workshop, &book),
            timeline: depth.history.then(|| program.timeline.timeline()),
            classes: program.jvm.as_ref().and_then(|jvm| jvm.classes),
            jvm: program.jvm.as_ref().map(|jvm| jvm.figures.clone()),
            total,
            categories,
            sites,
            regions,
            ..Process::default()
        };
        program.memory.resident.iter().for_each(|it| it.pages.describe(&mut process));
        Self { process, stacks: stacks.unwrap_or_default(), root: program.root.clone() }
    }

    pub fn with_names(mut self) -> Process {
        if let Some(sites) = &mut self.process.sites {
            sites::name(sites, &self.stacks, self.root.as_deref());
        }
        self.process
    }
}

pub fn books(
    traced: &Traced,
    workshop: &Workshop,
    counters: &Counters,
    history: bool,
) -> (Vec<Category>, Total) {
    let (program, book) = (&traced.program, traced.book.read());
    let (regions, resident) = (&program.memory.space.regions, program.memory.resident.as_ref());
    let heap = program.heap.as_ref().filter(|_| malloc_state(traced) != MallocState::Untraced);

    let mapped = regions.owners().iter().filter(|(_, it)| it.reserved + it.peak_committed != 0);
    let owners: BTreeSet<Owner> =
        mapped.map(|(owner, _)| owner).chain(counters.accounts.keys()).copied().collect();
    let mut categories = BTreeMap::<String, Category>::new();
    for owner in owners {
        let tally = regions.owners().get(&owner).copied().unwrap_or_default();
        let mut category = Category { name: program.name(owner), ..Category::default() };
        category.usage.mmap = Mmap::with_pages(tally, resident.map(|it| it.pages.of_owner(owner)));
        category.usage.malloc = if heap.is_some() { Malloc::ZERO } else { Malloc::default() };
        let account = counters.accounts.get(&owner);
        category.usage.arena = account.and_then(|it| arena(it.arena));
        if let Some((heap, account)) = heap.zip(account) {
            category.usage.malloc = malloc(account.heap, allocated(account));
            if history && account.heap.peak_count != 0 {
                let now = heap.frozen_at.unwrap_or_else(|| workshop.kernel.tick());
                let (open, unseen) = (counters.cohorts.get(&owner), Survival::default());
                let survival = heap.survival.get(&owner).unwrap_or(&unseen);
                category.ages =
                    Some(survival.ages(open.map_or(&[], |it| it), now, workshop.config.age_unit));
                category.size_classes = size_classes(account);
            }
        }
        // A JVM's tag has only blocks, and the category of the same name only mappings.
        if let Some(mapped) = categories.get(&category.name).map(|it| &it.usage)
            && owner.is_jvm_tag()
            && mapped.malloc.allocations.unwrap_or(0) == 0
        {
            category.usage.mmap = mapped.mmap;
            categories.remove(&category.name);
        }
        // Two files may share a SONAME, and a rule may take a library's name; peaks cannot be merged.
        while categories.contains_key(&category.name) {
            category.name.push('\'');
        }
        categories.insert(category.name.clone(), category);
    }

    let mut categories = Vec::from_iter(categories.into_values());
    let total = Usage {
        malloc: heap.map_or_else(Malloc::default, |_| malloc(book.heap, Flow::default())),
        mmap: Mmap::with_pages(regions.total(), resident.map(|it| it.pages.total())),
        arena: arena(book.arena),
        ..Usage::default()
    };
    let mut total = balance(&mut categories, total);
    program.jvm.iter().for_each(|jvm| jvm.recast(&mut categories, &mut total));
    (categories, total)
}

pub fn malloc(live: Gauge, allocated: Flow) -> Malloc {
    Malloc {
        bytes: Some(at_least_zero(live.bytes)),
        count: Some(at_least_zero(live.count)),
        peak_bytes: Some(live.peak_bytes.max(at_least_zero(live.bytes))),
        peak_count: Some(live.peak_count),
        allocations: Some(allocated.count),
        allocated_bytes: Some(allocated.bytes),
    }
}

/// Counters are read while they change, so a difference can dip below zero for an instant.
fn at_least_zero(counter: u64) -> u64 {
    counter.cast_signed().max(0).cast_unsigned()
}

fn arena(live: Gauge) -> Option<Arena> {
    let Gauge { bytes, count, peak_bytes, peak_count } = live;
    let (bytes, count) = (at_least_zero(bytes), at_least_zero(count));
    (peak_bytes != 0).then_some(Arena { bytes, count, peak_bytes, peak_count })
}

fn allocated(account: &Account) -> Flow {
    let classes = || account.classes.iter().map(|class| class.allocated);
    Flow { bytes: classes().map(|it| it.bytes).sum(), count: classes().map(|it| it.count).sum() }
}

fn size_classes(account: &Account) -> Vec<SizeClass> {
    let used = account.classes.iter().enumerate().filter(|(_, class)| class.allocated.count != 0);
    used.map(|(index, class)| SizeClass {
        min_size: if index == 0 { 0 } else { (SMALLEST_CLASS << (index - 1)) + 1 },
        max_size: (index + 1 < SIZE_CLASSES).then_some(SMALLEST_CLASS << index),
        bytes: class.allocated.bytes.saturating_sub(class.freed.bytes),
        count: class.allocated.count.saturating_sub(class.freed.count),
        allocations: class.allocated.count,
        allocated_bytes: class.allocated.bytes,
    })
    .collect()
}

fn malloc_state(traced: &Traced) -> MallocState {
    match &traced.program.heap {
        Some(_) if traced.program.allocators.is_empty() => MallocState::Untraced,
        Some(heap) if heap.frozen_at.is_some() => MallocState::Frozen,
        Some(heap) if heap.sample_bytes.is_some() => MallocState::Estimated,
        Some(_) => MallocState::Exact,
        None => MallocState::Untraced,
    }
}

fn losses(traced: &Traced, book: &Book) -> BTreeMap<String, u64> {
    let in_kernel = Loss::ALL.into_iter().filter(|&loss| loss != Loss::Cohorts);
    let in_kernel =
        in_kernel.map(|loss| (loss.reason(), traced.program.lost_in_kernel(book, loss)));
    let all = in_kernel.chain(traced.program.lost.iter().map(|(&reason, &count)| (reason, count)));
    all.filter(|&(_, count)| count != 0).map(|(reason, count)| (reason.into(), count)).collect()
}

fn notices(traced: &Traced, workshop: &Workshop, book: &Book) -> Vec<String> {
    let (program, rules) = (&traced.program, &workshop.config.rules);
    let mut notices: Vec<String> =
        program.step_down.iter().chain(&program.notices).cloned().collect();
    match &program.jvm {
        Some(jvm) => notices.extend(jvm.notices(traced)),
        None if traced.plan.java_heap => notices.push("--java-heap found no HotSpot JVM.".into()),
        None => {}
    }
    // Those of the files are about allocators, pools and stacks.
    if program.heap.is_some() || traced.wants_mapping_sites() {
        notices.extend(program.code.notices.iter().cloned());
        let unmatched = (0..rules.len()).filter(|rule| !program.matched_rules.contains(rule));
        notices.extend(
            unmatched.map(|rule| format!("The rule for {} matches nothing.", rules.describe(rule))),
        );
    }
    if program.heap.is_some() && program.allocators.is_empty() {
        notices.push("Malloc is not counted (allocator not traced): none was found, as in a Go or a stripped static program. The mappings are shown.".into());
    }
    if program.lost_in_kernel(book, Loss::Cohorts) != 0 {
        notices.push("Ages leave out some blocks: their table was full.".into());
    }
    notices.iter().map(|notice| crate::model::printable(notice)).collect()
}
