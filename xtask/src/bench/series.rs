//! The size of a long series at the detail level, and the memory that writing and reading it take.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use nmt_trace_tests::{Python, Spawned, nmt_trace, stdout_of};

use super::measure::{megabytes, peak_resident_at_exit, table};

const SCRIPT: &str = "import asyncio, ssl, unittest, time; time.sleep(10)";

pub fn run() -> Result<()> {
    let directory = tempfile::tempdir()?;
    table(&["File", "Snapshots", "Size", "The tracer's peak", "The peak of `diff`"]);
    for name in ["series.json", "series.json.gz"] {
        let path = directory.path().join(name);
        let mut trace = nmt_trace();
        trace.args(["--level", "detail", "--interval", "1s", "-o"]).arg(&path);
        let writing = peak(trace.arg("--").arg(Python::system().program).args(["-c", SCRIPT]))?;
        let reading = peak(nmt_trace().arg("diff").arg(&path))?;
        let count = stdout_of(Command::new("zgrep").args(["-c", ""]).arg(&path));
        let size = megabytes(path.metadata()?.len());
        println!("| {name} | {} | {size} | {writing} | {reading} |", count.trim());
    }
    Ok(())
}

fn peak(command: &mut Command) -> Result<String> {
    let mut process = Spawned::start(command.stdout(Stdio::null()).stderr(Stdio::null()));
    let bytes = peak_resident_at_exit(process.pid())?;
    ensure!(process.wait().success(), "{command:?} failed");
    Ok(megabytes(bytes))
}
