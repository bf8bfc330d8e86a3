//! The lines that only a JVM has.

use super::page::Page;
use crate::model::diff::ProcessDiff;
use crate::model::jvm::{ClassAllocation, CollectorAge};
use crate::model::snapshot::Process;
use crate::render::estimates::{TOO_FEW, class_is_known};

/// The category under which NMT prints class counts and metaspace.
pub const CLASS: &str = "Class";

pub fn classes(page: &mut Page, compared: &ProcessDiff) {
    let Some(classes) = compared.figure(|process| process.classes).known() else { return };
    let all = classes.map(|classes| classes.total());
    page.item(&format!("(classes {})", page.count(all)));
    if let Some(array) = classes.map(|classes| classes.array).known() {
        let instance = page.count(classes.map(|classes| classes.instance));
        page.item(&format!("(  instance classes {instance}, array classes {})", page.count(array)));
    }
}

pub fn metaspace(page: &mut Page, compared: &ProcessDiff) {
    for (title, space) in [
        ("Metadata", compared.figure(|process| process.jvm.as_ref()?.metadata)),
        ("Class space", compared.figure(|process| process.jvm.as_ref()?.class_space)),
    ] {
        let Some(space) = space.known() else { continue };
        let title = if page.is_diff { title.into() } else { format!("{:12}", format!("{title}:")) };
        let committed = space.map(|space| space.committed);
        let waste = space.map(|space| space.committed.saturating_sub(space.used));
        let share = 100.0 * waste.after as f64 / committed.after.max(1) as f64;
        page.item(&format!("(  {title})"));
        page.item(&format!("(    {})", page.extent(space.map(|space| space.reserved), committed)));
        page.item(&format!("(    used={})", page.size(space.map(|space| space.used))));
        page.item(&format!(
            "(    waste={} ={share:.2}%{})",
            page.amount(waste.after),
            page.delta(waste)
        ));
    }
}

pub fn heap(page: &mut Page, process: &Process) {
    let Some(jvm) = &process.jvm else { return };
    match jvm.age_table.as_deref() {
        None => page.line("Java object ages: no age table was read; only G1 and Serial keep one."),
        Some([]) => page.line("Java object ages: the collector's age table is empty so far."),
        Some(table) => age_table(page, table),
    }
    page.blank();
    if let Some(classes) = &jvm.java_heap {
        allocation(page, classes);
        page.blank();
    }
}

fn age_table(page: &mut Page, table: &[CollectorAge]) {
    page.line("Java object ages (the collector's own table, in young collections survived):");
    page.blank();
    put!(page, "  {:>4} {:>14} {:>9}", "age", "size", "survival");
    for row in table {
        let survival = row.survival.map_or("-".into(), |share| format!("{:.1}%", share * 100.0));
        put!(page, "  {:>4} {:>14} {survival:>9}", row.age, page.amount(row.bytes));
    }
}

fn allocation(page: &mut Page, classes: &[ClassAllocation]) {
    let sum = |classes: &[ClassAllocation]| {
        classes.iter().map(|class| class.estimated_bytes).fold(0, u64::saturating_add)
    };
    put!(page, "Java allocation since attach (estimated): {}", page.amount(sum(classes)));
    page.blank();
    put!(
        page,
        "  {:>14} {:>12} {:>8} {:>18}  class",
        "allocated",
        "objects",
        "samples",
        "object bytes"
    );
    let (listed, rest) = classes.split_at(page.top.min(classes.len()));
    for class in listed {
        let size = match (class.min_size, class.max_size) {
            (min, max) if min == max => min.to_string(),
            (min, max) => format!("{min}-{max}"),
        };
        let (bytes, objects) = (page.amount(class.estimated_bytes), class.estimated_objects);
        let estimate = if class_is_known(class) {
            format!("{bytes:>14} {objects:>12}")
        } else {
            TOO_FEW.into()
        };
        put!(page, "  {estimate:>27} {:>8} {size:>18}  {}", class.samples, class.class);
    }
    if !rest.is_empty() {
        put!(page, "  {:>14} in {} more classes", page.amount(sum(rest)), rest.len());
    }
}
