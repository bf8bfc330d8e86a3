//! Tells a leak from a cache by the floor of a site's live bytes. docs/leaks.md gives the method.

mod bursts;
mod judgement;
mod rise;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use self::judgement::Judgement;
pub(crate) use self::rise::MIN_SPANS;
use self::rise::Rise;
use super::floors::Span;
pub use super::floors::{FloorHistory, Floors};
use super::scale::human;
use super::site::{Site, SiteKind, Verdict};
use super::snapshot::{Process, builtin};
use super::words::span;

impl Floors {
    /// The rise of the floor, if it is steady enough for a leak, and its rate in bytes an hour.
    pub(crate) fn rise(&self, unit: Duration, noise_bytes: u64) -> Option<(Rise, u64)> {
        let rise = rise::find(&self.spans, noise_bytes)?;
        let span_hours = unit.as_secs_f64() * self.stride as f64 / 3600.0;
        let per_hour = (rise.bytes_per_span / span_hours).round() as u64;
        Some((rise, per_hour))
    }

    /// `unit` is the length of a tick; `noise_bytes` the sampling interval, or 0 for exact figures.
    pub fn judge(&self, unit: Duration, noise_bytes: u64) -> Judgement {
        let time = |ticks: u64| span(unit.saturating_mul(ticks.try_into().unwrap_or(u32::MAX)));
        let since = |index: usize| time(self.ticks() - index as u64 * self.stride);
        let no_leak =
            |verdict, evidence| Judgement { verdict, evidence, leak_bytes_per_hour: None };

        let (spans, count) = (&self.spans[..], self.spans.len());
        if count < MIN_SPANS {
            let (seen, needed) = (since(0), time(MIN_SPANS as u64));
            return no_leak(
                Verdict::Undecided,
                format!("seen for {seen}; a verdict takes {needed}"),
            );
        }

        if let Some((rise, per_hour)) = self.rise(unit, noise_bytes) {
            let lately = match rise.pause {
                0 | 1 => " and keeps rising".to_owned(),
                pause => format!(", though not in the last {}", since(count - pause)),
            };
            let evidence = format!(
                "floor rose from {} to {} in {}{lately}, {} an hour",
                human(rise.from),
                human(rise.to),
                since(rise.first_span),
                human(per_hour)
            );
            return Judgement {
                verdict: Verdict::Leak,
                evidence,
                leak_bytes_per_hour: Some(per_hour),
            };
        }

        let quarter = |index: usize| Span::over(&spans[index * count / 4..(index + 1) * count / 4]);
        let (earlier, late) = (quarter(1).floor.max(quarter(2).floor), quarter(3));
        let half = quarter(2).merge(late);
        let (floor, since_quarter) = (human(late.floor), |index: usize| since(index * count / 4));
        if late.floor > 0 && late.high - late.floor <= late.floor / 100 {
            no_leak(Verdict::Steady, format!("level at {floor} for the last {}", since_quarter(3)))
        } else if half.floor <= half.high / 20 {
            let (floor, period) = (human(half.floor), since_quarter(2));
            no_leak(
                Verdict::Transient,
                format!("live bytes were back at {floor} within the last {period}"),
            )
        } else if late.floor.saturating_sub(earlier) <= earlier / 20 {
            no_leak(
                Verdict::Steady,
                format!("floor of {floor} has hardly risen for {}", since_quarter(2)),
            )
        } else {
            let from = human(earlier);
            no_leak(
                Verdict::Undecided,
                format!("floor went from {from} to {floor}, but not steadily; watch longer"),
            )
        }
    }
}

/// For evenly spaced readings of a whole process: their rise, if it is like a leaking site's and
/// neither slows nor stalls.
pub(crate) fn steady_rise(readings: &[u64]) -> Option<Rise> {
    let lowest = readings.iter().min()?;
    let mut floors = Floors::starting_at(0);
    readings.iter().for_each(|bytes| floors.push(bytes - lowest, bytes - lowest));
    rise::find(&floors.spans, 0).filter(|rise| !rise.is_slowing && !rise.has_stalled)
}

/// The sites judged to leak, largest first.
///
/// When malloc leaks, the allocator's mappings grow with it; they are left out so as to count once.
pub fn suspects(process: &Process) -> Vec<&Site> {
    let leaks = process.sites.iter().flatten().filter(|site| site.verdict == Some(Verdict::Leak));
    let mut suspects: Vec<&Site> = leaks.collect();
    if suspects.iter().any(|site| site.kind == SiteKind::Malloc) {
        suspects.retain(|site| !site.backs_malloc());
    }
    suspects.sort_by_key(|site| std::cmp::Reverse(site.live_bytes()));
    suspects
}

/// What the suspects hold.
pub fn leaked_bytes(process: &Process) -> u64 {
    suspects(process).iter().map(|site| site.live_bytes()).fold(0, u64::saturating_add)
}

/// The sites that hold memory and have no verdict yet.
pub fn undecided(process: &Process) -> impl Iterator<Item = &Site> {
    let open = |site: &&Site| matches!(site.verdict, None | Some(Verdict::Undecided));
    process
        .sites
        .iter()
        .flatten()
        .filter(|site| site.live_bytes() > 0 && !site.backs_malloc())
        .filter(open)
}

/// For a process whose malloc is traced: whichever call finds the heap full extends it, so the
/// stack of an allocator's mapping says nothing about who leaks.
pub fn excuse_allocator(site: &mut Site) {
    if site.backs_malloc() && site.verdict == Some(Verdict::Leak) {
        site.verdict = Some(Verdict::Undecided);
        site.leak_bytes_per_hour = None;
        site.evidence =
            Some("the allocator keeps growing, for leaks or fragmentation anywhere".into());
    }
}

/// After a late attach, a cache that replaces its earlier entries rises just as a leak does. The
/// sign of it is that the allocator's unattributed bytes have fallen by about as much, and the total
/// has not risen.
pub fn may_be_turnover(process: &Process) -> bool {
    let (mut allocator, mut total) = (0, 0);
    for series in process.timeline.iter().flat_map(|timeline| &timeline.series) {
        let [first, .., last] = series.committed[..] else { continue };
        let change = i128::from(last) - i128::from(first);
        total += change;
        if series.category == builtin::ALLOCATOR {
            allocator = change;
        }
    }
    let half = i128::from(leaked_bytes(process) / 2);
    // An allocator that reserved its heap in advance grows only in resident memory.
    let resident = || process.timeline.iter().flat_map(|it| it.anonymous.iter().flatten().copied());
    if let Some((first, last)) = resident().next().zip(resident().next_back()) {
        total = total.max(i128::from(last) - i128::from(first));
    }
    process.late_attach && process.bursts.is_none() && half > 0 && -allocator > half && total < half
}
