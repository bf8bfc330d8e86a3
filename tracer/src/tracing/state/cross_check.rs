//! A check on the heap probes that needs no knowledge of why they might be blind: an allocator that
//! keeps taking memory from the kernel is serving calls, so the probes must be counting some.

/// One call makes fewer mapping calls than this, and so does an allocator's own housekeeping.
const SUSPECT_STEPS: u64 = 6;
const SUSPECT_BYTES: u64 = 2 << 20;

pub struct CrossCheck {
    allocations: u64,
    /// When that count was known. It covers earlier mapping calls, whose events may be yet to come.
    counted_at: u64,
    /// The allocator's mapping calls that added memory, since `allocations` last changed.
    steps: u64,
    /// What its mappings have gained in that time, net.
    bytes: i64,
}

impl CrossCheck {
    pub fn starting_at(now: u64) -> Self {
        Self { allocations: 0, counted_at: now, steps: 0, bytes: 0 }
    }

    /// A mapping call of the allocator changed its committed bytes by this much.
    pub fn on_allocator_change(&mut self, at: u64, bytes: i64) {
        if at >= self.counted_at {
            self.steps += u64::from(bytes > 0);
            self.bytes = self.bytes.saturating_add(bytes);
        }
    }

    /// Takes the count of all allocations so far. True if memory has just been proved to be missed.
    pub fn finds_growth_unseen(&mut self, now: u64, allocations: u64) -> bool {
        let counted_none = allocations == self.allocations;
        let grew = self.steps >= SUSPECT_STEPS && self.bytes >= SUSPECT_BYTES as i64;
        if grew || !counted_none {
            *self = Self { allocations, ..Self::starting_at(now) };
        }
        grew && counted_none
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(changes: &[i64], allocations: u64) -> bool {
        let mut check = CrossCheck::starting_at(0);
        changes.iter().for_each(|&bytes| check.on_allocator_change(1, bytes << 20));
        check.finds_growth_unseen(2, allocations)
    }

    #[test]
    fn only_repeated_net_growth_without_any_allocation_is_suspect() {
        assert!(after(&[1; 6], 0));
        assert!(!after(&[1; 6], 1));
        assert!(!after(&[1024], 0), "one large call may still be in progress");
        assert!(!after(&[1, -1].repeat(6), 0));
    }

    #[test]
    fn growth_whose_events_come_after_its_allocations_were_counted_is_not_suspect() {
        let mut check = CrossCheck::starting_at(0);
        assert!(!check.finds_growth_unseen(10, 6));
        (1..=6).for_each(|at| check.on_allocator_change(at, 1 << 20));
        assert!(!check.finds_growth_unseen(20, 6));
    }
}
