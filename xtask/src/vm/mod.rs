//! `cargo xtask vm`: the core kernel tests on Debian's kernels, under QEMU.

mod kernel;

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use nmt_trace_tests::{GUEST_MARK, target_dir, workspace_root};

use crate::build::{self, Built};
use crate::setup;
use crate::shell::quote;
use kernel::{KERNELS, pack_initramfs};

/// What the guests run: a suite, and its arguments. Ignored tests, which are for guests only, run too.
/// Each takes ten seconds or more under emulation, so those that no kernel should change are left out.
const SUITES: &[(&str, &str)] = &[
    ("accounting", "--skip event_buffer --skip block_table --skip peak --skip freeing_a_block"),
    ("allocators", "each_shared_allocator"),
    ("budget", "come_and_go"),
    ("call_sites", "every_shape_of_frame inlined_calls_after another_has_taken_its_place"),
    ("command_line", "guest_ failure_is_passed_on 32_bit"),
    ("daemon_guest", ""),
    ("leaks", "survival_size_classes a_live_diff"),
    ("mapping_probes", ""),
    (
        "processes",
        "--skip several_targets --skip deleted --skip reused_pid --skip came_and_went --skip threads_are_counted",
    ),
    ("rules", "innermost_matching_frame pool_function_that_throws"),
    ("python", "mount_namespace"),
    ("safety", "leaves_nothing_in_the_target neighbour failed_new"),
    ("trust", "with_why_a_handler a_call_left_by peak_from_before"),
];

const FOOTPRINT: (&str, &str) = ("footprint_guest", "");
/// That suite runs on this kernel alone, and twice: the memory controller cannot change hierarchies
/// once it is used, so cgroup v1 takes a guest of its own.
const FOOTPRINT_KERNEL: &str = "6.1";

/// One test at a time: a guest's two CPUs share one thread, and some tests change the whole machine.
const SUITE_OPTIONS: &str = "--include-ignored --color never --test-threads=1";

const PASSED: &str = "every suite passed";
const TIME_LIMIT: &str = "25m";

#[derive(clap::Args)]
pub struct Args {
    /// Boot only this kernel
    #[arg(long, value_parser = series())]
    kernel: Option<String>,
    /// Boot only the guests with this version of cgroups
    #[arg(long, value_name = "VERSION", value_parser = clap::value_parser!(u8).range(1..=2))]
    cgroup: Option<u8>,
    /// Run this suite instead of the core tests
    suite: Option<String>,
    /// Arguments for that suite, such as part of a test's name
    #[arg(last = true, requires = "suite")]
    filters: Vec<String>,
}

pub fn series() -> Vec<&'static str> {
    KERNELS.iter().map(|kernel| kernel.series).collect()
}

/// Installs QEMU and downloads the kernels.
pub fn prepare() -> Result<()> {
    setup::packages(&["busybox-static", "qemu-system-x86"])?;
    KERNELS.iter().try_for_each(|kernel| kernel.fetch().map(drop))
}

pub fn run(args: &Args) -> Result<()> {
    setup::for_tests()?;
    prepare()?;
    let filters = args.filters.join(" ");
    let all = match args.suite.as_deref() {
        Some(suite) => vec![(suite, filters.as_str())],
        None => [&[FOOTPRINT], SUITES].concat(),
    };
    let built = build::tests(all.iter().map(|(name, _)| *name))?;

    let directory = target_dir().join("vm");
    fs::create_dir_all(&directory)?;
    fs::create_dir_all(target_dir().join("subjects"))?;
    let mut guests = Vec::new();
    for (kernel, cgroup) in KERNELS.iter().flat_map(|kernel| [(kernel, 2), (kernel, 1)]) {
        let runs_here = |(name, _): &(&str, &str)| match *name == FOOTPRINT.0 {
            true => kernel.series == FOOTPRINT_KERNEL,
            false => cgroup == 2,
        };
        let suites = Vec::from_iter(all.iter().copied().filter(runs_here));
        if !suites.is_empty()
            && args.kernel.as_ref().is_none_or(|series| series == kernel.series)
            && args.cgroup.is_none_or(|version| version == cgroup)
        {
            let name = format!("{}{}", kernel.series, if cgroup == 1 { "-cgroup-v1" } else { "" });
            let log = directory.join(format!("{name}.log"));
            let settings = format!("{}cgroup_version={cgroup}\n", settings(&built, &suites)?);
            let guest = boot(&kernel.fetch()?, &settings, &log)?;
            eprintln!("xtask: Linux {name} is running; its console is {}", log.display());
            guests.push((name, log, guest));
        }
    }
    ensure!(
        !guests.is_empty(),
        "no such guest: cgroup v1 is for {} alone, and that for Linux {FOOTPRINT_KERNEL}",
        FOOTPRINT.0
    );
    let mut failed = Vec::new();
    for (series, log, mut guest) in guests {
        guest.wait()?;
        let console = String::from_utf8_lossy(&fs::read(log)?).into_owned();
        println!("{console}");
        if !console.contains(PASSED) {
            failed.push(series);
        }
    }
    ensure!(failed.is_empty(), "the tests failed on Linux {}", failed.join(" and "));
    Ok(())
}

/// Boots one guest whose pid 1 runs this shell command, and waits until it powers off.
pub fn run_alone(series: &str, command: &str, log: &Path) -> Result<()> {
    prepare()?;
    let kernel = KERNELS.iter().find(|it| it.series == series).context("no such kernel")?;
    for directory in ["vm", "subjects"] {
        fs::create_dir_all(target_dir().join(directory))?;
    }
    let [workspace, target] =
        [workspace_root(), &target_dir()].map(|path| quote(&path.to_string_lossy()));
    let tests = quote(command);
    let settings =
        format!("workspace={workspace}\ntarget={target}\ntests={tests}\ncgroup_version=2\n");
    eprintln!("xtask: Linux {series} is running; its console is {}", log.display());
    boot(&kernel.fetch()?, &settings, log)?.wait()?;
    Ok(())
}

/// The shell variables that init.sh reads.
fn settings(built: &Built, suites: &[(&str, &str)]) -> Result<String> {
    let path = |path: &Path| quote(&path.to_string_lossy());
    let mut tests = format!("uname -r; cd {}/tests; failed=", path(workspace_root()));
    for (name, arguments) in suites {
        let suite = path(built.suite(name)?);
        tests += &format!("; {suite} {SUITE_OPTIONS} {arguments} || failed=1");
    }
    tests += &format!("; [ $failed ] || echo {PASSED}");
    Ok(format!(
        "workspace={}\ntarget={}\ntests={}\nexport NMT_TRACE={} CARGO_TARGET_DIR=\"$target\"\n",
        path(workspace_root()),
        path(&target_dir()),
        quote(&tests),
        path(&built.program("nmt-trace")?),
    ))
}

fn boot(kernel: &Path, settings: &str, log: &Path) -> Result<Child> {
    let initramfs = log.with_extension("cpio");
    pack_initramfs(kernel, settings, &initramfs)?;
    let share = "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap";
    let mut qemu = Command::new("timeout");
    qemu.args(["--foreground", TIME_LIMIT, "qemu-system-x86_64"])
        // With a thread for each CPU, QEMU 7.2 can run stale code after the kernel patches itself.
        .args(["-accel", "tcg,thread=single", "-smp", "2", "-m", "3G"])
        .args(["-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot"])
        .args(["-virtfs", share, "-append"])
        .arg(format!("console=ttyS0 quiet panic=-1 no_timer_check mitigations=off {GUEST_MARK}"))
        .args([Path::new("-kernel"), &kernel.join("vmlinuz"), Path::new("-initrd"), &initramfs]);
    Ok(qemu.stdin(Stdio::null()).stdout(File::create(log)?).spawn()?)
}
