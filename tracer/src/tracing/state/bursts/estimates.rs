//! Each site's figures, from the best evidence that there is: bursts, runs of faults, or single ones.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use tracer_common::limits::PAGES_IN_A_RUN;

use super::faults::Faults;
use super::held::{Held, mark_remnants, mark_replacing_sites};
use super::samples::Samples;
use super::scale::{Coverage, Scale};
use super::sizes::SizeClasses;
use crate::model::address_space::PAGE;
use crate::model::estimate::Estimate;
use crate::model::finding::Basis;
use crate::model::regions::Source;
use crate::tracing::stack::Stack;
use crate::tracing::state::counted::Counted;

const LEAST_GROWTH: f64 = (1 << 20) as f64;
/// With this many samples of large blocks, the bursts are better evidence than page faults.
const ENOUGH_LARGE_SAMPLES: u64 = 8;
/// How many times larger than its run of page faults a block may be.
const MOST_BEYOND_A_RUN: f64 = 4.0;
/// The faults that blocks up to this size cause fall on other code.
const SMALL_BLOCK: f64 = 256.0;

pub struct Evidence<'a> {
    pub samples: &'a Samples,
    /// By site number.
    pub stacks: &'a HashMap<u64, Arc<Stack>>,
    pub sizes: &'a SizeClasses,
    pub coverage: &'a Coverage,
    pub faults: Option<&'a Faults>,
    /// The time that the bursts stand for.
    pub during: Range<u64>,
    pub now: u64,
    /// What the heap's pages gained in that time.
    pub growth: f64,
    /// The part of `growth` that was measured. The rest is extrapolated.
    pub measured_share: f64,
    /// The size of the allocator's mappings, which the figures cannot exceed.
    pub heap_bytes: u64,
}

type Sites = HashMap<Source, Held>;

impl Evidence<'_> {
    /// The sites, and whether those of the bursts were scaled to the heap's growth.
    pub fn sites(&self) -> (Vec<Counted<'static>>, bool) {
        let mut blocks = self.held(self.samples, Basis::Bursts, self.during.clone());
        mark_replacing_sites(&mut blocks, self.samples, self.sizes);
        mark_remnants(&mut blocks, self.growth >= LEAST_GROWTH);

        let is_large = |it: &Held| {
            it.estimate.keeps_blocks() && it.bytes > it.blocks * (PAGES_IN_A_RUN * PAGE) as f64
        };
        let large: u64 =
            blocks.values().filter(|it| is_large(it)).map(|it| it.estimate.samples).sum();
        let misses_large = large < ENOUGH_LARGE_SAMPLES && self.coverage.traced_share() < 0.5;
        let faults = self.faults.filter(|it| it.is_on() && misses_large);
        let (mut sites, mut growth) = (Vec::new(), self.growth);
        if let Some(faults) = faults {
            blocks.retain(|_, it| !is_large(it));
            let runs = self.held(&faults.samples, Basis::Faults, faults.since..self.now);
            let in_runs =
                runs.values().map(|it| it.bytes).sum::<f64>() * self.share_of_time(faults);
            // A block may also lie in pages that other blocks had touched.
            let most = (growth / in_runs.max(1.0)).clamp(1.0, MOST_BEYOND_A_RUN);
            growth -= in_runs;
            sites.extend(self.counted(runs, &faults.samples, Scale(1.0, 1.0, most)));
        }

        let to_growth = scale_to(growth, &mut blocks, self.coverage)
            .map(|scale| Scale(scale * self.measured_share, scale, scale));
        if let Some(faults) = faults.filter(|_| to_growth.is_none()) {
            sites.extend(self.first_to_write(faults, growth, &blocks));
        }
        let of_faults: u64 = sites.iter().filter_map(|it| it.usage.malloc.bytes).sum();
        let believed = blocks.values().filter(|it| !it.estimate.survivors.is_replacing);
        let room = self.heap_bytes.saturating_sub(of_faults) as f64
            / believed.map(|it| it.bytes).sum::<f64>().max(1.0);
        let Scale(least, likely, most) = to_growth.unwrap_or(self.coverage.scale_by_time());
        let scale = Scale(least.min(room), likely.min(room), most.min(room));
        sites.extend(self.counted(blocks, self.samples, scale));
        (sites, to_growth.is_some())
    }

    /// The site that first wrote to most of the new pages, where that is fair evidence: each page
    /// has blocks of one size, and the bursts would have caught small ones but hold too few.
    pub fn first_to_write(
        &self,
        faults: &Faults,
        growth: f64,
        blocks: &Sites,
    ) -> Option<Counted<'static>> {
        let Scale(_, _, most) = self.coverage.scale_by_time();
        let small_samples = growth / SMALL_BLOCK * self.coverage.traced_share() / most;
        if self.sizes.has_headers || growth < LEAST_GROWTH || small_samples < 3.0 {
            return None;
        }
        // They count before they have a verdict, and even if they seem to replace older ones.
        let small = blocks.values().filter(|it| it.bytes <= it.blocks * SMALL_BLOCK);
        if small.map(|it| it.footprint).sum::<f64>() * most > growth / 4.0 {
            return None;
        }
        let pages = self.held(&faults.pages, Basis::Faults, faults.since..self.now);
        let all: f64 = pages.values().map(|it| it.bytes).sum();
        // Far more faults than growth are of pages that are given back again.
        let scale = growth / (all * self.share_of_time(faults));
        let (source, chief) = pages.into_iter().find(|(_, it)| it.bytes > 0.7 * all)?;
        let site = &faults.pages.sites[&source];
        ((0.7..1.3).contains(&scale) && !self.allocates_more_than(source, 2.0 * growth))
            .then(|| chief.counted(source, site, Scale::exactly(scale), self.heap_bytes))
    }

    /// Whether the bursts saw the code of a page fault allocate that much. Code that churns blocks of
    /// one size takes the allocator's new pages first, whoever leaks blocks of that size.
    fn allocates_more_than(&self, writer: Source, bytes: f64) -> bool {
        let Some(fault) = self.stacks.get(&writer.1) else { return false };
        let is_writer = |number| self.stacks.get(number).is_some_and(|it| fault.has_callers_of(it));
        let sites = self.samples.sites.iter().filter(|(source, _)| is_writer(&source.1));
        sites.map(|(_, site)| site.allocated.0).sum::<f64>() > bytes
    }

    /// The faults are watched for a little longer than the bursts stand for.
    fn share_of_time(&self, faults: &Faults) -> f64 {
        (self.during.end - self.during.start) as f64
            / self.now.saturating_sub(faults.since).max(1) as f64
    }

    fn held(&self, samples: &Samples, basis: Basis, during: Range<u64>) -> Sites {
        let is_new = |address| self.faults.filter(|it| it.is_on()).map(|it| it.is_new(address));
        Held::of(samples, basis, during, self.sizes, is_new)
    }

    fn counted(&self, sites: Sites, samples: &Samples, scale: Scale) -> Vec<Counted<'static>> {
        let counted = |(source, held): (Source, Held)| {
            held.counted(source, &samples.sites[&source], scale, self.heap_bytes)
        };
        sites.into_iter().map(counted).collect()
    }
}

/// None if the heap has not grown, or not by an amount that these samples could stand for.
fn scale_to(growth: f64, all: &mut Sites, coverage: &Coverage) -> Option<f64> {
    let kept = || all.values().filter(|it| it.estimate.keeps_blocks());
    let together = kept().map(|it| it.estimate).reduce(Estimate::plus)?;
    let (bytes, variance) =
        kept().fold((0.0, 0.0), |sum, it| (sum.0 + it.bytes, sum.1 + it.variance));
    let chance = 1.0 + 3.0 * variance.sqrt() / bytes.max(1.0);
    let scale = growth / kept().map(|it| it.footprint).sum::<f64>();
    let Scale(least, _, most) = coverage.scale_by_time();
    if growth < LEAST_GROWTH || !(least / chance..=most * chance).contains(&scale) {
        return None;
    }
    let chief = all.values_mut().find(|it| it.estimate.keeps_blocks() && it.bytes > bytes / 2.0);
    let chief_gains = chief.is_some_and(|it| {
        it.estimate.survivors.fills_new_pages = it.in_new_pages;
        it.estimate.gains_for().is_some()
    });
    (chief_gains || together.gains_for().is_some()).then_some(scale)
}
