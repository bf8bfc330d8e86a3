//! Gives a traced leak the older blocks of its size and class.

use crate::model::address_space::PAGE;
use crate::model::census::{Census, Class, kind};
use crate::model::finding::{Basis, Finding, FindingKind};
use crate::model::findings::leaks::SMALL_LEAK_BYTES;
use crate::model::scale::human;
use crate::model::site::Site;
use crate::model::snapshot::Process;

/// Returns the classes that traced leaks account for.
pub(super) fn attribute<'a>(
    process: &Process,
    census: &'a Census,
    findings: &mut [Finding],
) -> Vec<&'a Class> {
    let all_sites = process.sites.as_deref().unwrap_or_default();
    let mut taken: Vec<&Class> = Vec::new();
    for finding in findings.iter_mut().filter(|it| it.kind == FindingKind::Leak) {
        let sites = Vec::from_iter(finding.sites.iter().filter_map(|&index| all_sites.get(index)));
        let mut own: Vec<&Class> = Vec::new();
        for class in sites.iter().filter_map(|site| class_of(site, census)) {
            if !taken.contains(&class) {
                taken.push(class);
                own.push(class);
            }
        }
        let Some(largest) = own.iter().max_by_key(|class| class.bytes) else { continue };
        let older = own.iter().map(|class| older_bytes(class, &sites)).fold(0, u64::saturating_add);
        if older >= SMALL_LEAK_BYTES.max(finding.bytes / 10) {
            finding.earlier_bytes = Some(older);
            finding.text = format!(
                "{}; {} of {} from before attach are probably its own too.",
                finding.text.trim_end_matches('.'),
                human(older),
                super::growth::plural(largest)
            );
        }
        if largest.unreachable_bytes.is_some_and(|lost| lost >= finding.bytes / 2) {
            let lost =
                own.iter().filter_map(|it| it.unreachable_bytes).fold(0, u64::saturating_add);
            finding.evidence = Some(format!(
                "{}, and nothing in the process points to {} of these blocks.",
                match finding.basis {
                    Basis::Bursts => "The blocks that bursts sampled there have stayed",
                    Basis::Faults => "It was the first to write to them",
                    _ => "It rose steadily",
                },
                human(lost)
            ));
            finding.advice =
                Some("Find the path that loses these blocks without freeing them.".into());
        }
    }
    taken
}

/// The class with the size of the site's blocks that grew as the site did.
fn class_of<'a>(site: &Site, census: &'a Census) -> Option<&'a Class> {
    let bytes = site.usage.malloc.bytes?;
    let classes =
        census.classes.iter().filter(|it| it.heap == kind::GLIBC && has_size_of(it, site));
    // The growth of a sampled heap may be unknown.
    let may_hold = |class: &&Class| match class.growth {
        Some(growth) => u64::try_from(growth).is_ok_and(|growth| growth >= bytes / 3),
        None => class.bytes >= bytes / 2,
    };
    classes.filter(may_hold).max_by_key(|class| (class.growth, class.bytes))
}

pub(super) fn has_size_of(class: &Class, site: &Site) -> bool {
    let malloc = &site.usage.malloc;
    let Some((bytes, count)) = malloc.bytes.zip(malloc.count).filter(|it| it.1 > 1) else {
        return false;
    };
    if site.estimate.is_some_and(|it| it.basis == Basis::Faults) {
        return has_a_block_for_each_run(class, bytes / count, count);
    }
    // What glibc makes of a request: a chunk in an arena, or a mapping of its own.
    let asked = (bytes as f64 / count as f64).round().min(1e15) as u64;
    let chunk = (asked + 8).next_multiple_of(16).max(32);
    let mapping = (chunk >= 128 << 10).then(|| (chunk + 8).next_multiple_of(PAGE) - 16);
    match class.size {
        Some(size) => size == chunk - 8 || Some(size) == mapping,
        // Some objects of a C++ class get a chunk that is too small to split, and so a little larger.
        None => (chunk - 8..chunk + 8).contains(&(class.bytes / class.count.max(1))),
    }
}

/// A run of page faults covers only the pages of its block that were new, so the counts must tell.
fn has_a_block_for_each_run(class: &Class, run_bytes: u64, runs: u64) -> bool {
    let Some((size, growth)) = class.size.zip(class.growth) else { return false };
    let gained = growth.max(0) as u64 / size.max(1);
    (run_bytes.saturating_sub(2 * PAGE)..run_bytes.saturating_mul(4)).contains(&size)
        && gained.abs_diff(runs) <= gained / 2
}

/// The bytes of `class` that these sites probably allocated before attach. If their blocks are
/// unreachable, the reachable ones are another's and do not count.
fn older_bytes(class: &Class, sites: &[&Site]) -> u64 {
    let blocks = sites.iter().filter(|site| has_size_of(class, site));
    let blocks = blocks.filter_map(|site| site.usage.malloc.count).fold(0, u64::saturating_add);
    let traced = blocks.saturating_mul(class.size.unwrap_or(0));
    let newer = traced.max(class.growth.unwrap_or(0).max(0) as u64);
    let lost = class.unreachable_bytes.filter(|&lost| lost >= newer / 2);
    lost.unwrap_or(class.bytes).saturating_sub(newer)
}
