//! What the probes cost a process, in all and over the last second.

use std::collections::VecDeque;

use tracer_common::book::{Book, Work};

use crate::model::snapshot::Cost;
use crate::tracing::settings::Calibration;

const WINDOW_NANOS: u64 = 1_000_000_000;

/// About what the look at one page fault costs. It is too little to measure beside the fault itself.
const FAULT_NANOS: u64 = 150;

pub fn fault_nanos(book: &Book) -> u64 {
    book.work.iter().map(|it| it.faults).sum::<u64>() * FAULT_NANOS
}

pub struct Meter {
    /// When probes were last about to be placed, or else the tracing began, and the cost by then.
    began: (u64, u64),
    mapping_call_nanos: f64,
    calibration: Calibration,
    /// The time of each recent reading, and the cost up to then.
    recent: VecDeque<(u64, u64)>,
}

impl Meter {
    pub fn new(now: u64, mapping_call_nanos: f64) -> Self {
        let (calibration, recent) = Default::default();
        Self { began: (now, 0), mapping_call_nanos, calibration, recent }
    }

    pub fn total(&self, now: u64, book: &Book) -> Cost {
        let sum = |counter: fn(&Work) -> u64| book.work.iter().map(counter).sum::<u64>();
        let (quick, stepped) = (sum(|it| it.quick_hits), sum(|it| it.stepped_hits));
        let hits = quick as f64 * self.calibration.quick_nanos
            + stepped as f64 * self.calibration.stepped_nanos
            + book.calls_started as f64 * self.mapping_call_nanos;
        let cpu_nanos = hits as u64 + fault_nanos(book) + sum(|it| it.walk_nanos);
        let (since, before) = self.began;
        Cost {
            probe_hits: quick + stepped + book.calls_started,
            cpu_nanos,
            share_of_core: cpu_nanos.saturating_sub(before) as f64 / (now - since).max(1) as f64,
        }
    }

    /// For when probes are about to be placed.
    pub fn restart_window(&mut self, now: u64, book: &Book, calibration: Calibration) {
        self.calibration = calibration;
        self.began = (now, self.total(now, book).cpu_nanos);
        self.recent = [self.began].into();
    }

    /// The share of one core over the last second. A budget that is spent sooner shows sooner.
    pub fn recent_share(&mut self, now: u64, book: &Book) -> f64 {
        let nanos = self.total(now, book).cpu_nanos;
        self.recent.push_back((now, nanos));
        while self.recent.get(1).is_some_and(|&(at, _)| now - at >= WINDOW_NANOS) {
            self.recent.pop_front();
        }
        let (since, before) = self.recent[0];
        nanos.saturating_sub(before) as f64 / (now - since).max(WINDOW_NANOS) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_watch_without_probes_does_not_dilute_their_share() {
        const WEEK: u64 = 7 * 86_400 * WINDOW_NANOS;
        let (mut meter, mut book) = (Meter::new(0, 0.0), Book::default());
        meter.restart_window(WEEK, &book, Calibration::default());
        book.work[0].walk_nanos = WINDOW_NANOS;
        assert_eq!(meter.total(WEEK + 4 * WINDOW_NANOS, &book).share_of_core, 0.25);
    }
}
