//! Shared, lazily freed and huge pages, and trees of processes, against /proc.

mod cgroups;
mod pages;
mod servers;

use std::process::Command;

use nmt_trace_tests::{Program, Trace, nmt_trace};

fn subject(case: &str) -> Command {
    let mut command = Program::new("footprint.c").command();
    command.arg(case);
    command
}

/// It runs until it is stopped.
fn why(pid: u32) -> Trace {
    Trace::start(nmt_trace().args(["why", &pid.to_string(), "--duration=10m", "--format=json"]))
}
