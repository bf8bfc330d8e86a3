//! The detail level: suspects, the virtual memory map and call sites.

use std::cmp::Reverse;

use super::page::{Blocks, Page};
use crate::model::diff::{Pair, ProcessDiff};
use crate::model::site::{Region, Site, SiteKind};
use crate::model::snapshot::{Process, builtin};
use crate::model::usage::Usage;
use crate::model::verdict;
use crate::render::estimates::{Spread, TOO_FEW};
use crate::render::{GroupBy, Sort, remarks};

/// As deep as NMT's own stacks. The details have the rest.
const MAP_FRAMES: usize = 4;

pub fn suspects(page: &mut Page, process: &Process) {
    if process.sites.is_none() {
        return;
    }
    let suspects = verdict::suspects(process);
    if suspects.is_empty() {
        put!(page, "Leak suspects: {}", remarks::no_suspects(process));
    } else {
        put!(page, "Leak suspects: {}", suspects.len());
    }
    page.blank();
    let visible = suspects.partition_point(|site| page.shows(site.live_bytes()));
    let (listed, rest) = suspects.split_at(visible.max(1).min(page.top).min(suspects.len()));
    for (rank, site) in listed.iter().enumerate() {
        let mark = if site.kind == SiteKind::Malloc { page.mark.as_str() } else { "" };
        let (size, kind) = (page.amount(site.live_bytes()), site.kind.name());
        put!(
            page,
            "{}. {size}{mark} by {kind} in {}: {}",
            rank + 1,
            site.category,
            site.evidence.as_deref().unwrap_or("leak")
        );
        stack(page, site, 4, usize::MAX);
        page.blank();
    }
    if !rest.is_empty() {
        let bytes = rest.iter().map(|site| site.live_bytes()).fold(0, u64::saturating_add);
        put!(page, "(and {} more, holding {}){}", rest.len(), page.amount(bytes), page.mark);
        page.blank();
    }
}

pub fn address_map(page: &mut Page, process: &Process) {
    let Some(regions) = &process.regions else { return };
    page.line("Virtual memory map:");
    page.blank();
    // The heap grows by many small steps, each from whichever stack found it full.
    let one_reservation = |a: &Region, b: &Region| {
        a.end == b.start
            && a.category == b.category
            && (a.site == b.site || a.category == builtin::ALLOCATOR)
    };
    for parts in regions.chunk_by(one_reservation) {
        let (first, last) = (&parts[0], &parts[parts.len() - 1]);
        if !page.shows(last.end.saturating_sub(first.start)) {
            continue;
        }
        let whole = parts.iter().all(|part| part.committed);
        let state = if whole { "reserved and committed" } else { "reserved" };
        let site = first.site.filter(|_| parts.iter().all(|part| part.site == first.site));
        let site = site.and_then(|index| process.sites.as_ref()?.get(index));
        let from = if site.is_some() { " from" } else { "" };
        put!(page, "{} for {}{from}", range(page, first.start, last.end, state), first.category);
        if let Some(site) = site {
            stack(page, site, 4, MAP_FRAMES);
        }
        page.blank();
        for part in parts.iter().filter(|part| part.committed && !whole) {
            put!(page, "        {}", range(page, part.start, part.end, "committed"));
            page.blank();
        }
    }
}

fn range(page: &Page, start: u64, end: u64, state: &str) -> String {
    format!("[{start:#018x} - {end:#018x}] {state} {}", page.amount(end.saturating_sub(start)))
}

pub fn details(page: &mut Page, process: &Process) {
    let Some(sites) = &process.sites else { return };
    let mut sites: Vec<&Site> = sites.iter().collect();
    let sort = page.view.sort;
    sites.sort_by_key(|site| {
        (repeats_malloc(process, site), Reverse((sort.weight(site), site.peak_bytes())))
    });
    list(page, process, sites.into_iter().map(|site| (site, Pair::same(site.usage.clone()), true)));
}

/// The sites whose size changed by enough to show.
pub fn changes(page: &mut Page, compared: &ProcessDiff) {
    let Some(sites) = &compared.sites else { return };
    let scale = page.scale;
    let moved = |bytes: Pair<u64>| scale.delta(bytes.before, bytes.after) != 0;
    let changed = (sites.iter()).filter(|diff| {
        moved(diff.live_bytes()) || moved(diff.usage.map(|usage| usage.mmap.reserved))
    });
    let mut changed = Vec::from_iter(changed);
    let sort = page.view.sort;
    if sort != Sort::Live {
        changed.sort_by_key(|diff| {
            let weight = if sort == Sort::Growth {
                diff.live_bytes().delta()
            } else {
                sort.weight(diff.site).into()
            };
            (repeats_malloc(compared.process, diff.site), Reverse(weight))
        });
    }
    list(
        page,
        compared.process,
        changed.into_iter().map(|diff| (diff.site, diff.usage.clone(), !diff.vanished)),
    );
}

fn repeats_malloc(process: &Process, site: &Site) -> bool {
    site.backs_malloc() && process.total.usage.malloc.bytes.is_some()
}

/// The first `top` in full and the sum of the rest. The flag says that the site's verdict is current.
fn list<'a>(
    page: &mut Page,
    process: &Process,
    mut sites: impl Iterator<Item = (&'a Site, Pair<Usage>, bool)>,
) {
    page.line("Details:");
    page.blank();
    let mut has_warned = false;
    for (site, usage, judged) in sites.by_ref().take(page.top) {
        if repeats_malloc(process, site) && !std::mem::replace(&mut has_warned, true) {
            page.line("The allocator's own mappings follow. They hold the same bytes as the malloc sites,");
            page.line("and each stack is only that of a call that found the heap full.");
            page.blank();
        }
        stack(page, site, 0, usize::MAX);
        figures(page, site, &usage);
        if let Some(estimate) = site.estimate.filter(|it| it.samples != 0 && !page.is_diff) {
            page.item(&format!(" (likely {})", estimate.range()));
        }
        if has_too_few_samples(process, site) {
            page.item(&format!(" ({TOO_FEW} to rely on these figures)"));
        }
        if let Some(judgement) = site.judgement().filter(|_| judged) {
            page.item(&format!(" ({judgement})"));
        }
        page.blank();
    }

    let (mut count, mut rest) = (0, Pair::<Usage>::default());
    for (_, usage, _) in sites {
        count += 1;
        rest.before.add_current(&usage.before);
        rest.after.add_current(&usage.after);
    }
    if count > 0 {
        let malloc = Blocks::malloc(&rest).map(|malloc| {
            format!(
                "malloc={} {}{}, ",
                page.size(malloc.bytes),
                page.count(malloc.count),
                page.mark
            )
        });
        let mapped = page.mapped(rest.map(|usage| usage.mmap));
        let sites = if count == 1 { "site" } else { "sites" };
        put!(page, "({count} more {sites}: {}mmap: {mapped})", malloc.unwrap_or_default());
        page.blank();
    }
}

fn has_too_few_samples(process: &Process, site: &Site) -> bool {
    let live = site.usage.malloc.bytes.zip(site.usage.malloc.count);
    live.is_some_and(|(bytes, count)| !Spread::of(bytes, count, process.sample_bytes).gives_bytes())
}

fn figures(page: &mut Page, site: &Site, usage: &Pair<Usage>) {
    let malloc = Blocks::malloc(usage).filter(|_| site.kind == SiteKind::Malloc);
    let at_least =
        (site.peak_is_lower_bound && !page.is_diff).then(|| page.amount(site.peak_bytes()));
    let live = malloc.map(|it| match &at_least {
        Some(peak) => {
            format!("(malloc={} {}) (peak>={peak})", page.size(it.bytes), page.count(it.count))
        }
        None => page.blocks("malloc", &it),
    });
    match live {
        None if let Some(peak) = at_least => {
            page.item(&format!(" (mmap: {}, peak>={peak})", page.mapped(usage.map(|it| it.mmap))));
        }
        None => page.item(&format!(" {}", page.mmap(usage.map(|usage| usage.mmap)))),
        Some(live) if page.is_diff => page.item(&format!(" {live}{}", page.mark)),
        Some(live) => {
            page.item(&format!(" ({live}){}", page.mark));
            let totals = site.usage.malloc;
            if let Some((bytes, calls)) = totals.allocated_bytes.zip(totals.allocations) {
                page.item(&format!(" (allocated={} #{calls}){}", page.amount(bytes), page.mark));
            }
        }
    }
    page.item(&format!(" (category: {})", site.category));
    if page.view.group_by == GroupBy::Package {
        page.item(&format!(" (package: {})", GroupBy::Package.name(site)));
    }
}

fn stack(page: &mut Page, site: &Site, indent: usize, depth: usize) {
    for frame in site.stack.iter().take(depth) {
        put!(page, "{:indent$}[{:#018x}]{}", "", frame.offset, frame.describe());
    }
    if let Some(gap) = site.gap().filter(|_| site.stack.len() <= depth) {
        put!(page, "{:indent$}{gap}", "");
    }
}
