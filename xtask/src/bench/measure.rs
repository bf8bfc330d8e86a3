//! Clocks, medians and tables.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use nmt_trace_tests::{MIB, Subject};

/// One line on the hardware, the kernel and how busy they are.
pub fn machine() -> Result<String> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = processors.lines().find_map(|line| line.strip_prefix("model name\t: "));
    let load = fs::read_to_string("/proc/loadavg")?;
    Ok(format!(
        "{} cores of {}, Linux {}, load {}",
        std::thread::available_parallelism()?,
        model.context("no model name in /proc/cpuinfo")?,
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
        load.split(' ').next().unwrap_or_default(),
    ))
}

/// The CPU time of all the threads of a process, in the kernel too, where probes run.
pub fn cpu_time(pid: u32) -> Duration {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes only to the local that it is given.
    let failed = unsafe {
        libc::clock_getcpuclockid(pid as i32, &mut clock) != 0
            || libc::clock_gettime(clock, &mut time) != 0
    };
    assert!(!failed, "process {pid} is gone");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The CPU seconds that one step costs a subject.
pub fn step_seconds(subject: &mut Subject) -> f64 {
    let before = cpu_time(subject.pid());
    subject.step();
    (cpu_time(subject.pid()) - before).as_secs_f64()
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// Table cells for the ratios of paired rounds: the median change, and its 95% interval.
pub fn paired_change(ratios: impl IntoIterator<Item = f64>) -> String {
    let mut changes = Vec::from_iter(ratios.into_iter().map(|ratio| 100.0 * (ratio - 1.0)));
    changes.sort_by(f64::total_cmp);
    // The sign test's interval of a median, which a few disturbed rounds do not widen.
    let rounds = changes.len() as f64;
    let outside = (rounds / 2.0 - 0.98 * rounds.sqrt()) as usize;
    let (low, high) = (changes[outside], changes[changes.len() - 1 - outside]);
    format!("{:+.1}% | {low:+.1}% to {high:+.1}%", median(changes))
}

/// What the kernel charges for the BPF maps and programs that a process holds.
pub fn kernel_bytes(pid: u32) -> Result<u64> {
    let mut objects = std::collections::BTreeMap::new();
    for file in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
        let text = fs::read_to_string(file?.path()).unwrap_or_default();
        let line = |name: &str| text.lines().find(|line| line.starts_with(name));
        if let (Some(id), Some(size)) = (line("map_id:").or(line("prog_id:")), line("memlock:")) {
            objects.insert(id.to_owned(), size["memlock:".len()..].trim().parse::<u64>()?);
        }
    }
    Ok(objects.values().sum())
}

/// The kind of probe with which a tracer sees mapping calls, from the links that it holds.
pub fn mapping_probes(pid: u32) -> Result<&'static str> {
    let files = fs::read_dir(format!("/proc/{pid}/fdinfo"))?;
    let links = String::from_iter(files.flatten().flat_map(|it| fs::read_to_string(it.path())));
    Ok(match ["mmap_lock_released", "sys_enter"].map(|name| links.contains(name)) {
        [true, _] => "the mmap lock's tracepoints",
        [_, true] => "the system call tracepoints",
        _ => "fentry probes",
    })
}

/// In the MB of the reports, which is 1024 KB.
pub fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / MIB as f64)
}

/// Starts a Markdown table, whose rows are then printed as `| a | b |`.
pub fn table(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

/// Waits for a child to exit, leaves it unreaped, and returns the highest RSS of its life.
pub fn peak_resident_at_exit(pid: u32) -> Result<u64> {
    // SAFETY: both are plain C structs, for which zeroes are valid, and the call writes only to them.
    let (outcome, usage) = unsafe {
        let (mut info, mut usage): (libc::siginfo_t, libc::rusage) = std::mem::zeroed();
        let flags = libc::WEXITED | libc::WNOWAIT;
        (
            libc::syscall(libc::SYS_waitid, libc::P_PID, pid, &raw mut info, flags, &raw mut usage),
            usage,
        )
    };
    anyhow::ensure!(outcome == 0, std::io::Error::last_os_error());
    Ok(usage.ru_maxrss as u64 * 1024)
}
