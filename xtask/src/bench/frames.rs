//! What a pair costs under interpreted frames, beside one under native frames.

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use nmt_trace_tests::{Books, Jdk, Node, Program, Python, Subject, Trace};
use serde_json::Value;

use super::measure::{median, step_seconds, table};
use crate::{setup, shell};

const ROUNDS: usize = 21;
const PAIRS: usize = 20_000;
const INTERPRETED_FRAMES: usize = 30;
const MEMRAY: &str = "memray==1.19.1";

/// A subject that makes [`PAIRS`] pairs at each step.
struct Case {
    name: String,
    command: Command,
    /// That of its 30 frames.
    language: Option<&'static str>,
}

/// The first is the one that the others are compared with.
fn cases() -> Vec<Case> {
    let mut native = Program::new("pairs.c").command();
    native.args(["1", &PAIRS.to_string()]);
    let mut cases = vec![Case { name: "C, 16 frames".into(), command: native, language: None }];
    for python in Python::all() {
        let mut command = python.subject("pairs.py");
        command.arg(PAIRS.to_string());
        cases.push(Case { name: python.name(), command, language: Some("python") });
    }
    let interpreted = Jdk::all().iter().filter(|jdk| jdk.version >= 11);
    let interpreted = interpreted.map(|jdk| (jdk, "-Xint", "interpreted"));
    for (jdk, option, mode) in interpreted.chain([(&Jdk::system(), "-Xbatch", "compiled")]) {
        let mut command = jdk.shop(&[option], "Pairs");
        command.arg(PAIRS.to_string());
        let name = format!("JDK {}, {mode}", jdk.version);
        cases.push(Case { name, command, language: Some("java") });
    }
    let addon = Program::new("node/addon.c").library("addon.node").build();
    for node in Node::all() {
        let mut command = node.subject("pairs.js");
        command.arg(PAIRS.to_string()).arg(&addon);
        cases.push(Case { name: node.name(), command, language: Some("javascript") });
    }
    cases
}

pub fn run() -> Result<()> {
    let mut cases = cases();
    let (mut subjects, mut traces) = (Vec::new(), Vec::new());
    for case in &mut cases {
        let (subject, started) = (Subject::start(&mut case.command), Instant::now());
        traces.push((Trace::attach(subject.pid(), &["--level", "detail"]), started.elapsed()));
        subjects.push(subject);
    }
    let mut peer = Python::system().subject("pairs.py");
    subjects.push(Subject::start(peer.arg(PAIRS.to_string()).arg(memray()?)));

    // They take turns, a step each, so that a noisy spell falls on them all.
    let mut micros = vec![Vec::new(); subjects.len()];
    for _ in 0..ROUNDS {
        for (subject, micros) in subjects.iter_mut().zip(&mut micros) {
            micros.push(step_seconds(subject) * 1e6 / PAIRS as f64);
        }
    }
    let cells = |own: &[f64]| {
        let ratio = median(own.iter().zip(&micros[0]).map(|(own, native)| own / native));
        format!("{:.2} | {ratio:.2}", median(own.to_vec()))
    };
    table(&["At detail level", "µs of CPU a pair", "To 16 native frames", "Probes live"]);
    for ((case, (trace, attached)), own) in cases.iter().zip(traces).zip(&micros) {
        check(case, &trace.stop().books())?;
        println!("| {} | {} | {:.2} s |", case.name, cells(own), attached.as_secs_f64());
    }
    let name = Python::system().name();
    println!(
        "| {name}, under memray with native stacks instead | {} | |",
        cells(&micros[cases.len()])
    );
    Ok(())
}

/// A walk that ends early is cheap.
fn check(case: &Case, books: &Books) -> Result<()> {
    let is_deep = |site: &&Value| {
        let frames = site["stack"].as_array().into_iter().flatten();
        let count = frames.filter(|it| it["language"].as_str() == case.language).count();
        case.language.is_none() || count >= INTERPRETED_FRAMES
    };
    let sites = books["sites"].as_array().into_iter().flatten().filter(is_deep);
    let pairs: u64 = sites.filter_map(|it| it["malloc"]["allocations"].as_u64()).sum();
    // A page cannot be read while the kernel moves it, which costs a few pairs their frames.
    let lacking = ((ROUNDS * PAIRS) as u64).saturating_sub(pairs);
    ensure!(lacking <= 100, "{}: {lacking} pairs lack their frames", case.name);
    Ok(())
}

/// The directory that it is installed in.
fn memray() -> Result<PathBuf> {
    let directory = setup::cache_dir()?.join(MEMRAY.replace("==", "-"));
    if !directory.exists() {
        setup::packages(&["python3-pip"])?;
        eprintln!("xtask: installing {MEMRAY} with pip into {}", directory.display());
        let mut pip = Command::new(Python::system().program);
        shell::run(
            pip.args(["-m", "pip", "install", "--quiet", MEMRAY, "--target"]).arg(&directory),
        )?;
    }
    Ok(directory)
}
