//! The least and the most that a site held over time.

use std::ops::Range;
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

    pub(crate) fn scaled(&self, factor: f64) -> Self {
        let scale = |bytes: u64| (bytes as f64 * factor) as u64;
        let spans =
            self.spans.iter().map(|it| Span { floor: scale(it.floor), high: scale(it.high) });
        Self { spans: spans.collect(), ..*self }
    }

    pub(crate) fn ticks(&self) -> u64 {
        self.next_tick - self.first_tick
    }

    /// The history of several sites as one. Its floors err on the low side.
    pub(crate) fn sum(all: &[&Self]) -> Option<Self> {
        let first_tick = all.iter().map(|it| it.first_tick).min()?;
        let next_tick = all.iter().map(|it| it.next_tick).max()?;
        let stride = (next_tick - first_tick).div_ceil(MAX_SPANS as u64).next_power_of_two();
        let span = |start: u64| {
            let parts = all.iter().map(|it| it.during(start..(start + stride).min(next_tick)));
            parts.fold(Span { floor: 0, high: 0 }, |sum, part| Span {
                floor: sum.floor.saturating_add(part.floor),
                high: sum.high.saturating_add(part.high),
            })
        };
        let spans = (first_tick..next_tick).step_by(stride as usize).map(span).collect();
        Some(Self { next_tick, first_tick, stride, spans })
    }

    /// Nothing is held before the history begins, and nothing changes after it ends.
    fn during(&self, ticks: Range<u64>) -> Span {
        if self.spans.is_empty() || ticks.end <= self.first_tick {
            return Span { floor: 0, high: 0 };
        }
        let index = |tick: u64| {
            ((tick.saturating_sub(self.first_tick) / self.stride) as usize)
                .min(self.spans.len() - 1)
        };
        let span = Span::over(&self.spans[index(ticks.start)..=index(ticks.end - 1)]);
        Span { floor: if ticks.start < self.first_tick { 0 } else { span.floor }, ..span }
    }

    /// Only the first `count` spans.
    pub(crate) fn cut_to(&self, count: usize) -> Self {
        let next_tick = self.next_tick.min(self.first_tick + count as u64 * self.stride);
        Self { next_tick, spans: self.spans[..count].to_vec(), ..*self }
    }

    /// What was gained in the last `ticks` and is still held.
    pub(crate) fn gained_in(&self, ticks: u64) -> u64 {
        let then = self.next_tick.saturating_sub(ticks);
        let before = if then <= self.first_tick { 0 } else { self.during(then - 1..then).floor };
        self.spans.last().map_or(0, |last| last.floor.saturating_sub(before))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_follows_sites_that_began_at_different_times() {
        let rising = |first: u64, until: u64| {
            let mut floors = Floors::starting_at(first);
            (first..100)
                .for_each(|tick| floors.push(tick.min(until) - first, tick.min(until) - first));
            floors
        };
        let sum = Floors::sum(&[&rising(0, 70), &rising(70, 100)]).unwrap();
        assert_eq!(sum.stride, 4);
        assert!(sum.spans.iter().zip((0..).step_by(4)).all(|(span, tick)| span.floor == tick));
        assert_eq!(sum.gained_in(40), 40);
    }
}
