//! Tells a pause in stepwise growth from its end.

use super::trend::Trend;

/// The trend is read at this many evenly spaced times.
const READINGS: u32 = 32;

/// It rises in steps, as a collected heap does, and the next one is not overdue.
pub(super) fn is_between_steps(trend: &Trend) -> bool {
    // Newest first, each the lowest size from then on.
    let sizes = (0..=READINGS).map(|back| trend.tail(trend.duration() * back / READINGS).first());
    let floors = Vec::from_iter(sizes.scan(u64::MAX, |lowest, size| {
        *lowest = size.min(*lowest);
        Some(*lowest)
    }));
    let least_step = (floors[0] - floors[floors.len() - 1]) / 20;
    let is_step = |&back: &usize| floors[back] - floors[back + 1] > least_step;
    let steps = Vec::from_iter((0..floors.len() - 1).filter(is_step));
    let longest_gap = steps.windows(2).map(|two| two[1] - two[0]).max();
    longest_gap.is_some_and(|gap| steps[0] <= gap * 3 / 2)
}
