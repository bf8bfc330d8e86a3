//! What bursts cost a process that is not traced, among 1,000 that share its libc.

use std::process::Command;

use anyhow::Result;
use nmt_trace_tests::{Busy, Program, Spawned, Subject};

use super::why::why;
use crate::bench::measure::{median, paired_change, table};

const ROUNDS: usize = 10;
const FIGURES: [&str; 3] = ["A fork and its exit", "The slowest fork in 3 s", "A page fault"];

pub fn run() -> Result<()> {
    let _crowd = Vec::from_iter((0..1000).map(|_| Spawned::start(Command::new("sleep").arg("1h"))));
    let busy = Busy::start("no_leak", "");
    let mut neighbour = Subject::start(&mut Program::new("neighbour.c").command());
    let mut measure = || {
        let nanos = neighbour.step().split(' ').map(|it| it.parse::<f64>().expect("a number"));
        Vec::from_iter(nanos.map(|it| it / 1e3))
    };
    let rounds = [(); ROUNDS].map(|()| {
        let alone = measure();
        let trace = why(busy.0.pid(), 60);
        // The first seconds have the census, and no steady bursts yet.
        measure();
        let beside_bursts = measure();
        trace.stop();
        (alone, beside_bursts)
    });
    table(&["µs, in a neighbour", "No tracer", "Bursts", "Median change", "95% interval"]);
    for (index, name) in FIGURES.iter().enumerate() {
        let pairs = rounds.each_ref().map(|(alone, beside)| (alone[index], beside[index]));
        let (alone, beside) = (median(pairs.map(|it| it.0)), median(pairs.map(|it| it.1)));
        let change = paired_change(pairs.map(|(alone, beside)| beside / alone));
        println!("| {name} | {alone:.2} | {beside:.2} | {change} |");
    }
    Ok(())
}
