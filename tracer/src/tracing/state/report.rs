//! From a traced process and the kernel's counters to its part of a snapshot.

use std::collections::{BTreeMap, BTreeSet};

use tracer_common::book::{Book, ENDED, Loss, OOM_KILLED};
use tracer_common::ledger::{Account, Flow, Gauge, SMALLEST_CLASS};
use tracer_common::limits::SIZE_CLASSES;
use tracer_common::owner::Owner;

use super::earlier::EarlierPrograms;
use super::heap::Heap;
use super::identity::Identity;
use super::level::ProbeControl;
use super::program::{Origin, Program};
use super::step::{Now, Step};
use super::{sites, timeline};
use crate::model::ages::Survival;
use crate::model::books::balance;
use crate::model::history::SizeClass;
use crate::model::printable;
use crate::model::snapshot::{Category, Exit, MallocState, Process, Reassigned, Total};
use crate::model::usage::{Arena, Malloc, Mmap, Usage};
use crate::tracing::counters::{Counters, at_least_zero, malloc};
use crate::tracing::draft::Draft;
use crate::tracing::settings::{Config, Depth};

/// A process at one moment.
pub struct Subject<'a> {
    pub identity: &'a Identity,
    pub exit: Option<Exit>,
    pub tracing: &'a ProbeControl,
    pub program: &'a Program,
    pub earlier: &'a EarlierPrograms,
    pub config: &'a Config,
    pub book: &'a Book,
    pub now: Now,
}

/// How a process that has just ended did so.
pub fn exit(step: &Step) -> Exit {
    let end = step.book.end;
    let status = (end & ENDED != 0).then_some(end as i32);
    Exit {
        at: step.now.time,
        code: status.filter(|&it| libc::WIFEXITED(it)).map(|it| libc::WEXITSTATUS(it)),
        signal: status.filter(|&it| libc::WIFSIGNALED(it)).map(|it| libc::WTERMSIG(it)),
        oom_killed: end & OOM_KILLED != 0,
    }
}

pub fn draft(subject: &Subject, counters: &Counters, depth: Depth) -> Draft {
    let Subject { tracing, program, book, .. } = *subject;
    let bursts = program.estimates().map(|it| it.summary);
    let (categories, total) = figures(subject, counters, depth.history);
    let has_sites = tracing.wants_mapping_sites(program) || !program.stacks.is_empty();
    let listed = (depth.sites && has_sites)
        .then(|| sites::list(program, book, counters, subject.config.age_unit));
    let (sites, regions) = listed.unzip();
    let (sites, stacks) = sites.map(|sites| sites.into_iter().unzip()).unzip();
    let resident = program.mappings.resident.as_ref();
    let mut process = Process {
        pid: subject.identity.pid,
        comm: subject.identity.vitals.comm.clone(),
        level: tracing.plan.level,
        exited: subject.exit.is_some(),
        exit: subject.exit,
        threads: Some(subject.identity.vitals.threads),
        started_at: subject.identity.started_at,
        attached_at: program.attached_at,
        level_changed_at: bursts.map(|it| it.since).or(program.level_changed_at),
        resident_at: resident.map(|it| it.at),
        malloc_state: malloc_state(program),
        lost: program.losses.by_reason(book),
        late_attach: program.origin != Origin::Exec,
        allocators: program.allocators.iter().cloned().collect(),
        sample_bytes: program
            .heap
            .figures()
            .and_then(|it| it.sample_bytes)
            .filter(|_| bursts.is_none()),
        bursts,
        cost: Some(tracing.meter.total(subject.now.nanos, book)),
        notices: notices(subject),
        earlier_frees: (program.heap.figures())
            .filter(|it| {
                it.sample_bytes.is_none() && bursts.is_none() && program.origin != Origin::Exec
            })
            .map(|it| book.unknown_frees() - it.unknown_frees_before),
        corrected_bytes: Some(program.mappings.corrected_bytes),
        earlier_programs: subject.earlier.list(),
        timeline: depth.history.then(|| match subject.exit {
            None => timeline::until_now(program, subject.now, &categories),
            Some(_) => program.timeline.timeline(),
        }),
        total,
        categories,
        sites,
        regions,
        ..Process::default()
    };
    resident.iter().for_each(|it| it.pages.describe(&mut process));
    for figures in program.runtimes.figures() {
        figures.add_to(&mut process, &program.mappings.space.regions);
    }
    if tracing.plan.java_heap && process.jvm.is_none() {
        process.notices.push("--java-heap found no HotSpot JVM.".into());
    }
    let root = program.prepared.as_ref().and_then(|it| it.root.clone());
    Draft { process, stacks: stacks.unwrap_or_default(), root, has_history: depth.history }
}

/// The categories and their total; with size classes and ages if `history` is set.
pub fn figures(subject: &Subject, counters: &Counters, history: bool) -> (Vec<Category>, Total) {
    let Subject { program, book, .. } = *subject;
    let regions = &program.mappings.space.regions;
    let pages = program.mappings.resident.as_ref().map(|it| &it.pages);
    let heap = program.heap.figures().filter(|_| malloc_state(program) != MallocState::Untraced);

    let regrouped = sites::regrouped(program, book, counters);
    // What the kernel counted before the bursts has stood still since.
    let (none, unused) = (Counters::default(), Gauge::default());
    let (counters, live, pooled) = match program.shown_bursts() {
        Some(_) => (&none, unused, unused),
        None => (counters, book.heap, book.arena),
    };
    let mapped = regions.owners().iter().filter(|(_, it)| it.reserved + it.peak_committed != 0);
    let owners: BTreeSet<Owner> = mapped
        .map(|(owner, _)| owner)
        .chain(counters.accounts.keys())
        .chain(regrouped.keys())
        .copied()
        .collect();
    let mut categories = BTreeMap::<String, Category>::new();
    for owner in owners {
        let tally = regions.owners().get(&owner).copied().unwrap_or_default();
        let mut category = Category { name: program.name(owner), ..Category::default() };
        category.usage.mmap = Mmap::with_pages(tally, pages.map(|it| it.of_owner(owner)));
        category.usage.malloc = if heap.is_some() { Malloc::ZERO } else { Malloc::default() };
        let account = counters.accounts.get(&owner);
        category.usage.arena = account.and_then(|it| arena(it.arena));
        if let Some(&malloc) = regrouped.get(&owner) {
            category.usage.malloc = malloc;
        } else if let Some((heap, account)) = heap.zip(account) {
            category.usage.malloc = malloc(account.heap, allocated(account));
            if history && account.heap.peak_count != 0 {
                let now = match program.heap {
                    Heap::Frozen(_, tick) => tick,
                    _ => subject.now.tick,
                };
                let (open, unseen) = (counters.cohorts.get(&owner), Survival::default());
                let survival = heap.history.survival.get(&owner).unwrap_or(&unseen);
                category.ages =
                    Some(survival.ages(open.map_or(&[], |it| it), now, subject.config.age_unit));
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
        malloc: heap.map_or_else(Malloc::default, |_| malloc(live, Flow::default())),
        mmap: Mmap::with_pages(regions.total(), pages.map(|it| it.total())),
        arena: arena(pooled),
        ..Usage::default()
    };
    let mut total = balance(&mut categories, total);
    if program.shown_bursts().is_some() {
        total.usage.malloc.peak_count = None;
    }
    total.reassigned = Some(program.mappings.reassigned).filter(|it| *it != Reassigned::default());
    program.runtimes.figures().for_each(|it| it.regroup(&mut categories, &mut total));
    (categories, total)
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

fn malloc_state(program: &Program) -> MallocState {
    let may_miss_allocator =
        || !program.files.untraced_allocators.is_empty() || program.code.unread().next().is_some();
    match &program.heap {
        _ if program.allocators.is_empty() => MallocState::Untraced,
        _ if program.shown_bursts().is_some() => MallocState::Estimated,
        Heap::Frozen(..) => MallocState::Frozen,
        Heap::Live(_) if may_miss_allocator() => MallocState::Partial,
        Heap::Live(figures) if figures.sample_bytes.is_some() => MallocState::Estimated,
        Heap::Live(_) => MallocState::Exact,
        Heap::Off | Heap::Starting | Heap::Closing => MallocState::Untraced,
    }
}

fn notices(subject: &Subject) -> Vec<String> {
    let Subject { tracing, program, config, .. } = *subject;
    let has_heap = program.heap.figures().is_some();
    let mut notices = Vec::from_iter(program.step_down.clone());
    notices.extend(subject.earlier.notices().chain(program.runtimes.notices()));
    notices.extend(program.code.unread());
    match program.shown_bursts() {
        Some(bursts) => notices.extend(bursts.faults.as_ref().and_then(|it| it.notice())),
        None if program.bursts.is_some() => notices.push("The process has just begun to allocate too fast for the budget. It is traced in bursts from then on, which have yet to give estimates.".into()),
        None => {}
    }
    if program.mappings.readings.is_stalled() || program.mappings.resident_readings.is_stalled() {
        notices.push("/proc does not answer for this process, as when a file system hangs, so its resident figures are old.".into());
    }
    if has_heap || tracing.wants_mapping_sites(program) {
        notices.extend(program.files.notices.iter().cloned());
        let rules = &config.rules;
        let unmatched = (0..rules.len()).filter(|rule| !program.files.matched_rules.contains(rule));
        notices.extend(
            unmatched.map(|rule| format!("The rule for {} matches nothing.", rules.describe(rule))),
        );
    }
    for allocator in program.files.untraced_allocators.iter().filter(|_| has_heap) {
        notices.push(format!("The malloc figures leave out what {allocator} serves (allocator not traced): that shows only as mappings."));
    }
    if has_heap && program.allocators.is_empty() && program.files.untraced_allocators.is_empty() {
        notices.push("Malloc is not counted (allocator not traced): none was found, as in a Go or a stripped static program. The mappings are shown.".into());
    }
    if program.frame_rules.has_matches() {
        notices.push("Rules match interpreted frames. The categories that they take blocks from or give blocks to have no ages or size classes, and may have had higher peaks.".into());
    }
    if program.losses.in_kernel(subject.book, Loss::Cohorts) != 0 {
        notices.push("Ages leave out some blocks: their table was full.".into());
    }
    notices.iter().map(|notice| printable(notice)).collect()
}
