//! What the samples' weights are multiplied by.
//!
//! Time alone cannot say, since a busy process runs many times slower inside a burst. It gives only
//! a range, and where the heap grows, that growth gives the figure.

use tracer_common::owner::Owner;

use super::pacing::Round;
use crate::tracing::state::mappings::Mappings;

/// No allocation, with its free and the work between them, takes less.
const QUICKEST_CALL_NANOS: f64 = 20.0;
/// How much more of a burst the probes may take than their measured cost, as on a crowded CPU.
const COST_MARGIN: f64 = 3.0;

/// How much the bursts have seen.
#[derive(Default)]
pub struct Coverage {
    pub bursts: u64,
    pub last_burst: u64,
    seen_nanos: u64,
    unseen_nanos: u64,
    cost: u64,
    calls: u64,
    most_threads: usize,
}

/// Two readings of the heap's pages: when each was taken, and the bytes of `Allocator` and `Unknown`.
#[derive(Default)]
pub struct HeapGrowth(Option<[(u64, u64, u64); 2]>);

/// At least, most likely and at most.
#[derive(Clone, Copy)]
pub struct Scale(pub f64, pub f64, pub f64);

impl Scale {
    pub fn exactly(scale: f64) -> Self {
        Self(scale, scale, scale)
    }
}

impl Coverage {
    /// Returns the weight of the round's samples.
    pub fn add(&mut self, round: Round, burst: u64, calls: u64, threads: usize) -> f64 {
        self.bursts += u64::from(std::mem::replace(&mut self.last_burst, burst) != burst);
        (self.seen_nanos, self.unseen_nanos) =
            (self.seen_nanos + round.nanos, self.unseen_nanos + round.gap);
        (self.cost, self.calls) = (self.cost + round.cost, self.calls + calls);
        self.most_threads = self.most_threads.max(threads);
        1.0 + round.gap as f64 / round.nanos.max(1) as f64
    }

    pub fn duration(&self) -> u64 {
        self.seen_nanos + self.unseen_nanos
    }

    pub fn traced_share(&self) -> f64 {
        self.seen_nanos as f64 / self.duration().max(1) as f64
    }

    pub fn scale_by_time(&self) -> Scale {
        let (seen, threads) = (self.seen_nanos.max(1) as f64, self.most_threads.max(1) as f64);
        let in_probes = self.cost as f64 / seen;
        let likely = (1.0 - (in_probes / threads).min(0.9)).recip();
        let by_calls = seen * threads / (self.calls.max(1) as f64 * QUICKEST_CALL_NANOS);
        let most = (1.0 - COST_MARGIN * in_probes).max(0.0).recip().min(by_calls).max(likely);
        // Only the work between the bursts was faster.
        let overall = |slowdown: f64| 1.0 + (slowdown - 1.0) * (1.0 - self.traced_share());
        Scale(1.0, overall(likely), overall(most))
    }
}

impl HeapGrowth {
    pub fn record(&mut self, since: u64, mappings: &Mappings) {
        let Some(resident) = mappings.resident.as_ref().filter(|it| it.arrived > since) else {
            return;
        };
        let [heap, unknown] = [Owner::ALLOCATOR, Owner::UNKNOWN]
            .map(|owner| resident.pages.of_owner(owner))
            .map(|pages| pages.resident + pages.swap + pages.hugetlb());
        let reading = (resident.arrived, heap, unknown);
        self.0.get_or_insert([reading; 2])[1] = reading;
    }

    /// How much of a time lay between the two readings.
    pub fn measured_share_of(&self, nanos: u64) -> f64 {
        let between = self.0.map_or(0, |[first, last]| last.0 - first.0);
        (between as f64 / nanos.max(1) as f64).min(1.0)
    }

    /// At the pace seen so far. Older mappings that proved to be the allocator's are no growth.
    pub fn in_time(&self, nanos: u64) -> f64 {
        let Some([first, last]) = self.0 else { return 0.0 };
        let with_unknown = (last.1 + last.2).saturating_sub(first.1 + first.2);
        let growth = last.1.saturating_sub(first.1).min(with_unknown);
        growth as f64 * nanos as f64 / (last.0 - first.0).max(1) as f64
    }
}
