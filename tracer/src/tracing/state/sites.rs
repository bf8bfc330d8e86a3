//! A program's call sites with their figures and verdicts, and its address map.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tracer_common::book::Book;
use tracer_common::ledger;
use tracer_common::owner::Owner;

use super::counted::Counted;
use super::heap::HeapFigures;
use super::program::Program;
use super::retirement::is_sum_site;
use crate::model::floors::{FloorHistory, Floors};
use crate::model::site::{Region, Site, SiteKind};
use crate::model::usage::{Malloc, Mmap, Usage};
use crate::model::verdict;
use crate::tracing::counters::{Counters, at_least_zero, malloc};
use crate::tracing::stack::Stack;

/// A site whose frames are not yet filled in, and the stack that will give them.
pub type Unnamed = (Site, Option<Arc<Stack>>);

/// The sites, largest first, and the address map. `unit` is the length of a tick.
pub fn list(
    program: &Program,
    book: &Book,
    counters: &Counters,
    unit: Duration,
) -> (Vec<Unnamed>, Vec<Region>) {
    // Below the detail level, the samples of each category stand as one site without a stack.
    let malloc_sites =
        malloc_sites(program, book, counters).into_iter().filter(|_| program.heap.has_sites());
    let mut groups = HashMap::<_, Vec<Counted>>::new();
    for mut site in malloc_sites.chain(mapping_sites(program)) {
        site.source.0 = program.frame_rules.owner(site.source.1, site.source.0);
        let (owner, number) = site.source;
        let identity = program.stacks.get(&number).and_then(|it| it.identity());
        groups.entry((site.kind, owner, identity.ok_or(number))).or_default().push(site);
    }
    let sum = |mut parts: Vec<_>| {
        parts.sort_by_key(|it: &Counted| it.source);
        let sources = Vec::from_iter(parts.iter().map(|it| it.source));
        Counted::sum(parts).map(|sum| (sum, sources))
    };
    let mut counted = Vec::from_iter(groups.into_values().filter_map(sum));
    counted.iter_mut().for_each(|(it, _)| it.usage.add_up());
    counted.sort_by_key(|(it, _)| {
        (Reverse((it.usage.committed, it.usage.reserved, it.peak())), it.source)
    });

    let mapping = counted.iter().enumerate().filter(|(_, (it, _))| it.kind == SiteKind::Mmap);
    let places =
        mapping.flat_map(|(index, (_, sources))| sources.iter().map(move |&it| (it, index)));
    let index: HashMap<_, _> = places.collect();
    let map = program.mappings.space.regions.iter().map(|(range, label)| Region {
        start: range.start,
        end: range.end,
        committed: label.committed,
        category: program.name(label.owner),
        site: index.get(&label.source()).copied(),
    });
    (counted.into_iter().map(|(it, _)| judge(program, it, unit)).collect(), map.collect())
}

/// The malloc figures of the owners that rules on interpreted frames take blocks from or give blocks
/// to, and of all owners in bursts. They are sums of sites, so their peaks are lower bounds.
pub fn regrouped(program: &Program, book: &Book, counters: &Counters) -> HashMap<Owner, Malloc> {
    let in_bursts = program.shown_bursts().is_some();
    let sites = (in_bursts || program.frame_rules.has_matches())
        .then(|| malloc_sites(program, book, counters));
    let (mut parts, mut changed) = (HashMap::<Owner, Vec<Counted>>::new(), HashSet::new());
    for site in sites.into_iter().flatten() {
        let (charged, number) = site.source;
        let shown = program.frame_rules.owner(number, charged);
        if shown != charged || in_bursts {
            changed.extend([charged, shown]);
        }
        parts.entry(shown).or_default().push(Counted { floors: None, ..site });
    }
    let sum = |owner| {
        let sum = parts.remove(&owner).and_then(Counted::sum);
        (owner, sum.map_or(Malloc::ZERO, |it| it.usage.malloc))
    };
    changed.into_iter().map(sum).collect()
}

fn malloc_sites<'a>(
    program: &'a Program,
    book: &'a Book,
    counters: &'a Counters,
) -> Vec<Counted<'a>> {
    match (program.estimates(), program.heap.figures()) {
        (Some(estimates), _) => estimates.sites,
        (None, Some(heap)) => counted_in_kernel(heap, book, counters).collect(),
        (None, None) => Vec::new(),
    }
}

fn counted_in_kernel<'a>(
    heap: &'a HeapFigures,
    book: &'a Book,
    counters: &'a Counters,
) -> impl Iterator<Item = Counted<'a>> {
    let stackless = counters.accounts.iter();
    let stackless = stackless.map(|(&owner, it)| (0, ledger::Site { owner, ..it.without_stack }));
    let all = counters.sites.iter().copied().chain(stackless);
    let counted = move |number, site: ledger::Site| {
        let has_changed_since_peak = site.process_peak == book.heap.peak_bytes;
        let at_peak = if has_changed_since_peak { site.at_process_peak } else { site.heap.bytes };
        let malloc = malloc(site.heap, site.allocated);
        Counted {
            kind: SiteKind::Malloc,
            source: (site.owner, number),
            usage: Usage { malloc, ..Usage::default() },
            peak_at_most: malloc.peak_bytes.unwrap_or(0),
            bytes_at_peak: at_least_zero(at_peak),
            floors: heap.history.floors.get(&number).map(Cow::Borrowed),
            noise: heap.sample_bytes.unwrap_or(0),
            estimate: None,
        }
    };
    // Their floors have become a part of their first site's.
    let removed = heap.equal_sites.removed.iter().map(move |(&first, removed)| Counted {
        peak_at_most: removed.sum_of_peaks,
        floors: None,
        ..counted(first, removed.site)
    });
    let present = all.filter(|(_, site)| site.allocated.count != 0);
    present.map(move |(number, site)| counted(number, site)).chain(removed)
}

fn mapping_sites(program: &Program) -> impl Iterator<Item = Counted<'_>> {
    let (regions, resident) = (&program.mappings.space.regions, &program.mappings.resident);
    let sources = regions.sources().iter();
    let used =
        sources.filter(|((_, number), it)| *number != 0 && it.peak_committed + it.reserved != 0);
    used.map(|(&source, &tally)| Counted {
        kind: SiteKind::Mmap,
        source,
        usage: Usage {
            mmap: Mmap::with_pages(tally, resident.as_ref().map(|it| it.pages.of_source(source))),
            ..Usage::default()
        },
        peak_at_most: tally.peak_committed,
        bytes_at_peak: regions.committed_at_peak(tally),
        floors: program.mapping_floors.floors.get(&source).map(Cow::Borrowed),
        noise: 0,
        estimate: None,
    })
}

fn judge(program: &Program, counted: Counted, unit: Duration) -> Unnamed {
    let peak_is_lower_bound = counted.peak() < counted.peak_at_most;
    let Counted {
        kind,
        source: (owner, number),
        usage,
        bytes_at_peak,
        floors,
        noise,
        estimate,
        ..
    } = counted;
    let stack = program.stacks.get(&number).cloned();
    let label = match (&stack, number) {
        (Some(_), _) => None,
        (None, _) if is_sum_site(number) => Some("no stack: code that has since gone".into()),
        (None, 0) => Some("no stack: the site table was full".into()),
        (None, _) => Some("no stack: the event buffer was full".into()),
    };
    let unseen = Floors::starting_at(0);
    let live = kind.live_bytes(&usage);
    let judgement = match estimate {
        Some(estimate) => estimate.judge(live),
        None => floors.as_deref().unwrap_or(&unseen).now_at(live).judge(unit, noise),
    };
    let mut site = Site {
        category: program.name(owner),
        complete: stack.as_ref().is_some_and(|it| it.complete),
        verdict: Some(judgement.verdict),
        evidence: Some(judgement.evidence),
        leak_bytes_per_hour: judgement.leak_bytes_per_hour,
        bytes_at_peak: estimate.is_none().then_some(bytes_at_peak),
        estimate,
        floors: floors.map(|floors| FloorHistory { floors: floors.into_owned(), tick: unit }),
        peak_is_lower_bound,
        kind,
        usage,
        label,
        ..Site::default()
    };
    if program.heap.is_live() || program.shown_bursts().is_some() {
        verdict::excuse_allocator(&mut site);
    }
    (site, stack)
}
