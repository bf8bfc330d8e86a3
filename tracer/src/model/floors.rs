//! The least and the most that a site held over time.

use std::time::Duration;

/// Neighbouring spans merge beyond this many.
pub(crate) const MAX_SPANS: usize = 32;

/// A site's floors, with the length of their ticks.
#[derive(Clone, Debug, PartialEq)]
pub struct FloorHistory {
    pub floors: Floors,
    pub tick: Duration,
}

/// The history of one site, in bounded memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Floors {
    pub(crate) next_tick: u64,
    pub(crate) first_tick: u64,
    /// Ticks in a span.
    pub(crate) stride: u64,
    pub(crate) spans: Vec<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Span {
    pub(crate) floor: u64,
    /// The most that was live at the end of a tick.
    pub(crate) high: u64,
}

impl Span {
    pub(crate) fn merge(self, other: Self) -> Self {
        Self { floor: self.floor.min(other.floor), high: self.high.max(other.high) }
    }

    pub(crate) fn over(spans: &[Self]) -> Self {
        spans.iter().fold(Self { floor: u64::MAX, high: 0 }, |all, &next| all.merge(next))
    }
}

impl Floors {
    /// For a site first seen during `tick`.
    pub fn starting_at(tick: u64) -> Self {
        Self { next_tick: tick, first_tick: tick, stride: 1, spans: Vec::new() }
    }

    /// Once a tick: the lowest live bytes during it, and the live bytes at its end.
    pub fn push(&mut self, floor: u64, live: u64) {
        let tick = Span { floor: floor.min(live), high: live };
        let inside_span = !self.ticks().is_multiple_of(self.stride);
        match self.spans.last_mut() {
            Some(last) if inside_span => *last = last.merge(tick),
            _ => {
                if self.spans.len() == MAX_SPANS {
                    self.spans = self.spans.chunks(2).map(Span::over).collect();
                    self.stride *= 2;
                }
                self.spans.push(tick);
            }
        }
        self.next_tick += 1;
    }

    /// The history as it stands in mid-tick, so that what was just released is not held against it.
    pub fn now_at(&self, live: u64) -> Self {
        let mut floors = self.clone();
        if let Some(last) = floors.spans.last_mut() {
            last.floor = last.floor.min(live);
        }
        floors
    }

    pub(crate) fn ticks(&self) -> u64 {
        self.next_tick - self.first_tick
    }
}
