//! The ways to trace a subject that the benchmarks set side by side.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use nmt_trace_tests::{Subject, Trace, nmt_trace, tracer_path};
use tempfile::TempDir;

use super::measure::step_seconds;

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Untraced,
    /// Our three probe points, with an empty program.
    Floor,
    Ours(&'static [&'static str]),
    /// `nmt-trace why`, which places no return probes.
    Why,
    /// The build that [`BASELINE`] names.
    Baseline(&'static [&'static str]),
    Bpftrace,
    Heaptrack,
}

/// The variable with the path of another build of nmt-trace, to set beside this one.
pub const BASELINE: &str = "NMT_TRACE_BASELINE";

pub const MAPS: Contender = Contender::Ours(&["--level", "maps"]);
pub const SUMMARY: Contender = Contender::Ours(&["--level", "summary"]);
pub const DETAIL: Contender = Contender::Ours(&["--level", "detail"]);
pub const SAMPLED: Contender = Contender::Ours(&["--level", "detail", "--sample-bytes", "512K"]);

/// Live bytes and their peak, with no stacks and no owners. It says "live" once its probes are.
const BPFTRACE_JOB: &str = r#"
uprobe:LIBC:malloc /pid == $1/ { @size[tid] = arg0; }
uretprobe:LIBC:malloc /pid == $1/ {
    $size = @size[tid];
    @block[retval] = $size;
    @bytes += $size;
    if (@bytes > @peak) { @peak = @bytes; }
}
uprobe:LIBC:free /pid == $1/ { @bytes -= @block[arg0]; delete(@block[arg0]); }
interval:ms:20 /!@said/ { @said = 1; printf("live\n"); }"#;

impl Contender {
    pub fn name(self) -> String {
        match self {
            Self::Untraced => "Untraced".into(),
            Self::Floor => "Three empty probes (the floor)".into(),
            Self::Ours(options) => format!("`{}`", options.join(" ")),
            Self::Why => "`why`".into(),
            Self::Baseline(options) => format!("The baseline, `{}`", options.join(" ")),
            Self::Bpftrace => "bpftrace, no stacks".into(),
            Self::Heaptrack => "heaptrack, preloaded".into(),
        }
    }

    /// Starts a subject, not yet probed, on a copy of libc that no other process maps. So the
    /// contenders share no breakpoint, and bpftrace 0.17, whose uprobes ignore `-p`, traps only it.
    pub fn start(self, program: Command) -> Result<Entrant> {
        let directory = tempfile::tempdir()?;
        fs::copy("/lib/x86_64-linux-gnu/libc.so.6", directory.path().join("libc.so.6"))?;
        // Unlike variables, the loader's options do not pass to the subject's children.
        let mut command = Command::new("/lib64/ld-linux-x86-64.so.2");
        command.arg("--library-path").arg(directory.path());
        if self == Self::Heaptrack {
            let library = "/usr/lib/heaptrack/libheaptrack_preload.so";
            ensure!(Path::new(library).exists(), "{library} is missing");
            command.args(["--preload", library]);
            command.env("DUMP_HEAPTRACK_OUTPUT", directory.path().join("heaptrack"));
        }
        command.arg(program.get_program()).args(program.get_args());
        let subject = Subject::start(&mut command);
        Ok(Entrant { contender: self, trace: None, floor: None, subject, directory })
    }
}

/// A subject under one contender.
pub struct Entrant {
    contender: Contender,
    pub trace: Option<Trace>,
    floor: Option<Subject>,
    pub subject: Subject,
    directory: TempDir,
}

impl Entrant {
    /// Returns once the probes are live.
    pub fn attach(&mut self) {
        let pid = self.subject.pid().to_string();
        match self.contender {
            Contender::Untraced | Contender::Heaptrack => {}
            Contender::Floor => {
                let program = tracer_path().with_file_name("empty-probes");
                self.floor = Some(Subject::start(Command::new(program).arg(pid)));
            }
            Contender::Ours(options) => {
                self.trace = Some(Trace::attach(self.subject.pid(), options))
            }
            Contender::Why => {
                let options = ["--format", "json", "--duration", "1h", "--budget", "off"];
                self.trace = Some(Trace::start(nmt_trace().args(["why", &pid]).args(options)));
            }
            Contender::Baseline(options) => {
                let mut baseline = Command::new(std::env::var_os(BASELINE).unwrap_or_default());
                baseline.args(["--format", "json", "--pid", &pid]).args(options);
                self.trace = Some(Trace::start(&mut baseline));
            }
            Contender::Bpftrace => {
                let libc = self.directory.path().join("libc.so.6");
                let job = BPFTRACE_JOB.replace("LIBC", &libc.to_string_lossy());
                let mut bpftrace = Command::new("bpftrace");
                bpftrace.env("BPFTRACE_MAP_KEYS_MAX", "200000");
                let mut trace =
                    Trace::spawn(bpftrace.args(["-B", "line", "-p", &pid, "-e", &job, &pid]));
                trace.stdout.wait_for("live");
                self.trace = Some(trace);
            }
        }
    }

    /// Stops the tracer, and fails if it did not do its job: a probe that missed is cheap.
    fn finish(mut self) -> Result<()> {
        let Some(trace) = self.trace.take() else { return Ok(()) };
        let report = trace.stop();
        if self.contender == Contender::Bpftrace {
            ensure!(report.stdout.contains("@peak: "), "bpftrace saw no block");
        } else if self.contender != MAPS {
            let books = report.books();
            ensure!(books.lost() == 0, "nmt-trace lost events: {}", books["lost"]);
            ensure!(books.total("malloc.allocations") > 0, "nmt-trace saw no block");
        }
        Ok(())
    }
}

/// The CPU seconds of each step, by contender. The contenders take turns, a step each, so that a
/// noisy spell falls on them all.
pub fn race(
    contenders: &[Contender],
    rounds: usize,
    command: impl Fn() -> Command,
) -> Result<Vec<Vec<f64>>> {
    let mut entrants = Vec::new();
    for contender in contenders {
        let mut entrant = contender.start(command())?;
        entrant.attach();
        entrants.push(entrant);
    }
    let mut seconds = vec![Vec::new(); contenders.len()];
    for _ in 0..rounds {
        for (entrant, seconds) in entrants.iter_mut().zip(&mut seconds) {
            seconds.push(step_seconds(&mut entrant.subject));
        }
    }
    entrants.into_iter().try_for_each(Entrant::finish)?;
    Ok(seconds)
}
