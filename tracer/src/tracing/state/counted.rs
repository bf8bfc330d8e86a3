//! The figures of one site before it is judged, and summing those of sites that have equal stacks.

use std::borrow::Cow;

use crate::model::estimate::Estimate;
use crate::model::floors::Floors;
use crate::model::regions::Source;
use crate::model::site::SiteKind;
use crate::model::usage::Usage;

/// What the kernel or the regions have counted for one site.
pub struct Counted<'a> {
    pub kind: SiteKind,
    pub source: Source,
    pub usage: Usage,
    /// The peak in `usage` is a size that the site is known to have had. It never passed this one.
    pub peak_at_most: u64,
    pub bytes_at_peak: u64,
    pub floors: Option<Cow<'a, Floors>>,
    /// Changes smaller than this may come from sampling.
    pub noise: u64,
    pub estimate: Option<Estimate>,
}

impl Counted<'_> {
    pub fn peak(&self) -> u64 {
        self.usage.malloc.peak_bytes.unwrap_or(self.usage.mmap.peak_committed)
    }

    /// Several sites of one kind as one, under the first one's source.
    pub fn sum(mut parts: Vec<Self>) -> Option<Self> {
        if parts.len() < 2 {
            return parts.pop();
        }
        let floors = Floors::sum(&Vec::from_iter(parts.iter().flat_map(|it| it.floors.as_deref())));
        let highest = parts.iter().max_by_key(|it| it.peak())?;
        let highest = (highest.peak(), highest.usage.malloc.peak_count);
        let mut sum = parts.into_iter().reduce(|mut sum, part| {
            sum.add(&part);
            sum
        })?;
        // Peaks do not add up, so only the moments at which every part's size is known count.
        let now = (sum.kind.live_bytes(&sum.usage), sum.usage.malloc.count);
        let (peak, count) = highest.max(now).max((sum.bytes_at_peak, None));
        match sum.kind {
            SiteKind::Mmap => sum.usage.mmap.peak_committed = peak,
            SiteKind::Malloc => {
                (sum.usage.malloc.peak_bytes, sum.usage.malloc.peak_count) = (Some(peak), count);
            }
        }
        Some(Self { floors: floors.map(Cow::Owned), ..sum })
    }

    fn add(&mut self, other: &Self) {
        self.usage.add_current(&other.usage);
        self.estimate = self.estimate.zip(other.estimate).map(|(sum, more)| sum.plus(more));
        self.peak_at_most = self.peak_at_most.saturating_add(other.peak_at_most);
        self.bytes_at_peak = self.bytes_at_peak.saturating_add(other.bytes_at_peak);
        let (own, other) = (&mut self.usage.mmap, other.usage.mmap);
        for (sum, more) in [
            (&mut own.resident, other.resident),
            (&mut own.pss, other.pss),
            (&mut own.private_dirty, other.private_dirty),
            (&mut own.swap, other.swap),
            (&mut own.lazy_free, other.lazy_free),
            (&mut own.huge, other.huge),
            (&mut own.hugetlb, other.hugetlb),
        ] {
            *sum = sum.zip(more).map(|(sum, more)| sum.saturating_add(more));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tracer_common::owner::Owner;

    use super::*;
    use crate::model::site::Verdict;
    use crate::model::usage::Malloc;

    /// A site of 10-byte blocks that held `live(tick)` bytes during each of 40 ticks.
    fn site(live: impl Fn(u64) -> u64) -> Counted<'static> {
        let mut floors = Floors::starting_at(0);
        (0..40).for_each(|tick| floors.push(live(tick), live(tick)));
        let (bytes, peak) = (live(39), (0..40).map(&live).max().unwrap());
        let [bytes, count, peak_bytes, peak_count] = [bytes, bytes / 10, peak, peak / 10].map(Some);
        let malloc = Malloc { bytes, count, peak_bytes, peak_count, ..Malloc::ZERO };
        Counted {
            kind: SiteKind::Malloc,
            source: (Owner::UNKNOWN, 1),
            usage: Usage { malloc, ..Usage::default() },
            peak_at_most: peak,
            bytes_at_peak: 0,
            floors: Some(Cow::Owned(floors)),
            noise: 0,
            estimate: None,
        }
    }

    fn verdict(site: &Counted) -> Verdict {
        site.floors.as_ref().unwrap().judge(Duration::from_secs(1), 0).verdict
    }

    #[test]
    fn a_leak_that_was_recompiled_is_one_leak_with_an_exact_peak() {
        let before = site(|tick| tick.min(25) * 100);
        assert_eq!(verdict(&before), Verdict::Steady);
        let sum = Counted::sum(vec![before, site(|tick| tick.saturating_sub(25) * 100)]).unwrap();
        assert_eq!(verdict(&sum), Verdict::Leak);
        assert_eq!((sum.usage.malloc.bytes, sum.usage.malloc.peak_count), (Some(3900), Some(390)));
        assert_eq!((sum.peak(), sum.peak_at_most), (3900, 3900));
    }

    #[test]
    fn a_cache_that_moves_to_new_code_is_no_leak_and_its_peak_is_only_bounded() {
        let parts = vec![site(|tick| 4000 - tick * 100), site(|tick| tick * 100)];
        assert_eq!(verdict(&parts[1]), Verdict::Leak);
        let sum = Counted::sum(parts).unwrap();
        assert_eq!(verdict(&sum), Verdict::Steady);
        assert_eq!((sum.peak(), sum.peak_at_most), (4000, 7900));
    }
}
