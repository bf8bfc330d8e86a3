//! The scoreboard's subjects that need a core each: a full cache, and a leak or none.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use nmt_trace_tests::{ALLOCATORS, Busy, Progress};

use super::why::{first_finding, reported_cost, why};
use crate::bench::measure::table;

const SECONDS: u64 = 45;
const UNTRACED: Duration = Duration::from_secs(4);
/// Each with the number of allocators to try.
const CASES: [(&str, usize); 6] = [
    ("leak_64", 3),
    ("leak_3000", 3),
    ("leak_70000", 3),
    ("same_bytes", 1),
    ("no_leak", 1),
    ("same_bytes_no_leak", 2),
];

pub fn run() -> Result<()> {
    table(&[
        "Subject",
        "Allocations a second",
        "First finding",
        "True rate",
        "Error",
        "Speed",
        "Noise",
        "Stalled",
        "Reported cost",
    ]);
    for (case, allocators) in CASES {
        for (allocator, library) in &ALLOCATORS[..allocators] {
            println!("| `{case}`, {allocator} | {} |", trial(&mut Busy::start(case, library)));
        }
    }
    Ok(())
}

fn trial(busy: &mut Busy) -> String {
    let before = during(busy, || sleep(UNTRACED));
    let mut trace = why(busy.0.pid(), SECONDS);
    let traced = during(busy, || _ = trace.process.wait());
    let after = during(busy, || sleep(UNTRACED));
    let books = trace.wait().books();
    let usual = (before.allocations + after.allocations) / 2.0;
    format!(
        "{:.0} million | {} | {:.1}% | {:.1}% | {:.2}% | {}",
        usual / 1e6,
        first_finding(&books, Busy::leaking_line(), traced.leaked_bytes),
        100.0 * traced.allocations / usual,
        100.0 * (after.allocations - before.allocations).abs() / usual,
        (traced.stalled_nanos - before.stalled_nanos.min(after.stalled_nanos)) / 1e7,
        reported_cost(&books),
    )
}

/// Each for one second.
struct Rates {
    allocations: f64,
    leaked_bytes: f64,
    stalled_nanos: f64,
}

fn during(busy: &mut Busy, wait: impl FnOnce()) -> Rates {
    let first = busy.progress();
    wait();
    let last = busy.progress();
    let rate = |of: fn(&Progress) -> u64| {
        (of(&last) - of(&first)) as f64 / (last.at - first.at).as_secs_f64()
    };
    Rates {
        allocations: rate(|it| it.allocations),
        leaked_bytes: rate(|it| it.leaked_bytes),
        stalled_nanos: rate(|it| it.stalled_nanos),
    }
}
