//! The finding for the blocks that nothing points to.

use std::cmp::Reverse;

use super::growth::{Growth, plural};
use crate::model::census::{Census, Class};
use crate::model::finding::{Basis, Finding, FindingKind};
use crate::model::findings::leaks::SMALL_LEAK_BYTES;
use crate::model::scale::human;
use crate::model::snapshot::builtin;

/// The classes in `traced` have their findings already.
pub(super) fn find(census: &Census, traced: &[&Class], growth: Option<&Growth>) -> Option<Finding> {
    let classes = census.classes.iter().filter(|class| !traced.contains(class));
    let mut lost = Vec::from_iter(classes.filter_map(|it| Some((it.unreachable_bytes?, it))));
    lost.sort_by_key(|&(bytes, _)| Reverse(bytes));
    let bytes = lost.iter().map(|it| it.0).fold(0, u64::saturating_add);
    let &(_, largest) = lost.first().filter(|_| bytes >= SMALL_LEAK_BYTES)?;

    let named = lost.iter().take(3).filter(|it| it.0 >= bytes / 10 || it.1 == largest);
    let named =
        Vec::from_iter(named.map(|&(bytes, it)| format!("{} of {}", human(bytes), plural(it))));
    // What a class gained may be in use, unless nearly all of the class is lost.
    let growing = lost.iter().filter(|(lost, class)| *lost >= class.bytes / 10 * 9);
    let gained =
        growing.filter_map(|it| u64::try_from(it.1.growth?).ok()).fold(0, u64::saturating_add);
    let growth = growth.filter(|_| gained >= 64 << 10);
    let pace = growth.map(|it| format!("; they grew by {}", it.amount(gained)));
    let advice = match largest.is_named() {
        true => format!("Find where {} are made and not deleted.", plural(largest)),
        false => "Find the code that allocates this size.".into(),
    };
    Some(Finding {
        kind: FindingKind::Leak,
        text: format!(
            "Nothing points to {} of malloc's blocks: {}{}.",
            human(bytes),
            named.join(", "),
            pace.unwrap_or_default()
        ),
        bytes,
        bytes_per_hour: growth.map(|it| it.per_hour(gained)),
        category: Some(builtin::ALLOCATOR.into()),
        basis: Basis::Census,
        evidence: Some("Repeated searches of all its memory and registers found no pointer to them. A program that disguises its pointers would look the same.".into()),
        advice: Some(format!("{advice} A trace at `--level detail` while it leaks names the line.")),
        ..Finding::default()
    })
}
