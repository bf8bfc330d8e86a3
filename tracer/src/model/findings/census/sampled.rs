//! Names the code behind a class that grew, from the samples that bursts or page faults took of it.
//!
//! The census measures the growth better than the samples do, and a sample or two are then enough.

use super::earlier::has_size_of;
use super::growth::{Growth, plural};
use crate::model::census::{Class, kind};
use crate::model::code;
use crate::model::finding::{Basis, Finding, FindingKind};
use crate::model::findings::leaks::SMALL_LEAK_BYTES;
use crate::model::findings::runtime::{is_managed, role};
use crate::model::site::Site;

pub(super) fn add(growth: &Growth, findings: &mut Vec<Finding>) {
    let classes = growth.census.classes.iter().filter(|it| it.heap == kind::GLIBC);
    // Several classes can have one size, and the sample could be of any.
    let size = |class: &Class| class.size.unwrap_or(class.bytes / class.count.max(1)) / 16;
    let is_alone =
        |it: &Class| classes.clone().filter(|other| size(other) == size(it)).count() == 1;
    for new in classes.clone().filter_map(|it| of_class(growth, it).filter(|_| is_alone(it))) {
        let shares_a_site = |it: &&mut Finding| {
            it.kind == FindingKind::Leak && it.sites.iter().any(|site| new.sites.contains(site))
        };
        match findings.iter_mut().find(shares_a_site) {
            Some(known) if known.sites.iter().all(|site| new.sites.contains(site)) => {
                (known.text, known.bytes, known.bytes_per_hour) =
                    (new.text, new.bytes, new.bytes_per_hour);
                let known = [known.clone()];
                growth.explain(&known, &[], findings);
            }
            // It has blocks of other sizes too.
            Some(_) => {}
            None if new.basis == Basis::Bursts => {
                growth.explain(std::slice::from_ref(&new), &[], findings);
                findings.push(new);
            }
            None => {}
        }
    }
}

fn of_class(growth: &Growth, class: &Class) -> Option<Finding> {
    let gained = u64::try_from(class.growth?).ok();
    let gained = gained.filter(|&it| it >= SMALL_LEAK_BYTES && growth.confirms(it))?;
    let has_samples =
        |site: &Site| site.estimate.is_some_and(|it| it.keeps_blocks()) && has_size_of(class, site);
    let all = growth.process.sites.iter().flatten().enumerate();
    let (indexes, sites): (Vec<usize>, Vec<&Site>) = all.filter(|it| has_samples(it.1)).unzip();
    let (largest, frame) = (sites.first()?, sites.first()?.user_frame()?);
    // What a collector has yet to free grows a class too.
    let may_be_garbage = is_managed(largest) && growth.has_collector();
    let is_one_place = sites.iter().all(|it| it.user_frame() == Some(frame));
    if may_be_garbage || !is_one_place || !role(largest).names_a_cause() {
        return None;
    }
    let samples: u64 = sites.iter().filter_map(|it| Some(it.estimate?.samples)).sum();
    Some(Finding {
        kind: FindingKind::Leak,
        text: format!("{} kept about {}.", code::place(frame), growth.amount(gained)),
        category: Some(largest.category.clone()),
        basis: largest.estimate?.basis,
        evidence: Some(format!(
            "The census found that many more {}, and each that the bursts saw stay ({samples}) came from there. A cache that is still filling would look the same.",
            plural(class)
        )),
        advice: Some("Find what keeps these blocks, or the path that does not free them. To be surer, watch for longer.".into()),
        frame: Some(frame.clone()),
        stack: largest.stack.clone(),
        sites: indexes,
        earlier_bytes: None,
        ..growth.leak(gained, class.bytes)
    })
}
