//! What the probes on mapping calls cost: the traced process, and every other one on the host.

use anyhow::Result;
use nmt_trace_tests::{Program, Subject, Trace};

use super::measure::{mapping_probes, median, paired_change, step_seconds, table};

const ROUNDS: usize = 24;
const STEPS: usize = 5;
/// Each is a case of stress.c, and the calls in one of its steps. The last is the traced process.
const LOOPS: [(&str, &str, u32); 4] = [
    ("`getppid` in another process", "null_syscalls", 100_000),
    ("A page fault in another process", "faults", 4096),
    ("`mmap` and `munmap` in another process", "storm", 5000),
    ("`mmap` and `munmap` in the target", "storm", 5000),
];
const TRACERS: [(&str, Option<&[&str]>); 4] = [
    ("None", None),
    ("None again (the noise)", None),
    ("`--level maps`", Some(&["--level", "maps"])),
    (
        "With `--syscall-probes tracepoints`",
        Some(&["--level", "maps", "--syscall-probes", "tracepoints"]),
    ),
];

pub fn run() -> Result<()> {
    let mut subjects = LOOPS.map(|(_, case, calls)| {
        Subject::start(Program::new("stress.c").command().args([case, &calls.to_string()]))
    });
    let target = subjects[LOOPS.len() - 1].pid();
    let trace = Trace::attach(target, &["--level", "maps"]);
    println!("\n`--level maps` uses {}.", mapping_probes(trace.process.pid())?);
    trace.stop();

    let mut rounds = [[[0.0; LOOPS.len()]; TRACERS.len()]; ROUNDS];
    for (number, round) in rounds.iter_mut().enumerate() {
        // The order turns, so that drift favours no tracer.
        for tracer in (0..TRACERS.len()).map(|turn| (turn + number) % TRACERS.len()) {
            let trace = TRACERS[tracer].1.map(|options| Trace::attach(target, options));
            round[tracer] =
                subjects.each_mut().map(|it| median((0..STEPS).map(|_| step_seconds(it))));
            trace.map(Trace::stop);
        }
    }

    table(&["Work", "Tracer", "µs of CPU", "Median change", "95% interval"]);
    for (work, (label, _, calls)) in LOOPS.iter().enumerate() {
        for (tracer, (name, _)) in TRACERS.iter().enumerate() {
            let micros = median(rounds.map(|it| it[tracer][work])) * 1e6 / f64::from(*calls);
            let change = paired_change(rounds.map(|it| it[tracer][work] / it[0][work]));
            println!("| {label} | {name} | {micros:.3} | {change} |");
        }
    }
    Ok(())
}
