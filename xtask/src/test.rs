//! `cargo xtask test`.

use std::time::Instant;

use anyhow::{Result, ensure};
use nmt_trace_tests::cargo;

use crate::{build, ebpf, setup};

#[derive(clap::Args)]
pub struct Args {
    /// Run only these suites of tests/suite
    suites: Vec<String>,
    /// Arguments for the suites, such as part of a test's name
    #[arg(last = true)]
    filters: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    setup::for_tests()?;
    let built = build::tests(args.suites.iter().map(String::as_str))?;
    let mut failed = Vec::new();
    let mut suites = args.suites.clone();
    if suites.is_empty() {
        ebpf::check_fresh()?;
        let unprivileged = ["--workspace", "--exclude", "nmt-trace-tests", "--no-fail-fast"];
        if !cargo().args(["test", "--locked"]).args(unprivileged).status()?.success() {
            failed.push("the unprivileged tests");
        }
        suites.extend(built.suites.keys().cloned());
    }
    for name in &suites {
        eprintln!("xtask: running the suite {name} as root");
        let started = Instant::now();
        if !built.as_root(built.suite(name)?)?.args(&args.filters).status()?.success() {
            failed.push(name);
        }
        eprintln!("xtask: {name} took {:.0?}", started.elapsed());
    }
    build::reclaim_subjects()?;
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}
