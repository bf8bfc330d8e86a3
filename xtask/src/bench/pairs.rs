//! What one malloc and its free cost the traced thread.

use anyhow::Result;
use nmt_trace_tests::Program;

use super::contender::Contender::{self, Bpftrace, Floor, Heaptrack, Untraced};
use super::contender::{DETAIL, MAPS, SAMPLED, SUMMARY, race};
use super::measure::{median, table};

const CONTENDERS: [Contender; 8] =
    [Untraced, MAPS, Floor, SUMMARY, DETAIL, SAMPLED, Bpftrace, Heaptrack];
const ROUNDS: usize = 21;
const PAIRS: usize = 20_000;

pub fn run() -> Result<()> {
    let mut columns = Vec::new();
    for threads in [1, 2] {
        let seconds = race(&CONTENDERS, ROUNDS, || {
            let mut command = Program::new("pairs.c").command();
            command.args([threads, PAIRS].map(|number| number.to_string()));
            command
        })?;
        columns.push((seconds, 1e6 / (threads * PAIRS) as f64));
    }

    table(&["µs of CPU a pair", "1 thread", "2 threads"]);
    for (index, contender) in CONTENDERS.iter().enumerate() {
        let cells = columns.iter().map(|(seconds, scale)| median(seconds[index].clone()) * scale);
        let cells = Vec::from_iter(cells.map(|micros| format!("{micros:.2}")));
        println!("| {} | {} |", contender.name(), cells.join(" | "));
    }

    table(&["Ratio", "1 thread", "2 threads", "Goal"]);
    for (label, over, under, goal) in [
        ("bpftrace to summary", Bpftrace, SUMMARY, "at least 3"),
        ("Summary to the floor", SUMMARY, Floor, "at most 1.5"),
        ("bpftrace to detail, 16 frames", Bpftrace, DETAIL, "at least 2.2"),
        ("Detail to heaptrack", DETAIL, Heaptrack, ""),
    ] {
        let [over, under] =
            [over, under].map(|one| CONTENDERS.iter().take_while(|&&c| c != one).count());
        let cells = Vec::from_iter(columns.iter().map(|(seconds, _)| {
            let ratios =
                seconds[over].iter().zip(&seconds[under]).map(|(over, under)| over / under);
            format!("{:.2}", median(ratios))
        }));
        println!("| {label} | {} | {goal} |", cells.join(" | "));
    }
    Ok(())
}
