//! What each site holds of the samples that are alive.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use super::samples::{Samples, SiteRecord};
use super::scale::Scale;
use super::sizes::SizeClasses;
use crate::model::estimate::{Estimate, PERIODS};
use crate::model::finding::Basis;
use crate::model::regions::Source;
use crate::model::site::SiteKind;
use crate::model::usage::{Malloc, Usage};
use crate::tracing::state::counted::Counted;

/// The samples of one site that are alive.
#[derive(Default)]
pub struct Held {
    pub estimate: Estimate,
    /// These three have each sample's weight.
    pub bytes: f64,
    pub blocks: f64,
    pub footprint: f64,
    /// The sum of the squares of each sample's `bytes`.
    pub variance: f64,
    seen_bytes: u64,
    /// All lie where the heap was seen to gain pages.
    pub in_new_pages: bool,
    /// Without weights.
    by_class: HashMap<u32, f64>,
}

impl Held {
    /// Of the samples that were taken `during` this time. `is_new` is None if faults are not watched.
    pub fn of(
        samples: &Samples,
        basis: Basis,
        during: Range<u64>,
        sizes: &SizeClasses,
        is_new: impl Fn(u64) -> Option<bool>,
    ) -> HashMap<Source, Self> {
        let duration = during.end.saturating_sub(during.start).max(1);
        let mut all = HashMap::<Source, Held>::new();
        for (&address, sample) in samples.alive() {
            let held = all.entry(sample.source).or_default();
            let blocks = sample.copies * sample.weight;
            (held.bytes, held.blocks) = (held.bytes + sample.bytes(), held.blocks + blocks);
            held.footprint += sizes.footprint(sample.size) as f64 * blocks;
            // A block that was sure to be seen adds no error.
            held.variance += sample.bytes().powi(2) * (1.0 - blocks.recip());
            held.seen_bytes += sample.size;
            let is_first = held.estimate.samples == 0;
            held.in_new_pages = (is_first || held.in_new_pages) && is_new(address) == Some(true);
            *held.by_class.entry(sizes.class_of(sample.size)).or_default() += sample.copies;
            held.estimate.samples += 1;
            let survivors = &mut held.estimate.survivors;
            survivors.in_old_pages += u64::from(is_new(address) == Some(false));
            let end = sample.born.saturating_sub(during.start);
            let start = end.saturating_sub(sample.span);
            let part = |at: f64, parts: u32| {
                ((at / duration as f64 * f64::from(parts)) as u32).min(parts - 1)
            };
            survivors.periods |= 1 << part(end as f64, PERIODS);
            // The samples of one burst are spread evenly over the time that it stands for.
            let spread = (held.estimate.samples as f64 * 0.618).fract() * sample.span as f64;
            survivors.by_third[part(start as f64 + spread, 3) as usize] += 1;
            survivors.reach =
                survivors.reach.max(Duration::from_nanos(duration.saturating_sub(start)));
        }
        for (source, site) in &samples.sites {
            let held = all.entry(*source).or_default();
            held.estimate.basis = basis;
            held.estimate.survivors.duration = Duration::from_nanos(duration);
            held.estimate.survivors.died = site.died;
        }
        all
    }

    pub fn counted(
        self,
        source: Source,
        site: &SiteRecord,
        scale: Scale,
        most_bytes: u64,
    ) -> Counted<'static> {
        let Scale(least, likely, most) = scale;
        let error = 2.0 * self.variance.sqrt();
        // In whole blocks, since a census knows the site's class by their mean size.
        let mut count = (self.blocks * likely).ceil() as u64;
        let mut bytes = (count as f64 * self.bytes / self.blocks.max(1.0)).round() as u64;
        let mut estimate = Estimate {
            low_bytes: (((self.bytes - error) * least) as u64).max(self.seen_bytes).min(bytes),
            high_bytes: (((self.bytes + error) * most) as u64).min(most_bytes).max(bytes),
            ..self.estimate
        };
        let is_believed = !estimate.survivors.is_replacing;
        if !is_believed {
            (bytes, count, estimate.low_bytes) = (self.seen_bytes, estimate.samples, 0);
            estimate.high_bytes = estimate.high_bytes.min(most_bytes);
        }
        let peak =
            if is_believed { bytes.max((site.peak_bytes as f64 * likely) as u64) } else { bytes };
        let malloc = Malloc {
            bytes: Some(bytes),
            count: Some(count),
            peak_bytes: Some(peak),
            peak_count: None,
            allocations: Some(((site.allocated.1 * likely) as u64).max(count)),
            allocated_bytes: Some(((site.allocated.0 * likely) as u64).max(bytes)),
        };
        let floors = site.floors.as_ref().filter(|_| is_believed);
        Counted {
            kind: SiteKind::Malloc,
            source,
            usage: Usage { malloc, ..Usage::default() },
            peak_at_most: u64::MAX,
            bytes_at_peak: 0,
            floors: floors.map(|it| Cow::Owned(it.scaled(likely))),
            noise: 0,
            estimate: Some(estimate),
        }
    }
}

/// A few freed blocks in a hundred read the same for good, as when they lie in the unwritten part of
/// a later block. So a site that keeps hardly more is believed only if it best explains a growing heap.
pub fn mark_remnants(all: &mut HashMap<Source, Held>, heap_grows: bool) {
    const MOST_DEATHS_A_SURVIVOR: u64 = 10;
    let kept: f64 = all.values().filter(|it| it.estimate.keeps_blocks()).map(|it| it.bytes).sum();
    for Held { estimate, bytes, .. } in all.values_mut().filter(|it| it.estimate.keeps_blocks()) {
        let keeps_few = estimate.survivors.died > MOST_DEATHS_A_SURVIVOR * estimate.samples;
        estimate.survivors.is_replacing |= keeps_few && !(heap_grows && *bytes > kept / 2.0);
    }
}

/// Marks the sites whose blocks only seem to stay.
pub fn mark_replacing_sites(
    all: &mut HashMap<Source, Held>,
    samples: &Samples,
    sizes: &SizeClasses,
) {
    let mut alive = HashMap::<u32, f64>::new();
    for (source, Held { estimate, by_class, .. }) in all.iter_mut() {
        let seen_again = samples.sites[source].seen_again;
        estimate.survivors.is_replacing = seen_again >= (estimate.samples / 100).max(2);
        for (&class, &count) in by_class.iter().filter(|_| !estimate.survivors.is_replacing) {
            *alive.entry(class).or_default() += count;
        }
    }
    for Held { estimate, by_class, .. } in all.values_mut() {
        let excess = |class| alive.get(class).map_or(0.0, |&alive| sizes.excess(*class, alive));
        let doubtful: f64 = by_class.iter().map(|(class, count)| count.min(excess(class))).sum();
        estimate.survivors.is_replacing |= doubtful > by_class.values().sum::<f64>() / 2.0;
    }
}
