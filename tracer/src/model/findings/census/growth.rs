//! What the difference between two censuses says about a process that grows.

use std::time::Duration;

use crate::model::census::{Census, Class, ProfileSite, kind};
use crate::model::code;
use crate::model::finding::{Basis, Finding, FindingKind};
use crate::model::findings::leaks::{SMALL_LEAK_BYTES, amount};
use crate::model::findings::runtime::{Role, role};
use crate::model::findings::trend::Trend;
use crate::model::rate::per_hour;
use crate::model::scale::human;
use crate::model::site::Site;
use crate::model::snapshot::Process;
use crate::model::words::elapsed;

/// Go samples one block in each 512 KB, so less is too few samples.
const LEAST_PROFILED: u64 = 4 << 20;
pub(super) const CACHE_OR_LEAK: &str = "It grew between two censuses, and the process with it. A cache that is still filling would look the same.";

pub(super) struct Growth<'a> {
    pub process: &'a Process,
    pub census: &'a Census,
    duration: Duration,
    /// What the process gained, if it was still rising at the end. Two readings alone cannot tell a
    /// leak from a warm-up or a batch.
    lasting_rise: Option<u64>,
}

impl<'a> Growth<'a> {
    pub fn of(process: &'a Process, census: &'a Census) -> Option<Self> {
        let keeps_rising = |trend: &Trend| {
            let [all, half, quarter] =
                [1, 2, 4].map(|part| trend.tail(trend.duration() / part).lasting_rise());
            trend.rises_steadily() || half >= all / 5 * 2 && quarter >= all / 6
        };
        let trend = Trend::anonymous(process).filter(Trend::is_long_enough).filter(keeps_rising);
        let duration = elapsed(census.growth_since?, census.taken_at);
        Some(Self { process, census, duration, lasting_rise: trend.map(|it| it.lasting_rise()) })
    }

    /// The process kept rising, and by enough to hold these bytes.
    pub fn confirms(&self, bytes: u64) -> bool {
        self.lasting_rise.is_some_and(|rise| rise >= bytes / 3)
    }

    pub fn has_collector(&self) -> bool {
        let has_heap = |kind: &&str| self.census.heap(kind).is_some();
        self.process.jvm.is_some() || [kind::GO, kind::V8].iter().any(has_heap)
    }

    pub fn per_hour(&self, bytes: u64) -> u64 {
        per_hour(bytes, self.duration)
    }

    pub fn amount(&self, bytes: u64) -> String {
        amount(bytes, self.duration, self.per_hour(bytes))
    }

    /// A leak of `gained` bytes in something that holds `held`.
    pub fn leak(&self, gained: u64, held: u64) -> Finding {
        Finding {
            kind: FindingKind::Leak,
            bytes: gained,
            bytes_per_hour: Some(self.per_hour(gained)),
            earlier_bytes: Some(held.saturating_sub(gained)).filter(|&it| it >= SMALL_LEAK_BYTES),
            basis: Basis::Census,
            evidence: Some(CACHE_OR_LEAK.into()),
            ..Finding::default()
        }
    }

    pub fn sites_of(&self, finding: &Finding) -> Vec<&'a Site> {
        let sites = self.process.sites.as_deref().unwrap_or_default();
        finding.sites.iter().filter_map(|&index| sites.get(index)).collect()
    }

    /// The leaks in a runtime's own heap profile, one for each frame of the user's.
    pub fn in_profile(&self) -> Vec<Finding> {
        let frame_of = |site: &'a ProfileSite| Some(&site.stack[code::user_frame(&site.stack)?]);
        let mut places: Vec<(&ProfileSite, i64, u64)> = Vec::new();
        for site in &self.census.sites {
            let same = places.iter().position(|it| frame_of(it.0) == frame_of(site));
            let index = same.unwrap_or(places.len());
            places.resize(places.len().max(index + 1), (site, 0, 0));
            places[index].1 = places[index].1.saturating_add(site.growth.unwrap_or(0));
            places[index].2 = places[index].2.saturating_add(site.bytes);
        }
        let leak = |(site, growth, held): (&'a ProfileSite, i64, u64)| {
            let gained = u64::try_from(growth)
                .ok()
                .filter(|&it| it >= LEAST_PROFILED && self.confirms(it))?;
            let frame = frame_of(site)?;
            let (place, amount) = (code::place(frame), self.amount(gained));
            Some(Finding {
                text: format!("{place} kept {amount}, and holds {} in all.", human(held)),
                basis: Basis::Profile,
                evidence: Some("From the runtime's own sampled profile, which counts only what outlived a collection. A cache that is still filling would look the same.".into()),
                advice: Some("Find what keeps these objects reachable.".into()),
                frame: Some(frame.clone()),
                stack: site.stack.clone(),
                ..self.leak(gained, held)
            })
        };
        places.into_iter().filter_map(leak).collect()
    }

    /// Drops the findings of growth without a cause that `new` accounts for, and names the class
    /// that grew in those that remain. The classes in `traced` have their findings already.
    pub fn explain(&self, new: &[Finding], traced: &[&Class], findings: &mut Vec<Finding>) {
        let explained = new.iter().filter_map(|it| it.bytes_per_hour).fold(0, u64::saturating_add);
        findings.retain_mut(|finding| {
            let extends_a_heap =
                self.sites_of(finding).first().is_some_and(|it| role(it) == Role::Heap);
            let has_no_cause = match finding.kind {
                FindingKind::Unexplained => true,
                FindingKind::Leak => extends_a_heap,
                _ => false,
            };
            let Some(rate) = finding.bytes_per_hour.filter(|_| has_no_cause) else { return true };
            if explained > 0 && explained >= rate / 3 {
                return false;
            }
            if finding.frame.is_none() && explained == 0 {
                self.name_class(finding, rate, traced);
            }
            true
        });
    }

    fn name_class(&self, finding: &mut Finding, rate: u64, traced: &[&Class]) {
        let census = self.census;
        // Blocks that were named otherwise in the first census have not grown their heap.
        let gain = |class: &'a Class| {
            let growth = class.growth.min(census.heap(&class.heap)?.growth)?;
            Some((u64::try_from(growth).ok()?, class))
        };
        let classes =
            census.classes.iter().filter(|it| it.heap != kind::GO && !traced.contains(it));
        let largest = classes.filter_map(gain).max_by_key(|&(gained, it)| (gained, it.is_named()));
        let Some((gained, class)) = largest.filter(|it| self.per_hour(it.0) >= rate / 3) else {
            return;
        };
        // malloc knows a direct buffer only by its size.
        let buffers = census.heap(kind::DIRECT_BUFFERS);
        let buffers = buffers.filter(|it| it.growth.is_some_and(|it| it >= (gained / 2) as i64));
        let (name, held) = match buffers {
            Some(heap) => (heap.title(), heap.used.unwrap_or(0)),
            None => (plural(class), class.bytes),
        };
        let what = format!("mostly in {name}, which now take {}", human(held));
        finding.text = format!("{}, {what}.", finding.text.trim_end_matches('.'));
        finding.basis = Basis::Census;
        if self.confirms(gained) && !self.has_collector() {
            (finding.kind, finding.evidence) = (FindingKind::Leak, Some(CACHE_OR_LEAK.into()));
        }
    }
}

/// `shop::Order objects`, `200-byte blocks`.
pub(super) fn plural(class: &Class) -> String {
    let is_plural = class.name.rsplit_once(' ').is_some_and(|(_, last)| last.ends_with('s'));
    if is_plural || !class.is_named() {
        class.name.clone()
    } else {
        format!("{} objects", class.name)
    }
}
