//! What the daemon at `maps` adds to each request of redis-server, watched or not.

use std::process::Command;

use anyhow::Result;
use nmt_trace_tests::{Cgroup, Daemon, Redis, stdout_of};

use super::measure::{cpu_time, mapping_probes, median, paired_change, table};

const ROUNDS: usize = 40;
const BURSTS: usize = 5;
/// Of each of SET and GET. Unpipelined, so that system calls are as large a share as they can be.
const REQUESTS: u32 = 2000;
const CASES: [&str; 5] = [
    "No daemon",
    "No daemon again (the noise)",
    "Unwatched",
    "Watched",
    "Watched, with `--syscall-probes tracepoints`",
];

pub fn run() -> Result<()> {
    let (redis, empty) = (Redis::start(), Cgroup::create());
    let pid = redis.pid().to_string();
    // On one core, the scheduler's choice of cores adds no noise.
    stdout_of(Command::new("taskset").args(["-p", "1", &pid]));
    micros_a_request(&redis);

    println!("\nThe daemon uses {}.", mapping_probes(Daemon::on(&empty, &[]).pid())?);

    let mut rounds = [[0.0; CASES.len()]; ROUNDS];
    for (number, round) in rounds.iter_mut().enumerate() {
        // The order turns, so that drift favours no case.
        for case in (0..CASES.len()).map(|turn| (turn + number) % CASES.len()) {
            let daemon = match case {
                0 | 1 => None,
                2 => Some(Daemon::on(&empty, &[])),
                3 => Some(Daemon::start(&["--pid", &pid])),
                _ => Some(Daemon::start(&["--pid", &pid, "--syscall-probes", "tracepoints"])),
            };
            round[case] = micros_a_request(&redis);
            if let Some(daemon) = daemon {
                daemon.trace.stop();
            }
        }
    }

    table(&["redis-server", "µs of CPU a request", "Median change", "95% interval"]);
    for (case, name) in CASES.iter().enumerate() {
        let micros = median(rounds.iter().map(|round| round[case]));
        let change = paired_change(rounds.map(|round| round[case] / round[0]));
        println!("| {name} | {micros:.2} | {change} |");
    }
    Ok(())
}

fn micros_a_request(redis: &Redis) -> f64 {
    let client = redis.client("redis-benchmark");
    let mut load = Command::new("taskset");
    load.arg("1").arg(client.get_program()).args(client.get_args());
    load.args(format!("-q -t set,get -c 1 -r 1000 -d 100 -n {REQUESTS}").split(' '));
    median((0..BURSTS).map(|_| {
        let before = cpu_time(redis.pid());
        stdout_of(&mut load);
        (cpu_time(redis.pid()) - before).as_secs_f64() * 1e6 / f64::from(2 * REQUESTS)
    }))
}
