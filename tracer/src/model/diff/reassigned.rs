//! Keeps memory that only changed its category from showing as growth.

use super::{CategoryDiff, Pair};
use crate::model::scale::human;
use crate::model::snapshot::{Process, builtin};

/// Counts under `Allocator` in the baseline what has since proved to be the allocator's, and says so.
pub fn rebase(sides: Pair<&Process>, categories: &mut [CategoryDiff]) -> Option<String> {
    let (old, new) = (sides.before, sides.after);
    let moved = new
        .total
        .reassigned
        .filter(|_| (old.pid, old.attached_at) == (new.pid, new.attached_at))?;
    let earlier = old.total.reassigned.unwrap_or_default();
    let position = |name| categories.iter().position(|category| category.name == name);
    let indexes = [position(builtin::UNKNOWN)?, position(builtin::ALLOCATOR)?];
    let [unknown, allocator] = categories.get_disjoint_mut(indexes).ok()?;

    let (from, to) = (&mut unknown.usage.before, &mut allocator.usage.before);
    let reserved = moved.reserved.saturating_sub(earlier.reserved).min(from.mmap.reserved);
    let committed = moved.committed.saturating_sub(earlier.committed).min(from.mmap.committed);
    let shift = |from: &mut u64, to: &mut u64, bytes: u64| {
        (*from, *to) = (from.saturating_sub(bytes), to.saturating_add(bytes));
    };
    shift(&mut from.reserved, &mut to.reserved, reserved);
    shift(&mut from.mmap.reserved, &mut to.mmap.reserved, reserved);
    shift(&mut from.committed, &mut to.committed, committed);
    shift(&mut from.mmap.committed, &mut to.mmap.committed, committed);
    if let (Some(from), Some(to)) = (&mut from.mmap.resident, &mut to.mmap.resident) {
        let left = unknown.usage.after.mmap.resident.unwrap_or(0);
        let resident = from.saturating_sub(left).min(committed);
        shift(from, to, resident);
    }
    (reserved > 0).then(|| {
        format!(
            "{} from before attach proved to be the allocator's; the baseline counts it there too.",
            human(reserved)
        )
    })
}
