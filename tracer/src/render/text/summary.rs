//! The totals and the block of each category.

use super::jvm;
use super::page::{Blocks, Page};
use crate::model::diff::{CategoryDiff, Pair, ProcessDiff};
use crate::model::snapshot::builtin;
use crate::model::usage::Usage;
use crate::render::pages;

pub fn write(page: &mut Page, compared: &ProcessDiff) {
    totals(page, compared);
    for category in &compared.categories {
        block(page, compared, category);
    }
    // Counters need a heading even where none of the memory could be attributed.
    if compared.process.classes.is_some()
        && compared.categories.iter().all(|c| c.name != jvm::CLASS)
    {
        block(page, compared, &CategoryDiff { name: jvm::CLASS, usage: Pair::default() });
    }
}

fn extent(page: &Page, usage: &Pair<Usage>) -> String {
    page.extent(usage.map(|usage| usage.reserved), usage.map(|usage| usage.committed))
}

fn totals(page: &mut Page, compared: &ProcessDiff) {
    let total = &compared.total;
    put!(page, "Total: {}", extent(page, total));

    let mut lines = Vec::new();
    if let Some(malloc) = Blocks::malloc(total) {
        let live = format!("{} {}", page.size(malloc.bytes), page.count(malloc.count));
        let peak = format!("peak={} #{}", page.amount(malloc.peak_bytes), malloc.peak_count);
        lines.push(match page.is_diff {
            true => format!("malloc={live}{}", page.mark),
            false => format!("malloc: {live}, {peak}{}", page.mark),
        });
    }
    let mapped = page.mapped(total.map(|usage| usage.mmap));
    if page.is_diff {
        lines.push(format!("mmap: {mapped}"));
    } else {
        lines.push(format!("mmap:   {mapped}"));
        lines.push(format!("peak committed: {}", page.amount(total.after.mmap.peak_committed)));
    }
    let separator = if page.is_diff { "=" } else { ": " };
    if let Some(resident) = compared.figure(|process| process.total.resident).known() {
        lines.push(format!("resident{separator}{}", page.size(resident)));
    }
    for (figure, bytes) in pages::that_matter(total.map(|usage| usage.mmap)) {
        lines.push(format!("{}{separator}{}", figure.name, page.size(bytes)));
    }
    if let Some(bytes) = pages::page_tables(compared) {
        lines.push(format!("page tables{separator}{}", page.size(bytes)));
    }
    if let Some(excess) = compared.figure(|process| process.total.unreconciled).or_zero() {
        let why = "malloc figures in excess of the allocator's mappings";
        lines.push(format!("unreconciled{separator}{} ({why})", page.size(excess)));
    }
    for line in lines {
        if page.is_diff {
            page.blank();
            page.line(&line);
        } else {
            put!(page, "       {line}");
        }
    }
    page.blank();
}

fn block(page: &mut Page, compared: &ProcessDiff, category: &CategoryDiff) {
    let CategoryDiff { name, usage } = category;
    let shown = |blocks: &Blocks| page.shows_any(blocks.bytes, blocks.peak_bytes);
    let (malloc, arena) = (Blocks::malloc(usage).filter(shown), Blocks::arena(usage).filter(shown));
    let mmap = usage.map(|usage| usage.mmap);
    let has_mappings = page.shows_any(mmap.map(|mmap| mmap.reserved), mmap.after.peak_committed);
    let counts_classes = *name == jvm::CLASS && compared.process.classes.is_some();
    let has_size = page.shows(usage.map(|usage| usage.reserved).larger());
    if !(has_size || has_mappings || malloc.is_some() || arena.is_some() || counts_classes) {
        return;
    }

    // The allocator's figures are net of malloc's, and so no more exact than they.
    let net_of_malloc = *name == builtin::ALLOCATOR && compared.total.after.malloc.bytes.is_some();
    let mark = if malloc.is_some() || net_of_malloc { page.mark.as_str() } else { "" };
    put!(page, "- {name:>25} ({}){mark}", extent(page, usage));

    let is_thread = *name == builtin::THREAD;
    if counts_classes {
        jvm::classes(page, compared);
    }
    if is_thread {
        threads(page, compared);
    }
    if is_thread && has_mappings {
        let peak = format!(", peak={}", page.amount(mmap.after.peak_committed));
        page.item(&format!(
            "(stack: {}{})",
            page.mapped(mmap),
            if page.is_diff { "" } else { &peak }
        ));
    }
    if let Some(malloc) = malloc {
        page.item(&(page.blocks("malloc", &malloc) + &page.mark));
    }
    if has_mappings && !is_thread {
        page.item(&page.mmap(mmap));
    }
    if let Some(arena) = arena {
        page.item(&page.blocks("arena", &arena));
    }
    if *name == jvm::CLASS {
        jvm::metaspace(page, compared);
    }
    if let Some(resident) = mmap.map(|mmap| mmap.resident).known().filter(|_| has_mappings) {
        page.item(&format!("(resident={})", page.size(resident)));
    }
    let figures =
        pages::that_matter(mmap).map(|(it, bytes)| format!("{}={}", it.name, page.size(bytes)));
    let figures = Vec::from_iter(figures);
    if !figures.is_empty() {
        page.item(&format!("({})", figures.join(", ")));
    }
    page.blank();
}

fn threads(page: &mut Page, compared: &ProcessDiff) {
    let count = compared.figure(|p| p.jvm.as_ref().and_then(|jvm| jvm.threads).or(p.threads));
    if let Some(count) = count.known() {
        page.item(&format!("(threads {})", page.count(count)));
    }
}
