//! When the probes go in and come out.
//!
//! A burst is paid for in advance. It goes on for as long as the credit lasts, in rounds of a second
//! at most, so a process that has become quiet is traced without a break again.

use crate::tracing::state::credit::Credit;

const MILLISECOND: u64 = 1_000_000;
/// The process nearly stops during a burst, so this is about the delay that a request can see.
const BURST_COST: f64 = 20e6;
const ROUND_NANOS: u64 = 1000 * MILLISECOND;
/// Frees are watched for this part of a burst after its end, so that the blocks of the work in hand
/// are not taken for survivors.
const TAIL: f64 = 0.125;
const LONGEST_TAIL_NANOS: u64 = 50 * MILLISECOND;
/// Placing probes holds up `fork` on the whole host, so it may take one part in this many of the time.
const REST_PER_PLACING: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Resting,
    Placing,
    Counting,
    /// The round is over. Its survivors are being read, while frees are still seen.
    Tail,
    Removing,
}

/// A round that has just ended.
#[derive(Clone, Copy)]
pub struct Round {
    pub nanos: u64,
    /// The time before it in which no call was seen.
    pub gap: u64,
    pub cost: u64,
}

/// The time, and what the probes have cost up to then.
#[derive(Clone, Copy)]
pub struct Moment {
    pub at: u64,
    pub cost: u64,
}

pub struct Pacing {
    pub stage: Stage,
    /// Of the present burst, from 1.
    pub number: u64,
    /// When the stage began; after a tail, when the round did.
    since: Moment,
    last_round_ended: u64,
    /// What the last placing and the last removal cost the process.
    overhead: (f64, f64),
    not_before: u64,
}

impl Pacing {
    /// For when probes that were counting without a break are on their way out.
    pub fn new(now: Moment) -> Self {
        Self {
            stage: Stage::Removing,
            number: 1,
            since: now,
            last_round_ended: now.at,
            overhead: (0.0, 0.0),
            not_before: now.at,
        }
    }

    pub fn wants_probes(&self) -> bool {
        self.stage == Stage::Placing || self.is_counting()
    }

    pub fn is_counting(&self) -> bool {
        matches!(self.stage, Stage::Counting | Stage::Tail)
    }

    /// `is_reading` while blocks are being read.
    pub fn advance(&mut self, now: Moment, credit: &mut Credit, is_reading: bool) -> Option<Round> {
        let (passed, spent) = (now.at - self.since.at, now.cost.saturating_sub(self.since.cost));
        let (price, reserve) = (self.price(credit), self.reserve(credit));
        credit.limit = 1.25 * price;
        match self.stage {
            Stage::Resting if credit.nanos >= price && now.at >= self.not_before && !is_reading => {
                self.number += 1;
                self.enter(Stage::Placing, now);
            }
            Stage::Counting if credit.nanos <= reserve || passed >= ROUND_NANOS => {
                let gap = self.since.at - std::mem::replace(&mut self.last_round_ended, now.at);
                self.enter(Stage::Tail, now);
                return Some(Round { nanos: passed, gap, cost: spent });
            }
            Stage::Tail if credit.nanos > 2.0 * reserve && !is_reading => {
                self.stage = Stage::Counting
            }
            Stage::Tail if credit.nanos <= 2.0 * reserve => {
                let is_over = spent as f64 >= TAIL * price || passed >= LONGEST_TAIL_NANOS;
                // A reading that hangs must not keep the probes in.
                if is_over && !is_reading || credit.nanos < -price {
                    self.enter(Stage::Removing, now);
                }
            }
            _ => {}
        }
        None
    }

    pub fn on_all_placed(&mut self, now: Moment) {
        if self.stage == Stage::Placing {
            self.overhead.0 = now.cost.saturating_sub(self.since.cost) as f64;
            // A placing that hung must not end the bursts.
            self.not_before = now.at + REST_PER_PLACING * (now.at - self.since.at).min(ROUND_NANOS);
            self.enter(Stage::Counting, now);
        }
    }

    pub fn on_all_removed(&mut self, now: Moment) {
        if self.stage == Stage::Removing {
            self.overhead.1 = now.cost.saturating_sub(self.since.cost) as f64;
            self.enter(Stage::Resting, now);
        }
    }

    pub fn break_off(&mut self, now: Moment) {
        self.enter(Stage::Removing, now);
    }

    /// How soon `advance` must be called, at the latest.
    pub fn delay(&self, now: u64, credit: &Credit) -> Option<u64> {
        match self.stage {
            Stage::Resting => {
                Some(credit.time_up_to(self.price(credit)).max(self.not_before.saturating_sub(now)))
            }
            Stage::Counting => Some(credit.time_down_to(self.reserve(credit))),
            Stage::Tail => Some(credit.time_down_to(2.0 * self.reserve(credit))),
            Stage::Placing | Stage::Removing => None,
        }
    }

    /// The cost of the next burst. It varies, so that bursts do not keep step with a periodic task.
    fn price(&self, credit: &Credit) -> f64 {
        let variation = 0.75 + 0.5 * (self.number as f64 * 0.618).fract();
        let overhead = self.overhead.0 + self.overhead.1;
        (BURST_COST.min(credit.share * 1e9) * variation).max(2.0 * overhead)
    }

    /// What is kept for the end of a burst.
    fn reserve(&self, credit: &Credit) -> f64 {
        (TAIL * self.price(credit) + self.overhead.1).min(self.price(credit) / 3.0)
    }

    fn enter(&mut self, stage: Stage, now: Moment) {
        (self.stage, self.since) = (stage, now);
    }
}
