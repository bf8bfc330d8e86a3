//! How much slower Debian's sqlite3 and Python run.

use std::process::Command;

use anyhow::Result;
use nmt_trace_tests::Program;

use super::contender::Contender::{Bpftrace, Heaptrack, Untraced};
use super::contender::{DETAIL, MAPS, SAMPLED, SUMMARY, race};
use super::measure::{median, table};

const ROUNDS: usize = 5;

fn sqlite() -> Command {
    let checkpoint = ".system echo resting; read line";
    let workload = format!(".read '{}'", Program::source("workload.sql").display());
    let mut sqlite = Command::new("/usr/bin/sqlite3");
    sqlite.args([":memory:", ".output /dev/null", checkpoint]);
    sqlite.args([".open :memory:", &workload, checkpoint].repeat(ROUNDS));
    sqlite
}

fn python() -> Command {
    let mut python = Command::new("/usr/bin/python3");
    python.arg(Program::source("threaded.py"));
    python
}

pub fn run() -> Result<()> {
    let contenders = [Untraced, MAPS, SUMMARY, DETAIL, SAMPLED, Bpftrace, Heaptrack];
    let columns = [race(&contenders, ROUNDS, sqlite)?, race(&contenders, ROUNDS, python)?];
    table(&["CPU time", "sqlite3", "Python"]);
    for (index, contender) in contenders.iter().enumerate() {
        let cells = columns.each_ref().map(|seconds| {
            let [traced, untraced] = [index, 0].map(|index| median(seconds[index].clone()));
            format!("{:.0} ms, {:.2}x", traced * 1e3, traced / untraced)
        });
        println!("| {} | {} |", contender.name(), cells.join(" | "));
    }
    Ok(())
}
