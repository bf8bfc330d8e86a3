//! Where the pages of a process are: in RAM or in swap, shared or its own.

use std::collections::HashMap;
use std::iter::Sum;
use std::ops::AddAssign;

use jiff::Timestamp;
use tracer_common::owner::Owner;

use super::address_space::PAGE;
pub use super::footprint::Footprint;
use super::regions::Source;
use super::snapshot::Process;

/// The figures of `smaps` for some mappings, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pages {
    /// Without hugetlb pages, as the kernel counts it.
    pub resident: u64,
    pub pss: u64,
    /// Resident, and mapped by no other process.
    pub private: u64,
    pub private_dirty: u64,
    /// Anonymous pages that a fork left shared.
    pub copy_on_write: u64,
    pub swap: u64,
    pub swap_pss: u64,
    pub lazy_free: u64,
    pub transparent_huge: u64,
    pub private_hugetlb: u64,
    pub shared_hugetlb: u64,
}

impl Pages {
    pub(crate) fn hugetlb(self) -> u64 {
        self.private_hugetlb + self.shared_hugetlb
    }

    /// Applies `combine` to each figure of the two.
    pub(crate) fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            resident: combine(self.resident, other.resident),
            pss: combine(self.pss, other.pss),
            private: combine(self.private, other.private),
            private_dirty: combine(self.private_dirty, other.private_dirty),
            copy_on_write: combine(self.copy_on_write, other.copy_on_write),
            swap: combine(self.swap, other.swap),
            swap_pss: combine(self.swap_pss, other.swap_pss),
            lazy_free: combine(self.lazy_free, other.lazy_free),
            transparent_huge: combine(self.transparent_huge, other.transparent_huge),
            private_hugetlb: combine(self.private_hugetlb, other.private_hugetlb),
            shared_hugetlb: combine(self.shared_hugetlb, other.shared_hugetlb),
        }
    }
}

impl AddAssign for Pages {
    fn add_assign(&mut self, other: Self) {
        *self = self.zip(other, u64::saturating_add);
    }
}

impl Sum for Pages {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, more| sum.zip(more, u64::saturating_add))
    }
}

/// One reading of a process's pages, and what it shows beside the readings before it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Residency {
    pub sources: HashMap<Source, Pages>,
    pub footprint: Footprint,
    pub page_tables: Option<u64>,
    /// Minor page faults since the process began.
    pub faults: u64,
    /// The page faults since the last reading that no copied page explains, in bytes. Faults are read
    /// after the pages, so the next reading may yet show their copies.
    pub spare_faults: u64,
    pub parent_pid: Option<u32>,
    pub title: Option<String>,
}

impl Residency {
    pub fn new(sources: HashMap<Source, Pages>, at: Timestamp) -> Self {
        let total: Pages = sources.values().copied().sum();
        let bytes = total.pss + total.swap_pss + total.private_hugetlb;
        let footprint = Footprint {
            bytes,
            peak_bytes: bytes,
            first_bytes: bytes,
            first_at: at,
            shared_hugetlb: total.shared_hugetlb,
            copy_on_write: total.copy_on_write,
            unshared: 0,
        };
        Self { sources, footprint, ..Self::default() }
    }

    pub fn total(&self) -> Pages {
        self.sources.values().copied().sum()
    }

    pub fn of_owner(&self, owner: Owner) -> Pages {
        self.sources.iter().filter(|(source, _)| source.0 == owner).map(|(_, pages)| *pages).sum()
    }

    pub fn of_source(&self, source: Source) -> Pages {
        self.sources.get(&source).copied().unwrap_or_default()
    }

    /// Carries on the history of `earlier`, the reading of the same program that this one replaces.
    pub fn follow(&mut self, earlier: &Self) {
        let (now, then) = (self.total(), earlier.total());
        let faulted = self.faults.saturating_sub(earlier.faults).saturating_mul(PAGE);
        // A page also becomes private when the other side copies it or exits, but with no fault here.
        let copied = (then.copy_on_write.saturating_sub(now.copy_on_write))
            .min(now.private_dirty.saturating_sub(then.private_dirty))
            .min(faulted.saturating_add(earlier.spare_faults));
        let touched = now.resident.saturating_sub(then.resident);
        self.spare_faults = faulted.saturating_sub(copied + touched);
        let (new, old) = (&mut self.footprint, earlier.footprint);
        (new.first_bytes, new.first_at) = (old.first_bytes, old.first_at);
        new.peak_bytes = new.peak_bytes.max(old.peak_bytes);
        // Once nothing is shared, the other side has gone, and its half of each copy with it.
        new.unshared = match now.copy_on_write {
            0 => 0,
            _ => (old.unshared + copied).min(now.private_dirty + now.swap),
        };
    }

    /// Adds the figures of the process as a whole. Its `total` must be in place.
    pub fn describe(&self, process: &mut Process) {
        process.total.page_tables = self.page_tables;
        process.footprint = Some(self.footprint);
        process.parent_pid = process.parent_pid.or(self.parent_pid);
        process.title.clone_from(&self.title);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is unshared after readings of shared pages, private pages and faults so far.
    fn unshared(readings: &[(u64, u64, u64)]) -> u64 {
        let readings = readings.iter().map(|&(shared, private, faults)| {
            let (copy_on_write, private_dirty) = (shared * PAGE, private * PAGE);
            let pages = Pages { copy_on_write, private_dirty, ..Pages::default() };
            let sources = HashMap::from([((Owner::UNKNOWN, 0), pages)]);
            Residency { faults, ..Residency::new(sources, Timestamp::UNIX_EPOCH) }
        });
        let last = readings.reduce(|earlier, mut later| {
            later.follow(&earlier);
            later
        });
        last.unwrap().footprint.unshared / PAGE
    }

    #[test]
    fn only_the_process_that_writes_has_unshared_pages() {
        assert_eq!(unshared(&[(100, 0, 0), (70, 30, 30), (20, 80, 80)]), 80);
        assert_eq!(unshared(&[(100, 0, 0), (70, 30, 50), (20, 80, 80)]), 80, "a torn reading");
        assert_eq!(unshared(&[(100, 0, 0), (20, 80, 0)]), 0, "the other side wrote");
        assert_eq!(unshared(&[(100, 0, 0), (100, 80, 80)]), 0, "new memory");
        assert_eq!(unshared(&[(100, 0, 0), (20, 0, 500)]), 0, "it was unmapped");
        assert_eq!(unshared(&[(0, 100, 0), (100, 0, 0), (60, 40, 40), (0, 100, 90)]), 0);
    }
}
