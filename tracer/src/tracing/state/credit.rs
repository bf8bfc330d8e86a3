//! A budget, kept as CPU time that the probes may still spend.

const SECOND: f64 = 1e9;
/// A process starts with this many seconds' worth, and can save up to this many for a busy moment.
const ADVANCE_SECONDS: f64 = 1.0;
const SAVED_SECONDS: f64 = 10.0;

pub struct Credit {
    /// Of one core.
    pub share: f64,
    pub nanos: f64,
    /// The most that can be saved.
    pub limit: f64,
    /// The time of the last update, and the cost up to then.
    last: (u64, u64),
    /// The share of a core that was spent between the last two updates.
    pace: f64,
}

impl Credit {
    pub fn new(share: f64, now: u64, cost: u64) -> Self {
        let [nanos, limit] = [ADVANCE_SECONDS, SAVED_SECONDS].map(|it| it * SECOND * share);
        Self { share, nanos, limit, last: (now, cost), pace: 0.0 }
    }

    /// `cost` is all that the probes have cost so far.
    pub fn update(&mut self, now: u64, cost: u64) {
        let (then, before) = std::mem::replace(&mut self.last, (now, cost));
        let (passed, spent) = (now.saturating_sub(then) as f64, cost.saturating_sub(before) as f64);
        self.nanos = (self.nanos + passed * self.share - spent).min(self.limit);
        self.pace = spent / passed.max(1e5);
    }

    /// It is in debt for a second, so the next update finds it spent too.
    pub fn spend_all(&mut self) {
        self.nanos = self.nanos.min(-SECOND * self.share);
    }

    pub fn repay_advance(&mut self) {
        self.nanos -= ADVANCE_SECONDS * SECOND * self.share;
    }

    /// How soon the credit could be down to `nanos`, if the process did nothing but allocate.
    pub fn time_down_to(&self, nanos: f64) -> u64 {
        ((self.nanos - nanos) / self.pace.max(1.0)) as u64
    }

    /// How soon the credit will be up to `nanos`, if nothing is spent.
    pub fn time_up_to(&self, nanos: f64) -> u64 {
        ((nanos - self.nanos) / self.share) as u64
    }
}
