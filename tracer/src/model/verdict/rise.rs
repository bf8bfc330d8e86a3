//! Decides whether a floor keeps rising.

use crate::model::floors::Span;

/// No verdict rests on fewer spans.
pub const MIN_SPANS: usize = 8;

pub struct Rise {
    pub first_span: usize,
    pub from: u64,
    pub to: u64,
    pub bytes_per_span: f64,
    /// Spans since the last step up.
    pub pause: usize,
    /// The pause is longer than any before it would lead one to expect.
    pub has_stalled: bool,
    /// Each third rose clearly less than the one before, as a filling cache does.
    pub is_slowing: bool,
}

/// Looks at the whole history, then at its later half for a leak that began late.
pub fn find(spans: &[Span], noise_bytes: u64) -> Option<Rise> {
    [0, spans.len() / 2].into_iter().find_map(|first_span| {
        let (earlier, window) = spans.split_at(first_span);
        let floors: Vec<u64> = window.iter().map(|span| span.floor).collect();
        let kept = never_returned(&floors);
        let (from, to) = (*kept.first()?, *kept.last()?);
        // A batch that is still filling rises too, but no higher than the one before it.
        let earlier_high = Span::over(earlier).high;
        let leaks = window.len() >= MIN_SPANS
            && to > earlier_high.saturating_add(earlier_high / 4)
            && goes_on(&kept)
            && exceeds_sampling_error(&kept, noise_bytes)
            && (exceeds_wavering(&floors, &kept) || troughs_climb(&floors));
        let (longest_gap, pause) = rhythm(&kept).filter(|_| leaks)?;
        Some(Rise {
            first_span,
            from,
            to,
            bytes_per_span: median_slope(&kept),
            pause,
            has_stalled: pause >= 3 && pause > 2 * longest_gap,
            is_slowing: is_slowing(&kept),
        })
    })
}

/// For each span, the lowest floor from then on: bytes that were never given back.
fn never_returned(floors: &[u64]) -> Vec<u64> {
    let mut kept = floors.to_vec();
    for index in (1..kept.len()).rev() {
        kept[index - 1] = kept[index - 1].min(kept[index]);
    }
    kept
}

/// The first quarter is left to start-up.
fn after_startup(values: &[u64]) -> &[u64] {
    &values[values.len() / 4..]
}

fn growth(kept: &[u64]) -> u64 {
    kept[kept.len() - 1] - kept[0]
}

/// The longest gap between steps up, and the spans since the last. None for fewer than three steps.
fn rhythm(kept: &[u64]) -> Option<(usize, usize)> {
    let count = kept.len();
    let least_step = growth(after_startup(kept)) / (8 * count as u64);
    let steps: Vec<usize> = (1..count).filter(|&at| kept[at] - kept[at - 1] > least_step).collect();
    let [_, _, .., last_step] = steps[..] else { return None };
    let longest_gap = steps.windows(2).map(|two| two[1] - two[0]).fold(0, usize::max);
    Some((longest_gap, count - 1 - last_step))
}

fn is_slowing(kept: &[u64]) -> bool {
    let (last, third) = (kept.len() - 1, (kept.len() - 1) / 3);
    let [late, middle, early] =
        [0, 1, 2].map(|back| (kept[last - back * third] - kept[last - (back + 1) * third]) as f64);
    middle < 0.85 * early && late < 0.85 * middle && late < 0.6 * early
}

/// It rose several times, has not paused for longer than is its habit, and is not levelling off.
fn goes_on(kept: &[u64]) -> bool {
    let count = kept.len();
    let Some((longest_gap, pause)) = rhythm(kept) else { return false };
    let later = after_startup(kept);
    let middle = later.len() / 2;
    let (early, late) = (growth(&later[..=middle]), growth(&later[middle..]));
    longest_gap <= count / 2
        && pause <= (2 * longest_gap).max(count / 6)
        && late > early / 3
        && kept[count * 3 / 4] > kept[count / 4]
}

/// A sampled size has a standard deviation of about the root of size times interval.
fn exceeds_sampling_error(kept: &[u64], noise_bytes: u64) -> bool {
    let deviation = (kept[kept.len() - 1] as f64 * noise_bytes as f64).sqrt();
    growth(after_startup(kept)) as f64 > 3.0 * deviation
}

/// The rise dwarfs every fall, and is either a fair share of the whole or goes on in every span.
fn exceeds_wavering(floors: &[u64], kept: &[u64]) -> bool {
    let (floors, kept) = (after_startup(floors), after_startup(kept));
    let deepest_fall = floors.iter().zip(kept).map(|(floor, kept)| floor - kept).fold(0, u64::max);
    let relentless = floors.windows(2).all(|two| two[1] > two[0]);
    growth(kept) / 3 > deepest_fall && (relentless || growth(kept) >= kept[0] / 10)
}

/// Under batches far larger than the leak, only the low point of each quarter shows it.
fn troughs_climb(floors: &[u64]) -> bool {
    let count = floors.len();
    let trough = |quarter: usize| {
        floors[quarter * count / 4..(quarter + 1) * count / 4]
            .iter()
            .copied()
            .fold(u64::MAX, u64::min)
    };
    let troughs = [0, 1, 2, 3].map(trough);
    let steps = [0, 1, 2].map(|quarter| troughs[quarter + 1].saturating_sub(troughs[quarter]));
    let largest = steps.into_iter().fold(0, u64::max);
    steps.iter().all(|&step| step > largest / 3)
        && troughs[3] / 2 >= troughs[0]
        && steps[2] >= troughs[3] / 8
}

/// The median over all distant pairs, which neither a start-up step nor a last batch can tilt.
fn median_slope(kept: &[u64]) -> f64 {
    let count = kept.len();
    let pairs = (0..count).flat_map(|from| (from + count / 3..count).map(move |to| (from, to)));
    let mut slopes: Vec<f64> =
        pairs.map(|(from, to)| (kept[to] - kept[from]) as f64 / (to - from) as f64).collect();
    slopes.sort_by(f64::total_cmp);
    slopes[slopes.len() / 2]
}
