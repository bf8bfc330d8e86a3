//! A census of a forked worker with a large heap: its time, its memory, and what the worker notices.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nmt_trace_tests::{Program, Spawned, Subject, Trace, nmt_trace, proc_bytes};
use serde_json::Value;

use super::measure::{megabytes, paired_change, peak_resident_at_exit, table};

const CENSUS: [&str; 3] = ["--census", "--level", "maps"];
const SPEED_ROUNDS: usize = 41;
const SPEED_WINDOW: Duration = Duration::from_millis(200);

pub fn one_gigabyte() -> Result<()> {
    run(10_000_000, &[false, true])
}

/// A busy heap is searched many times over, which at this size takes minutes.
pub fn ten_gigabytes() -> Result<()> {
    run(100_000_000, &[false])
}

fn run(blocks: u64, is_busy: &[bool]) -> Result<()> {
    let mut subject =
        Subject::start(Program::new("census/large.c").command().arg(blocks.to_string()));
    let worker: u32 = subject.at.parse()?;
    let heap = proc_bytes(worker, "smaps_rollup", "Anonymous");
    let plain = plain_read(worker)?;
    println!("\n{} in {blocks} blocks. A plain read of it takes {plain:.1?}.", megabytes(heap));

    let (quick, census) = why(worker)?;
    let estimated = census["heaps"][0]["estimated"] == true;
    println!(
        "`why --duration 0s` ends after {quick:.1?}, and counts {} blocks{}.",
        census["heaps"][0]["blocks"],
        if estimated { " from a sample" } else { "" }
    );

    // Taken only now, as the probes of `why` give the worker copies of a few pages of code.
    let sizes = footprint(worker);
    table(&["Worker", "Classes", "Classes and reachability", "Unreachable", "Tracer's peak RSS"]);
    for &is_busy in is_busy {
        if is_busy {
            subject.step();
        }
        println!("| {} | {} |", if is_busy { "Busy" } else { "Idle" }, whole_census(worker, heap)?);
        let now = footprint(worker);
        ensure!(is_busy || now == sizes, "RSS, PSS and swap went from {sizes:?} to {now:?}");
    }
    println!("\nThe idle worker's RSS, anonymous PSS and swap did not change.");
    table(&["The busy worker's speed", "Change", "95% interval"]);
    let censuses = Trace::attach(worker, &[&CENSUS[..], &["--interval", "1ms"]].concat());
    println!("| During a census | {} |", speed(&mut subject, &censuses.process)?);
    // Two processors may be the two threads of one core, which any neighbour slows.
    let neighbour = Spawned::start(Command::new("sha256sum").arg("/dev/zero"));
    println!("| Beside any busy program | {} |", speed(&mut subject, &neighbour)?);
    Ok(())
}

fn footprint(pid: u32) -> [u64; 3] {
    ["Rss", "Pss_Anon", "Swap"].map(|field| proc_bytes(pid, "smaps_rollup", field))
}

/// The least that any census could take.
fn plain_read(pid: u32) -> Result<Duration> {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps"))?;
    let line = maps.lines().find(|line| line.ends_with("[heap]")).context("no heap")?;
    let mut ends = line.split(['-', ' ']).map(|it| u64::from_str_radix(it, 16));
    let (start, end) = (ends.next().context("no start")??, ends.next().context("no end")??);
    let (memory, mut buffer) = (File::open(format!("/proc/{pid}/mem"))?, vec![0; 256 << 10]);
    let began = Instant::now();
    for address in (start..end).step_by(buffer.len()) {
        memory.read_at(&mut buffer, address)?;
    }
    Ok(began.elapsed())
}

fn why(pid: u32) -> Result<(Duration, Value)> {
    let began = Instant::now();
    let arguments = ["why", &pid.to_string(), "--duration", "0s", "--format", "json"];
    let report = Trace::spawn(nmt_trace().args(arguments)).wait();
    Ok((began.elapsed(), report.books()["census"].clone()))
}

/// The baseline of a diff gets only classes, and the census after it gets everything.
fn whole_census(pid: u32, heap: u64) -> Result<String> {
    let trace = Trace::attach(pid, &[&CENSUS[..], &["--diff", "--duration", "1ms"]].concat());
    let (resident, ended) = (peak_resident_at_exit(trace.process.pid())?, Timestamp::now());
    let books = trace.wait().books();
    let census = &books["census"];
    let time = |field: &str| -> Result<Timestamp> {
        Ok(census[field].as_str().context("no census")?.parse()?)
    };
    let (first, second) = (time("baseline_taken_at")?, time("taken_at")?);
    let [classes, all] = [first.duration_until(second), second.duration_until(ended)].map(|time| {
        let seconds = time.as_secs_f64();
        format!("{seconds:.1} s, {:.1} s a GB", seconds / heap as f64 * f64::from(1 << 30))
    });
    let lost = census["classes"].as_array().into_iter().flatten();
    let lost =
        lost.filter_map(|class| class["unreachable_bytes"]["after"].as_u64()).reduce(|a, b| a + b);
    let lost = lost.context("the census did not judge reachability")?;
    Ok(format!("{classes} | {all} | {} | {}", megabytes(lost), megabytes(resident)))
}

/// The other process is stopped for every second window, and is left stopped.
fn speed(subject: &mut Subject, other: &Spawned) -> Result<String> {
    let mut rate = |signal: i32| -> Result<f64> {
        other.signal(signal);
        let (before, began) = (subject.step().parse::<f64>()?, Instant::now());
        sleep(SPEED_WINDOW);
        Ok((subject.step().parse::<f64>()? - before) / began.elapsed().as_secs_f64())
    };
    let ratios = (0..SPEED_ROUNDS).map(|_| Ok(rate(libc::SIGCONT)? / rate(libc::SIGSTOP)?));
    Ok(paired_change(ratios.collect::<Result<Vec<_>>>()?))
}
