//! `cargo xtask bench`. Each benchmark runs as root with the release build, and prints Markdown.

mod budget;
mod census;
mod contender;
mod daemon_host;
mod daemon_redis;
mod frames;
mod jvm;
mod libraries;
mod measure;
mod page;
mod pairs;
mod programs;
mod redis;
mod series;
mod startup;
mod stress;
mod syscalls;
mod verdicts;

use std::env;
use std::time::Instant;

use anyhow::Result;

use crate::{build, setup, shell};

type Benchmark = (&'static str, fn() -> Result<()>);

const BENCHMARKS: &[Benchmark] = &[
    ("pairs", pairs::run),
    ("frames", frames::run),
    ("programs", programs::run),
    ("syscalls", syscalls::run),
    ("startup", startup::run),
    ("libraries", libraries::run),
    ("redis", redis::run),
    ("javac", jvm::javac),
    ("jvm-storm", jvm::storm),
    ("stress", stress::run),
    ("series", series::run),
    ("page", page::run),
    ("census", census::one_gigabyte),
    ("census-10gb", census::ten_gigabytes),
    ("budget-servers", budget::servers),
    ("budget-neighbours", budget::neighbours),
    ("daemon-redis", daemon_redis::run),
    ("daemon-host", daemon_host::thousand),
    ("daemon-churn", daemon_host::churn),
    ("verdicts-busy", budget::verdicts),
];

/// The one benchmark that takes options.
const VERDICTS: &str = "verdicts";

#[derive(clap::Args)]
pub struct Args {
    /// Run only these
    #[arg(value_parser = Vec::from_iter(BENCHMARKS.iter().map(|(name, _)| *name).chain([VERDICTS])))]
    names: Vec<String>,
    /// Everything is built, and this is the run as root
    #[arg(long, hide = true)]
    built: bool,
    #[command(flatten)]
    verdicts: verdicts::Options,
}

pub fn run(args: &Args) -> Result<()> {
    if !args.built {
        setup::for_tests()?;
        setup::packages(&["bpftrace", "libheaptrack"])?;
        let built = build::release(&["--package", "empty-probes", "--bin", "empty-probes"])?;
        let mut as_root = built.as_root(&env::current_exe()?)?;
        let outcome = shell::run(as_root.args(env::args_os().skip(1)).arg("--built"));
        return build::reclaim_subjects().and(outcome);
    }
    println!("{}", measure::machine()?);
    let verdicts = || verdicts::run(&args.verdicts);
    let all = BENCHMARKS.iter().map(|(name, run)| (*name, run as &dyn Fn() -> Result<()>));
    for (name, benchmark) in all.chain([(VERDICTS, &verdicts as _)]) {
        if args.names.is_empty() || args.names.iter().any(|chosen| chosen == name) {
            println!("\n## {name}");
            let started = Instant::now();
            benchmark()?;
            eprintln!("xtask: {name} took {:.0?}", started.elapsed());
        }
    }
    Ok(())
}
