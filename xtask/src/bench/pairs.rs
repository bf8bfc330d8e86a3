//! What one malloc and its free cost the traced thread.

use anyhow::Result;
use nmt_trace_tests::Program;

use super::contender::Contender::{self, Baseline, Bpftrace, Floor, Heaptrack, Untraced, Why};
use super::contender::{BASELINE, DETAIL, MAPS, SAMPLED, SUMMARY, race};
use super::measure::{median, table};

const CONTENDERS: [Contender; 9] =
    [Untraced, MAPS, Floor, SUMMARY, DETAIL, SAMPLED, Why, Bpftrace, Heaptrack];
const BASELINES: [Contender; 2] =
    [Baseline(&["--level", "summary"]), Baseline(&["--level", "detail"])];
const ROUNDS: usize = 21;
const PAIRS: usize = 20_000;

pub fn run() -> Result<()> {
    let mut contenders = CONTENDERS.to_vec();
    contenders.extend(std::env::var_os(BASELINE).into_iter().flat_map(|_| BASELINES));
    let mut columns = Vec::new();
    for threads in [1, 2] {
        let seconds = race(&contenders, ROUNDS, || {
            let mut command = Program::new("pairs.c").command();
            command.args([threads, PAIRS].map(|number| number.to_string()));
            command
        })?;
        columns.push((seconds, 1e6 / (threads * PAIRS) as f64));
    }

    table(&["µs of CPU a pair", "1 thread", "2 threads"]);
    for (index, contender) in contenders.iter().enumerate() {
        let cells = columns.iter().map(|(seconds, scale)| median(seconds[index].clone()) * scale);
        let cells = Vec::from_iter(cells.map(|micros| format!("{micros:.2}")));
        println!("| {} | {} |", contender.name(), cells.join(" | "));
    }

    table(&["Ratio", "1 thread", "2 threads"]);
    for (label, over, under) in [
        ("bpftrace to summary", Bpftrace, SUMMARY),
        ("Summary to the floor", SUMMARY, Floor),
        ("Detail, 16 frames, to the floor", DETAIL, Floor),
        ("bpftrace to detail", Bpftrace, DETAIL),
        ("Detail to heaptrack", DETAIL, Heaptrack),
        ("Summary to the baseline's", SUMMARY, BASELINES[0]),
        ("Detail to the baseline's", DETAIL, BASELINES[1]),
    ] {
        let index = |one| contenders.iter().position(|&it| it == one);
        let Some((over, under)) = index(over).zip(index(under)) else { continue };
        let cells = Vec::from_iter(columns.iter().map(|(seconds, _)| {
            let ratios =
                seconds[over].iter().zip(&seconds[under]).map(|(over, under)| over / under);
            format!("{:.2}", median(ratios))
        }));
        println!("| {label} | {} |", cells.join(" | "));
    }
    Ok(())
}
