//! How much time and memory a census may take, and how far it has come.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// How far one step of a census has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// As in "reading glibc's heap".
    pub step: &'static str,
    pub done: u64,
    pub total: u64,
}

/// Every loop whose length the target decides must ask [`Budget::is_spent`] now and then.
pub struct Budget {
    deadline: Instant,
    shared: Rc<Shared>,
}

struct Shared {
    memory_left: Cell<u64>,
    is_cancelled: Cell<bool>,
    observer: Box<dyn Fn(Progress) -> bool>,
}

impl Budget {
    /// `observer` is told of progress, and cancels the census by returning false.
    pub fn new(time: Duration, memory: u64, observer: impl Fn(Progress) -> bool + 'static) -> Self {
        let (memory_left, observer) = (Cell::new(memory), Box::new(observer));
        let shared = Rc::new(Shared { memory_left, is_cancelled: Cell::new(false), observer });
        Self { deadline: Instant::now() + time, shared }
    }

    #[cfg(test)]
    pub fn ample() -> Self {
        Self::new(Duration::from_secs(3600), 1 << 30, |_| true)
    }

    /// A budget with this fraction of the time that is left, and the same memory.
    pub fn share(&self, fraction: f64) -> Self {
        let deadline = Instant::now() + self.time_left().mul_f64(fraction);
        Self { deadline, shared: self.shared.clone() }
    }

    pub fn time_left(&self) -> Duration {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if self.shared.is_cancelled.get() { Duration::ZERO } else { left }
    }

    pub fn is_spent(&self) -> bool {
        self.time_left().is_zero()
    }

    /// Asks for memory for a table that grows with the target. If refused, do without and say so.
    #[must_use]
    pub fn reserve(&self, bytes: u64) -> bool {
        let left = self.shared.memory_left.get().checked_sub(bytes);
        left.inspect(|&left| self.shared.memory_left.set(left)).is_some()
    }

    pub fn release(&self, bytes: u64) {
        self.shared.memory_left.update(|left| left.saturating_add(bytes));
    }

    /// Cheap enough to call for each megabyte.
    pub fn report(&self, step: &'static str, done: u64, total: u64) {
        if !(self.shared.observer)(Progress { step, done, total }) {
            self.shared.is_cancelled.set(true);
        }
    }

    /// How many pieces the next one must stand for, so that the rest fit in the time that is left:
    /// 1 while all can be read. `read` pieces have been read since `began`.
    pub fn stride(&self, began: Instant, read: u64, pieces_left: u64) -> u64 {
        // The first few say little about the pace, and a part of the time is kept in hand.
        if read < 8 {
            return 1;
        }
        let needed = began.elapsed().as_secs_f64() / read as f64 * pieces_left as f64;
        let stride = needed / (self.time_left().as_secs_f64() * 0.9);
        // Exact figures are worth waiting for, in case the slow start was the host's doing.
        if stride < 3.0 && began.elapsed() * 2 < self.time_left() {
            return 1;
        }
        (stride.ceil() as u64).clamp(1, pieces_left.max(1))
    }
}
