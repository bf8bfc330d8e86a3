//! The findings for Python containers that keep growing.

use std::cmp::Reverse;

use super::growth::Growth;
use crate::model::census::Holder;
use crate::model::code;
use crate::model::finding::{Finding, FindingKind};
use crate::model::findings::leaks::SMALL_LEAK_BYTES;
use crate::model::findings::runtime::is_managed;
use crate::model::scale::human;

const MOST_FINDINGS: usize = 3;
/// In a container this large, a gain of `SLOW_BYTES` is enough: it has been growing for long.
const LARGE_BYTES: u64 = 16 << 20;
const SLOW_BYTES: u64 = 64 << 10;

/// A traced leak that fills one of the containers is taken out of `findings`, and merged.
pub(super) fn find(growth: &Growth, findings: &mut Vec<Finding>) -> Vec<Finding> {
    let mut growing =
        Vec::from_iter(growth.census.holders.iter().filter_map(|it| Some((gain(it)?, it))));
    growing.sort_by_key(|&(gained, _)| Reverse(gained));
    let largest = growing.first().map_or(0, |it| it.0);
    growing.retain(|&(gained, _)| gained >= largest / 10 && growth.confirms(gained));
    growing.truncate(MOST_FINDINGS);

    let mut new = Vec::new();
    for &(gained, holder) in &growing {
        let fills = |finding: &Finding| may_fill(growth, finding, gained, holder);
        let fills_another = |finding: &Finding| {
            growing
                .iter()
                .any(|&(gained, it)| it != holder && may_fill(growth, finding, gained, it))
        };
        let mut places = Vec::from_iter(findings.iter().filter(|it| fills(it)).map(|it| &it.frame));
        places.dedup();
        if places.len() > 1 || findings.iter().any(|it| fills(it) && fills_another(it)) {
            // The leak has a finding, but it is not known which.
            let hint = format!(" It may be held by {}, which grows too.", holder.path);
            let candidates = findings.iter_mut().filter(|it| fills(it));
            candidates.for_each(|it| it.evidence.get_or_insert_default().push_str(&hint));
            continue;
        }
        let traced = findings.extract_if(.., |it| fills(it)).max_by_key(|it| it.bytes);
        new.push(finding(growth, gained, holder, traced));
    }
    new
}

/// A container's bytes are estimated from some of its items, so its length is the better guide.
fn gain(holder: &Holder) -> Option<u64> {
    let (gained, least) = match holder.length_growth {
        Some(items @ 1..) => {
            let bytes = holder.bytes as f64 * items as f64 / holder.length.max(1) as f64;
            (bytes as u64, if holder.bytes >= LARGE_BYTES { SLOW_BYTES } else { SMALL_LEAK_BYTES })
        }
        _ => (u64::try_from(holder.growth?).ok()?, SMALL_LEAK_BYTES.max(holder.bytes / 10)),
    };
    (gained >= least).then_some(gained)
}

/// It is a traced leak of Python's that has the container's rate, or is the container's own table.
fn may_fill(growth: &Growth, finding: &Finding, gained: u64, holder: &Holder) -> bool {
    let sites = growth.sites_of(finding);
    let blocks = sites.iter().filter_map(|it| it.usage.malloc.count).fold(0, u64::saturating_add);
    let is_table = blocks <= 4 && (4..200).contains(&(finding.bytes / holder.length.max(1)));
    let (rate, own_rate) = (finding.bytes_per_hour.unwrap_or(0), growth.per_hour(gained));
    finding.kind == FindingKind::Leak
        && sites.first().is_some_and(|site| is_managed(site))
        && (is_table || rate / 3 <= own_rate && own_rate / 3 <= rate)
}

fn finding(growth: &Growth, gained: u64, holder: &Holder, traced: Option<Finding>) -> Finding {
    let Finding { frame, stack, sites, category, bytes, .. } = traced.unwrap_or_default();
    let gained = gained.max(bytes);
    let filler = frame.as_ref().map(|it| format!("; {} allocates for it", code::place(it)));
    Finding {
        text: format!(
            "{}, a {}, grew by {} to {}{}.",
            holder.path,
            holder.describe(),
            growth.amount(gained),
            human(holder.bytes.max(gained)),
            filler.unwrap_or_default()
        ),
        advice: Some(format!("Find what adds to {}, and bound or empty it.", holder.path)),
        frame,
        stack,
        sites,
        category,
        ..growth.leak(gained, holder.bytes)
    }
}
