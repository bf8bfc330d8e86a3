//! Our counts equal those that a subject keeps of its own random calls.
//!
//! `NMT_TRACE_TEST_MINUTES=30` tries further seeds for that long.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nmt_trace_tests::{Books, Lines, Program, Spawned, Trace, nmt_trace, stdout_of};
use serde_json::Value;

const ALLOCATORS: [&str; 4] =
    ["", "libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"];
const LIBRARIES: [&str; 2] = ["libcounted.so", "libplugin.so"];
const FIGURES: [&str; 4] = ["bytes", "count", "allocations", "allocated_bytes"];
const STEPS: &str = "6000";

/// How the subject is traced. None of them may lose anything.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    /// With its children.
    Launched,
    Attached,
    /// With no return probes, so that a signal stack may lie above its thread's.
    Why,
}

#[derive(Debug, Default)]
struct Totals {
    runs: u64,
    processes: u64,
    allocations: u64,
}

fn subject(seed: u64) -> Command {
    let source = || Program::new("random_calls.cpp").flags(&["-std=c++20", "-fno-builtin"]);
    // Bound at load and to itself, so that a handler never enters the loader.
    let flags = ["-DLIBRARY", "-Wl,-z,now", "-Wl,-Bsymbolic"];
    let [linked, plugin] = LIBRARIES.map(|name| source().flags(&flags).library(name).build());
    let mut command = source().flags(&["-Wl,-z,now"]).link(&linked).command();
    command.args([&seed.to_string(), STEPS]).arg(plugin);
    command
}

/// Returns the subject's lines and the snapshot. The seed also chooses the allocator and the mode.
fn run(seed: u64) -> (String, Value) {
    let allocator = ALLOCATORS[seed as usize % 4];
    let mode = [Mode::Launched, Mode::Attached, Mode::Why][seed as usize / 4 % 3];
    let level = ["detail", "summary"][(seed + seed / 4) as usize % 2];
    let (directory, mut command) = (tempfile::tempdir().unwrap(), subject(seed));
    let output = directory.path().join("snapshot.json");
    let options = ["--level", level, "-o", output.to_str().unwrap()];
    if mode == Mode::Launched {
        let mut tracer = nmt_trace();
        // Through env, so that the tracer itself keeps its own allocator.
        tracer.args(options).args(["--follow-forks", "--", "env", "FORK=1"]);
        tracer.arg(format!("LD_PRELOAD={allocator}")).arg(command.get_program());
        tracer.args(command.get_args());
        command = tracer;
    } else {
        command.env("LD_PRELOAD", allocator);
    }
    if mode == Mode::Why {
        // On copies, which no other tracer has return probes in.
        let files = ["libc.so.6", allocator].into_iter().filter(|it| !it.is_empty());
        let files = files.map(|it| format!("/usr/lib/x86_64-linux-gnu/{it}"));
        stdout_of(Command::new("cp").args(files).arg(directory.path()));
        command.env("LD_LIBRARY_PATH", directory.path()).env("STACK_ABOVE", "1");
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut process = Spawned::start(&mut command);
    let mut stdout = Lines::new(process.child.stdout.take().unwrap());
    let mut stderr = Lines::new(process.child.stderr.take().unwrap());
    assert_eq!(stdout.read().as_deref(), Some("ready"), "seed {seed}");
    let why = ["why", &process.pid().to_string(), "--duration", "1h", "--budget", "off"];
    let trace = match mode {
        Mode::Launched => None,
        Mode::Attached => Some(Trace::attach(process.pid(), &options)),
        Mode::Why => Some(Trace::start(nmt_trace().args(why).args(&options[2..]))),
    };
    process.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    let status = process.wait();
    assert!(status.success(), "seed {seed}: {status}\n{}", stderr.all());
    trace.map(Trace::wait);
    (stdout.all(), serde_json::from_slice(&std::fs::read(output).unwrap()).unwrap())
}

fn compare(seed: u64, totals: &mut Totals) {
    let (lines, snapshot) = run(seed);
    let processes = snapshot["processes"].as_array().unwrap();
    assert_eq!(processes.len(), lines.lines().count(), "seed {seed}");
    totals.runs += 1;
    for line in lines.lines() {
        let numbers = Vec::from_iter(line.split(' ').map(|it| it.parse::<u64>().unwrap()));
        let books = Books(processes.iter().find(|it| it["pid"] == numbers[0]).unwrap().clone());
        let context = format!("seed {seed}, process {}: {}", numbers[0], books["lost"]);
        assert_eq!((&books["malloc_state"], books.lost()), (&"exact".into(), 0), "{context}");
        books.assert_sums();
        for (library, own) in LIBRARIES.into_iter().zip(numbers[1..].chunks(4)) {
            let ours = FIGURES.map(|it| books.of_or_zero(library, &format!("malloc.{it}")));
            assert_eq!(ours, own, "{library}, {context}");
            totals.allocations += own[2];
        }
        totals.processes += 1;
    }
}

#[test]
fn random_calls_are_counted_as_the_subject_counts_them() {
    let minutes = std::env::var("NMT_TRACE_TEST_MINUTES").map_or(0, |it| it.parse().unwrap());
    let (began, mut totals) = (Instant::now(), Totals::default());
    let goes_on = |&seed: &u64| seed < 12 || began.elapsed() < Duration::from_secs(minutes * 60);
    (0..).take_while(goes_on).for_each(|seed| compare(seed, &mut totals));
    eprintln!("{totals:?}");
    assert!(
        totals.processes > totals.runs && totals.allocations > 3000 * totals.runs,
        "{totals:?}"
    );
}
