use super::*;
use crate::model::floors::MAX_SPANS;

const MB: f64 = 1048576.0;

/// Follows `live(seconds)` a hundred times a tick.
fn watch(ticks: u64, noise_bytes: u64, mut live: impl FnMut(f64) -> f64) -> Judgement {
    let mut floors = Floors::starting_at(7);
    let mut now = 0;
    for tick in 0..ticks {
        let mut floor = now;
        for step in 1..=100 {
            now = live(tick as f64 + f64::from(step) / 100.0) as u64;
            floor = floor.min(now);
        }
        floors.push(floor, now);
    }
    assert!(floors.spans.len() <= MAX_SPANS);
    floors.judge(Duration::from_secs(1), noise_bytes)
}

/// Seeded values from -1 to 1.
fn jitter(mut state: u64) -> impl FnMut() -> f64 {
    move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 32) as f64 / f64::from(1u32 << 31) - 1.0
    }
}

type Shape = (&'static str, fn(f64) -> f64);

#[test]
fn leaks_are_caught_with_their_rate_whenever_one_looks() {
    let shapes: [Shape; 6] = [
        ("steady", |t| t * MB),
        ("bursts", |t| (t / 3.0).ceil() * 3.0 * MB),
        ("rare bursts", |t| (t / 6.0).ceil() * 6.0 * MB),
        ("under churn", |t| t * MB + (t * 7.0).fract() * 100.0 * MB),
        ("under batches", |t| t * MB + (t / 2.5).fract() * 100.0 * MB),
        ("after a start-up table", |t| 4000.0 * MB + t * MB),
    ];
    for (name, shape) in shapes {
        for ticks in (18..70).chain([3600]) {
            let judged = watch(ticks, 0, shape);
            assert_eq!(judged.verdict, Verdict::Leak, "{name} at {ticks}: {}", judged.evidence);
            let ratio = judged.leak_bytes_per_hour.unwrap() as f64 / (3600.0 * MB);
            assert!((0.8..1.25).contains(&ratio), "{name} at {ticks}: {}", judged.evidence);
        }
    }
}

#[test]
fn a_site_that_was_flat_for_the_last_quarter_is_not_said_to_keep_rising() {
    let paused = watch(32, 0, |t| ((t.min(27.0) + 2.0) / 4.0).floor() * MB).evidence;
    assert!(paused.contains("though not in the last 5s"), "{paused}");
    assert!(watch(32, 0, |t| t.min(24.0) * MB).evidence.starts_with("level at 24.0MB"));
    assert!(watch(32, 0, |t| t * MB).evidence.contains("keeps rising"));
}

#[test]
fn late_doubling_and_tiny_leaks_are_caught() {
    assert_eq!(watch(100, 0, |t| (t - 55.0).max(1.0) * MB).verdict, Verdict::Leak);
    assert_eq!(watch(20, 0, |t| t.log2().ceil().exp2() * MB).verdict, Verdict::Leak);
    assert_eq!(watch(20, 0, |t| t.floor() * 8.0).verdict, Verdict::Leak);
}

#[test]
fn bounded_sites_get_their_verdict_whenever_one_looks() {
    let shapes: [(Shape, Verdict); 8] = [
        (("start-up table", |_| 100.0 * MB), Verdict::Steady),
        (("cache", |t| t.min(5.0) * 100.0 * MB), Verdict::Steady),
        (
            ("restless cache", |t| (t.min(8.0) * 100.0 + (t * 3.3).fract() * 20.0) * MB),
            Verdict::Steady,
        ),
        (("slow cache", |t| t.min(11.0) * 100.0 * MB), Verdict::Steady),
        (("batches on a base", |t| (100.0 + (t / 3.0).fract() * 50.0) * MB), Verdict::Steady),
        (("batches", |t| (t / 4.0).fract() * 100.0 * MB), Verdict::Transient),
        (("long batches", |t| (t / 8.5).fract() * 100.0 * MB), Verdict::Transient),
        (("churn", |t| (t * 10.0).fract() * MB), Verdict::Transient),
    ];
    for ((name, shape), verdict) in shapes {
        for ticks in (18..70).chain([3600]) {
            let judged = watch(ticks, 0, shape);
            assert_eq!(judged.verdict, verdict, "{name} at {ticks}: {}", judged.evidence);
        }
    }
}

#[test]
fn no_batch_is_accused_once_one_has_ended() {
    for period in 2..40 {
        for ticks in period + 1..100 {
            let judged = watch(ticks, 0, |t| (t / period as f64).fract() * MB);
            assert_ne!(judged.verdict, Verdict::Leak, "period {period} at {ticks}");
        }
    }
}

#[test]
fn a_cache_that_fills_ever_more_slowly_is_not_accused() {
    for pace in [1.0, 2.0, 4.0, 6.0] {
        let judged = watch(20, 0, |t| (1.0 - (-t / pace).exp()) * 100.0 * MB);
        assert_ne!(judged.verdict, Verdict::Leak, "{pace}: {}", judged.evidence);
    }
}

#[test]
fn wandering_caches_are_not_accused() {
    for seed in 0..1000 {
        let (mut next, mut drift) = (jitter(seed), 0.0);
        let judged = watch(20, 0, |t| {
            drift = drift * 0.998 + next() * 0.2;
            (t.min(3.0) * 33.0 + drift) * MB
        });
        assert_ne!(judged.verdict, Verdict::Leak, "seed {seed}: {}", judged.evidence);
    }
}

#[test]
fn a_few_samples_or_seconds_decide_nothing() {
    assert_eq!(watch(20, 4 << 20, |t| t * MB).verdict, Verdict::Undecided);
    assert_eq!(watch(20, 512 << 10, |t| t * MB).verdict, Verdict::Leak);
    assert_eq!(watch(5, 0, |t| t * MB).evidence, "seen for 5s; a verdict takes 8s");
}

#[test]
fn a_batch_released_within_the_current_tick_is_no_leak() {
    let mut floors = Floors::starting_at(0);
    (0..20).for_each(|tick| floors.push(tick << 20, (tick + 1) << 20));
    let verdict = |live| floors.now_at(live).judge(Duration::from_secs(1), 0).verdict;
    assert_eq!([verdict(21 << 20), verdict(0)], [Verdict::Leak, Verdict::Transient]);
}

#[test]
fn turnover_is_suspected_only_while_the_total_stands_still() {
    use crate::model::history::{Series, Timeline};
    let suspected = |allocator: [u64; 2], cache: [u64; 2]| {
        let mut leak = Site { verdict: Some(Verdict::Leak), ..Site::default() };
        leak.usage.malloc.bytes = Some(100);
        let series = [("Allocator", allocator), ("leak", [0, 100]), ("cache", cache)].map(
            |(name, bytes)| Series {
                category: name.into(),
                committed: bytes.into(),
                ..Series::default()
            },
        );
        let timeline = Some(Timeline { series: series.into(), ..Timeline::default() });
        may_be_turnover(&Process {
            late_attach: true,
            sites: Some(vec![leak]),
            timeline,
            ..Process::default()
        })
    };
    assert!(suspected([150, 50], [0, 0]));
    assert!(!suspected([150, 50], [0, 100]));
    assert!(!suspected([150, 150], [0, 0]));
}
