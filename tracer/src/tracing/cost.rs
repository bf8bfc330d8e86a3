//! What the probes cost a process, in all and over the last second.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tracer_common::book::{Book, Work};

use super::calibrate::Calibration;
use crate::model::snapshot::Cost;

const WINDOW: Duration = Duration::from_secs(1);

pub struct Meter {
    began: Instant,
    mapping_call_nanos: f64,
    pub calibration: Calibration,
    /// The cost so far at each recent reading.
    recent: VecDeque<(Instant, u64)>,
}

impl Meter {
    pub fn new(mapping_call_nanos: f64) -> Self {
        let calibration = Calibration::default();
        Self { began: Instant::now(), mapping_call_nanos, calibration, recent: VecDeque::new() }
    }

    pub fn total(&self, book: &Book) -> Cost {
        let sum = |counter: fn(&Work) -> u64| book.work.iter().map(counter).sum::<u64>();
        let (quick, stepped) = (sum(|it| it.quick_hits), sum(|it| it.stepped_hits));
        let hits = quick as f64 * self.calibration.quick_nanos
            + stepped as f64 * self.calibration.stepped_nanos
            + book.calls_started as f64 * self.mapping_call_nanos;
        let cpu_nanos = hits as u64 + sum(|it| it.walk_nanos);
        Cost {
            probe_hits: quick + stepped + book.calls_started,
            cpu_nanos,
            share_of_core: cpu_nanos as f64 / self.began.elapsed().as_nanos() as f64,
        }
    }

    pub fn restart_window(&mut self, book: &Book) {
        self.recent = [(Instant::now(), self.total(book).cpu_nanos)].into();
    }

    /// The share of one core over the last second. A budget that is spent sooner shows sooner.
    pub fn recent_share(&mut self, book: &Book) -> f64 {
        let (now, nanos) = (Instant::now(), self.total(book).cpu_nanos);
        self.recent.push_back((now, nanos));
        while self.recent.get(1).is_some_and(|&(at, _)| now - at >= WINDOW) {
            self.recent.pop_front();
        }
        let (since, before) = self.recent[0];
        nanos.saturating_sub(before) as f64 / (now - since).max(WINDOW).as_nanos() as f64
    }
}
