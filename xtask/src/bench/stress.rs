//! Sizes and rates far past the usual. The figures must be exact or the loss counted, and every
//! target must live.

use std::time::Instant;

use anyhow::{Result, ensure};
use nmt_trace_tests::{Books, PAGE, Program, Subject, Trace, proc_bytes};

use super::measure::{kernel_bytes, median, megabytes, step_seconds, table};

const OWNER: &str = "stress";

fn subject(case: &str, count: u64) -> Subject {
    Subject::start(Program::new("stress.c").command().args([case, &count.to_string()]))
}

fn outcome(books: &Books, figure: &str, expected: u64) -> Result<String> {
    books.assert_balanced();
    if books.lost() > 0 {
        return Ok(format!("lost: {}", books["lost"]));
    }
    let actual = books.of(OWNER, figure);
    ensure!(actual == expected, "{figure} is {actual}, not {expected}, and no loss is counted");
    Ok("exact".into())
}

pub fn run() -> Result<()> {
    live_blocks()?;
    table(&["Load", "Outcome", "Ctrl-C to report", "Tracer RSS"]);
    for (label, case, count, figure, expected) in [
        ("500 threads keep 1,000 blocks each", "threads", 500, "malloc.count", 500_000),
        ("50,000 mappings", "mappings", 50_000, "mmap.reserved", 50_000 * PAGE),
        ("A million `mmap` and `munmap` pairs", "storm", 1_000_000, "mmap.peak_committed", PAGE),
    ] {
        let mut subject = subject(case, count);
        let mut trace = Trace::attach(subject.pid(), &[]);
        subject.step();
        let resident = megabytes(proc_bytes(trace.process.pid(), "status", "VmHWM"));
        let interrupted = Instant::now();
        trace.process.signal(libc::SIGINT);
        trace.stdout.wait_for("{");
        let reported = interrupted.elapsed().as_secs_f64();
        let outcome = outcome(&trace.wait().books(), figure, expected)?;
        println!("| {label} | {outcome} | {reported:.2} s | {resident} |");
        ensure!(subject.finish().success(), "the target died");
    }
    attach_rounds()
}

fn live_blocks() -> Result<()> {
    const PAIRS: f64 = 20_000.0;
    table(&[
        "Live blocks",
        "`--max-blocks`",
        "Outcome",
        "µs a pair",
        "Kernel",
        "Added a block",
        "Tracer RSS",
    ]);
    for (blocks, room) in [(1_000, None), (1_000_000, None), (10_000_000, Some("12000000"))] {
        let mut subject = subject("blocks", blocks);
        let options = room.map_or(Vec::new(), |room| vec!["--max-blocks", room]);
        let trace = Trace::attach(subject.pid(), &options);
        let empty = kernel_bytes(trace.process.pid())?;
        while subject.step() == "filling" {}
        let full = kernel_bytes(trace.process.pid())?;
        let micros = median((0..11).map(|_| step_seconds(&mut subject))) * 1e6 / PAIRS;
        let resident = megabytes(proc_bytes(trace.process.pid(), "status", "VmHWM"));
        let outcome = outcome(&trace.stop().books(), "malloc.count", blocks)?;
        let (room, each) = (room.unwrap_or("default"), full.saturating_sub(empty) / blocks);
        let full = megabytes(full);
        println!(
            "| {blocks} | {room} | {outcome} | {micros:.2} | {full} | {each} B | {resident} |"
        );
        ensure!(subject.finish().success(), "the target died");
    }
    Ok(())
}

fn attach_rounds() -> Result<()> {
    const ROUNDS: u32 = 100;
    const THREADS: u64 = 4;
    let mut churn = Program::new("churn.c").flags(&["-fno-builtin"]).command();
    let mut subject = Subject::start(churn.args([&THREADS.to_string(), "20"]));
    let (started, mut lossy) = (Instant::now(), 0);
    for _ in 0..ROUNDS {
        let trace = Trace::attach(subject.pid(), &[]);
        ensure!(subject.step() == "probed", "the probes are not in place");
        let books = trace.stop().books();
        lossy += u32::from(books.lost() > 0);
        // A thread holds one block at a time, so any more were freed unseen.
        let live = books.total("malloc.count");
        ensure!(
            live <= THREADS || books.lost() > 0,
            "{live} blocks are live, with no loss counted"
        );
        ensure!(subject.step() == "clean", "a probe was left behind");
    }
    table(&[
        "Attach and detach rounds, 4 threads allocating",
        "With a loss",
        "Mean round",
        "Target",
    ]);
    let mean = (started.elapsed() / ROUNDS).as_secs_f64();
    ensure!(subject.finish().success(), "the target died");
    println!("| {ROUNDS} | {lossy} | {mean:.2} s | alive, its code restored each time |");
    Ok(())
}
