//! What tracing costs a JVM beside HotSpot's own NMT, and that a JVM lives through minutes of it.

use std::fs;
use std::time::Instant;

use anyhow::{Result, ensure};
use nmt_trace_tests::{Jdk, Program, Subject, Trace};

use super::measure::{median, paired_change, step_seconds, table};

const ROUNDS: usize = 15;
const COPIES: usize = 60;
const STORM_SECONDS: u32 = 180;

/// A name, the JVM's options, and the tracer's if there is one.
type Setup = (&'static str, &'static [&'static str], Option<&'static [&'static str]>);

const SETUPS: [Setup; 7] = [
    ("Untraced", &[], None),
    ("`--level maps`", &[], Some(&["--level", "maps"])),
    ("`--level maps --java-heap`", &[], Some(&["--level", "maps", "--java-heap"])),
    ("`--level summary`", &[], Some(&["--level", "summary"])),
    ("`--level detail`", &[], Some(&["--level", "detail"])),
    ("HotSpot's NMT, summary", &["-XX:NativeMemoryTracking=summary"], None),
    ("HotSpot's NMT, detail", &["-XX:NativeMemoryTracking=detail"], None),
];

/// A fresh JVM each time compiles copies of the subject's own source, so the JIT is busy throughout.
pub fn javac() -> Result<()> {
    let (jdk, directory) = (Jdk::system(), tempfile::tempdir()?);
    let source = fs::read_to_string(Program::source("java/Subject.java"))?;
    for name in (0..COPIES).map(|copy| format!("Subject{copy}")) {
        fs::write(directory.path().join(format!("{name}.java")), source.replace("Subject", &name))?;
    }
    let compile = format!("javac={}", directory.path().display());

    let mut seconds = SETUPS.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for ((name, java, tracer), seconds) in SETUPS.iter().zip(&mut seconds) {
            let mut subject = Subject::start(&mut jdk.subject(java, &["idle", &compile]));
            let trace = tracer.map(|options| Trace::attach(subject.pid(), options));
            let started = Instant::now();
            seconds.push([step_seconds(&mut subject), started.elapsed().as_secs_f64()]);
            if let Some(books) = trace.map(|trace| trace.stop().books()) {
                ensure!(books.lost() == 0, "{name} lost events: {}", books["lost"]);
                ensure!(books["jvm"].is_object(), "{name} saw no JVM");
            }
        }
    }
    let title = format!("javac on JDK {}", jdk.version);
    table(&[&title, "Elapsed", "CPU time", "Median change in CPU time", "95% interval"]);
    for ((name, ..), rounds) in SETUPS.iter().zip(&seconds) {
        let [cpu, elapsed] = [0, 1].map(|clock| median(rounds.iter().map(|it| it[clock])));
        let ratios = rounds.iter().zip(&seconds[0]).map(|(it, untraced)| it[0] / untraced[0]);
        println!("| {name} | {elapsed:.2} s | {cpu:.2} s | {} |", paired_change(ratios));
    }
    Ok(())
}

/// Every probe, on a JVM that collects, throws, overflows its stack and unloads classes without pause.
pub fn storm() -> Result<()> {
    const STEP_SECONDS: u32 = 10;
    let step = format!("storm={STEP_SECONDS}");
    let steps = [vec!["idle"], vec![&step; (STORM_SECONDS / STEP_SECONDS) as usize]].concat();
    let mut subject = Subject::start(&mut Jdk::system().subject(&["-XX:+UseG1GC"], &steps));
    let trace = Trace::attach(subject.pid(), &["--level", "detail", "--java-heap"]);
    for _ in &steps[1..] {
        subject.step();
    }
    let books = trace.stop().books();
    books.assert_sums();
    ensure!(subject.finish().success(), "the JVM died");
    table(&["Traced for", "Probe hits", "Lost", "JVM"]);
    println!("| {STORM_SECONDS} s | {} | {} | alive |", books["cost"]["probe_hits"], books["lost"]);
    Ok(())
}
