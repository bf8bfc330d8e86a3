//! Real JVMs, with `jcmd VM.native_memory` as the oracle.

mod against_jcmd;
mod beyond_nmt;
mod census;
mod frames;
mod java_heap;
mod limits;

use std::process::Command;

use nmt_trace_tests::{Jdk, NmtReport, Report, Subject, nmt_trace, stdout_of};
use tempfile::TempDir;

const NMT_ON: &str = "-XX:NativeMemoryTracking=summary";
const G1: &str = "-XX:+UseG1GC";
const ZGC: &str = "-XX:+UseZGC";
const SERIAL: &str = "-XX:+UseSerialGC";
const PARALLEL: &str = "-XX:+UseParallelGC";

/// G1 on every JDK, and the other collectors on the system's and the newest.
fn setups() -> Vec<(&'static Jdk, &'static str)> {
    let newest = Jdk::all().iter().map(|jdk| jdk.version).max();
    let mut setups = Vec::new();
    for (index, jdk) in Jdk::all().iter().enumerate() {
        let every = index == 0 || Some(jdk.version) == newest;
        let collectors: &[_] = if every { &[G1, PARALLEL, SERIAL, ZGC] } else { &[G1] };
        setups.extend(collectors.iter().map(|&collector| (jdk, collector)));
    }
    setups
}

/// Runs `java` with a stripped libjvm, which lies in the directory that is returned.
fn start_stripped(jdk: &Jdk, java: &Command) -> (Subject, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let (whole, stripped) =
        (jdk.home.join("lib/server/libjvm.so"), directory.path().join("libjvm.so"));
    stdout_of(Command::new("strip").arg("-o").args([&stripped, &whole]));
    // The JVM finds its home from the library's path, so only a private mount can swap the file.
    let mut contained = Command::new("unshare");
    contained.args(["--mount", "sh", "-c", r#"mount --bind "$0" "$1" && shift && exec "$@""#]);
    contained.args([&stripped, &whole]).arg(java.get_program()).args(java.get_args());
    (Subject::start(&mut contained), directory)
}

/// The JVM's pid, and the bytes that its main thread has allocated.
fn checkpoint(subject: &Subject) -> (u32, u64) {
    let (pid, allocated) = subject.at.split_once(' ').expect("two numbers");
    (pid.parse().unwrap(), allocated.parse().unwrap())
}

/// What `nmt-trace report` or `nmt-trace diff` prints for these snapshots.
fn text(command: &str, reports: &[&Report]) -> NmtReport {
    let directory = tempfile::tempdir().unwrap();
    let files = reports.iter().enumerate().map(|(index, report)| {
        let path = directory.path().join(format!("{index}.json"));
        std::fs::write(&path, report.json.to_string()).unwrap();
        path
    });
    NmtReport::parse(&stdout_of(nmt_trace().args([command, "--scale", "B"]).args(files)))
}

fn notices(report: &Report) -> String {
    report.books()["notices"].to_string()
}
