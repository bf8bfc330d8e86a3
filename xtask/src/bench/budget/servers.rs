//! redis-server and gunicorn under full load, each with a planted leak.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use nmt_trace_tests::{Gunicorn, Program, Redis, Service};

use super::load::{Load, MallocCode, Timing};
use super::why::{first_finding, reported_cost, why};
use crate::bench::measure::table;

const SECONDS: u64 = 60;
const UNTRACED: Duration = Duration::from_secs(10);
const PIPELINE: usize = 16;

pub fn run() -> Result<()> {
    table(&[
        "Server",
        "Requests a second",
        "First finding",
        "True rate",
        "Error",
        "Speed",
        "Noise",
        "Lost in bursts",
        "Reported cost",
        "p99 and worst, untraced",
        "In a burst",
        "Over the trace",
    ]);
    redis()?;
    gunicorn()
}

fn redis() -> Result<()> {
    let mut command = Command::new("redis-server");
    command.env("LD_PRELOAD", Program::new("leaky_write.c").library("libleaky.so").build());
    let redis = Redis::run(command);
    redis.fill(100_000, 100);
    let commands = (0..PIPELINE).map(|key| format!("SET key{key} {}\r\n", "v".repeat(100)));
    let load = Load {
        port: redis.port,
        request: String::from_iter(commands).into(),
        answer_length: Some(PIPELINE * "+OK\r\n".len()),
        malloc: MallocCode::of(redis.pid(), "libjemalloc")?,
    };
    let source = fs::read_to_string(Program::source("leaky_write.c"))?;
    let line = source.lines().position(|it| it.contains("the leak")).context("no marked line")?;
    trial("redis-server", redis.pid(), &load, line as u64 + 1, 48.0)
}

fn gunicorn() -> Result<()> {
    let gunicorn = Gunicorn::serving("busy", "OK");
    let load = Load {
        port: gunicorn.port,
        request: "GET / HTTP/1.0\r\n\r\n".into(),
        answer_length: None,
        malloc: MallocCode::of(gunicorn.worker, "libc.so")?,
    };
    let line = Service { file: "busy.py", case: "every request" }.culprit_line();
    // 600 bytes, and the header of a `bytes`.
    trial("gunicorn", gunicorn.worker, &load, line, 633.0)
}

fn trial(name: &str, pid: u32, load: &Load, line: u64, leaked_a_request: f64) -> Result<()> {
    let before = load.run(UNTRACED)?;
    let trace = why(pid, SECONDS);
    let traced = load.run(Duration::from_secs(SECONDS))?;
    let books = trace.wait().books();
    let after = load.run(UNTRACED)?;

    let rate = traced.len() as f64 / SECONDS as f64;
    let usual = (before.len() + after.len()) as f64 / UNTRACED.as_secs_f64() / 2.0;
    let noise = before.len().abs_diff(after.len()) as f64 / UNTRACED.as_secs_f64() / usual;
    println!(
        "| {name} | {usual:.0} | {} | {:.1}% | {:.1}% | {:.2}% | {} | {} | {} | {} |",
        first_finding(&books, line, rate * leaked_a_request),
        100.0 * rate / usual,
        100.0 * noise,
        100.0 * (1.0 - pace(traced.iter()) / pace(traced.iter().filter(|it| !it.in_a_burst))),
        reported_cost(&books),
        slowest(before.iter().chain(&after)),
        slowest(traced.iter().filter(|it| it.in_a_burst)),
        slowest(traced.iter()),
    );
    Ok(())
}

/// Requests a second.
fn pace<'a>(timings: impl Iterator<Item = &'a Timing> + Clone) -> f64 {
    timings.clone().count() as f64
        / timings.map(|it| it.since_last_answer.as_secs_f64()).sum::<f64>()
}

fn slowest<'a>(timings: impl Iterator<Item = &'a Timing>) -> String {
    let mut millis = Vec::from_iter(timings.map(|it| it.latency.as_secs_f64() * 1e3));
    millis.sort_by(f64::total_cmp);
    match millis.last() {
        Some(worst) => format!("{:.1} and {worst:.1} ms", millis[millis.len() * 99 / 100]),
        None => "no request".into(),
    }
}
