//! What the syscall tracepoints cost: the traced process, and every other one on the host.

use anyhow::Result;
use nmt_trace_tests::{Program, Subject, Trace};

use super::measure::{median, step_seconds, table};

const ROUNDS: usize = 5;
const CALLS: u32 = 50_000;

fn looping(case: &str) -> Subject {
    Subject::start(Program::new("stress.c").command().args([case, &CALLS.to_string()]))
}

pub fn run() -> Result<()> {
    let mut subjects = [
        ("`getppid` in another process", looping("null_syscalls")),
        ("`mmap` and `munmap` in another process", looping("storm")),
        ("`mmap` and `munmap` in the target", looping("storm")),
    ];
    let target = subjects[2].1.pid();
    let mut micros: [[Vec<f64>; 2]; 3] = Default::default();
    for round in 0..2 * ROUNDS {
        let trace = (round % 2 == 1).then(|| Trace::attach(target, &["--level", "maps"]));
        for ((_, subject), micros) in subjects.iter_mut().zip(&mut micros) {
            micros[round % 2]
                .extend((0..3).map(|_| step_seconds(subject) * 1e6 / f64::from(CALLS)));
        }
        trace.map(Trace::stop);
    }
    table(&["µs of CPU", "No tracer", "`--level maps`", "Added"]);
    for ((label, _), micros) in subjects.iter().zip(micros) {
        let [without, with] = micros.map(median);
        println!("| {label} | {without:.3} | {with:.3} | {:+.3} |", with - without);
    }
    Ok(())
}
