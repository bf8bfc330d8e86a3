//! How long the tracer takes to start and to report, and the memory that it needs.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use nmt_trace_tests::{Program, Spawned, Trace, eventually, proc_bytes, stdout_of};

use super::contender::Contender::Bpftrace;
use super::contender::{DETAIL, MAPS, SUMMARY};
use super::measure::{kernel_bytes, median, megabytes, peak_resident_at_exit, table};

const ROUNDS: usize = 3;

pub fn run() -> Result<()> {
    table(&[
        "Target",
        "Tracer",
        "Probes live",
        "Ctrl-C to report",
        "To exit",
        "Peak RSS",
        "Kernel",
    ]);
    for contender in [MAPS, SUMMARY, DETAIL, Bpftrace] {
        let mut python = Command::new("/usr/bin/python3");
        python.arg(Program::source("threaded.py"));
        let mut entrant = contender.start(python)?;
        row(&format!("Python | {}", contender.name()), || {
            entrant.attach();
            entrant.trace.take().context("no tracer")
        })?;
    }

    let sysroot = stdout_of(Command::new("rustc").args(["--print", "sysroot"]));
    let mut rustc = Command::new(Path::new(sysroot.trim()).join("bin/rustc"));
    let rustc = Spawned::start(rustc.arg("-").stdin(Stdio::piped()));
    eventually("rustc to wait for its source", || {
        let mut tasks = fs::read_dir(format!("/proc/{}/task", rustc.pid())).ok()?.flatten();
        let call = |task: fs::DirEntry| fs::read_to_string(task.path().join("syscall"));
        tasks.any(|task| call(task).is_ok_and(|call| call.starts_with("0 0x0 "))).then_some(())
    });
    let code = proc_bytes(rustc.pid(), "status", "VmLib");
    for level in ["summary", "detail"] {
        row(&format!("rustc, {} of code | `--level {level}`", megabytes(code)), || {
            Ok(Trace::attach(rustc.pid(), &["--level", level]))
        })?;
    }
    Ok(())
}

fn row(label: &str, mut attach: impl FnMut() -> Result<Trace>) -> Result<()> {
    let (mut seconds, mut resident, mut kernel) = (Vec::new(), 0, 0);
    for _ in 0..ROUNDS {
        let started = Instant::now();
        let mut trace = attach()?;
        let live = started.elapsed();
        let pid = trace.process.pid();
        kernel = kernel.max(kernel_bytes(pid)?);
        let interrupted = Instant::now();
        trace.process.signal(libc::SIGINT);
        trace.stdout.read().context("no report")?;
        let reported = interrupted.elapsed();
        resident = resident.max(peak_resident_at_exit(pid)?);
        seconds.push([live, reported, interrupted.elapsed()]);
    }
    let times = [0, 1, 2].map(|column| median(seconds.iter().map(|row| row[column].as_secs_f64())));
    let times = times.map(|seconds| format!("{seconds:.2} s")).join(" | ");
    println!("| {label} | {times} | {} | {} |", megabytes(resident), megabytes(kernel));
    Ok(())
}
