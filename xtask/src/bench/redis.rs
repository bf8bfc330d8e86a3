//! Our live bytes beside the growth of redis's own `used_memory`.

use anyhow::Result;
use nmt_trace_tests::{Redis, Trace};

use super::measure::table;

const KEYS: u64 = 50_000;

pub fn run() -> Result<()> {
    table(&["Value size", "Growth of `used_memory`", "Our live bytes", "Gap", "Gap a key"]);
    for size in [10, 100, 1000, 1100] {
        let redis = Redis::start();
        let trace = Trace::attach(redis.pid(), &[]);
        let before = redis.used_memory();
        redis.fill(KEYS, size);
        let growth = redis.used_memory() - before;
        let books = trace.stop().books();
        books.assert_exact();
        let live = books.total("malloc.bytes");
        let gap = growth as f64 - live as f64;
        let (share, each) = (100.0 * gap / growth as f64, gap / KEYS as f64);
        println!("| {size} B | {growth} | {live} | {share:.1}% | {each:.1} B |");
    }
    Ok(())
}
