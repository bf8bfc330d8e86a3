//! Whether this machine can trace. Each failure names its remedy.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported};
use memchr::memmem;
use procfs::KernelVersion;
use procfs::process::Process;

use super::btf;

const CAP_SYS_PTRACE: u64 = 1 << 19;
const CAP_SYS_ADMIN: u64 = 1 << 21;
const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// Each check's name, and what it found.
pub fn checks() -> Vec<(&'static str, Result<String>)> {
    vec![
        ("architecture", architecture()),
        ("kernel", kernel()),
        ("capabilities", capabilities()),
        ("BTF", type_information()),
        ("uprobes", uprobes()),
        ("lockdown", lockdown()),
        ("/proc", own_proc()),
    ]
}

pub(super) fn require() -> Result<()> {
    checks().into_iter().try_for_each(|(_, found)| found.map(drop))
}

pub(super) fn release_at_least(major: u8, minor: u8) -> bool {
    KernelVersion::current().is_ok_and(|version| version >= KernelVersion::new(major, minor, 0))
}

/// The inode of the tracer's pid namespace; 0 for the initial one.
pub(super) fn pid_namespace() -> Result<u64> {
    let inode = fs::metadata("/proc/self/ns/pid").context("cannot read /proc/self/ns/pid")?.ino();
    Ok(if inode == INITIAL_PID_NAMESPACE { 0 } else { inode })
}

fn architecture() -> Result<String> {
    let name = std::env::consts::ARCH;
    ensure!(name == "x86_64", "{name} is not supported: nmt-trace traces on x86-64 only");
    Ok(name.into())
}

/// The release number says little, as distributions carry features back to older kernels.
fn kernel() -> Result<String> {
    const HELPERS: [(BpfHelper, &str); 6] = [
        (BpfHelper::BPF_FUNC_ringbuf_output, "the BPF ring buffer"),
        (BpfHelper::BPF_FUNC_send_signal_thread, "bpf_send_signal_thread"),
        (BpfHelper::BPF_FUNC_get_current_task_btf, "bpf_get_current_task_btf"),
        (BpfHelper::BPF_FUNC_get_attach_cookie, "bpf_get_attach_cookie"),
        (BpfHelper::BPF_FUNC_find_vma, "bpf_find_vma"),
        (BpfHelper::BPF_FUNC_loop, "bpf_loop"),
    ];
    // A probe that fails, as it does without root, is left to the check that names that cause.
    let lacks = |helper| matches!(is_helper_supported(ProgramType::KProbe, helper), Ok(false));
    let mut missing = Vec::from_iter(HELPERS.iter().filter(|it| lacks(it.0)).map(|it| it.1));
    // Without it, a table that grows may not be used from a probe. Only its type shows that it is there.
    if fs::read(btf::PATH).is_ok_and(|types| memmem::find(&types, b"\0bpf_mem_alloc\0").is_none()) {
        missing.push("the BPF memory allocator (bpf_mem_alloc)");
    }
    let KernelVersion { major, minor, .. } = KernelVersion::current()?;
    ensure!(
        missing.is_empty(),
        "Linux {major}.{minor} lacks {}: update the kernel; 6.1 and later have all that is needed",
        missing.join(", ")
    );
    Ok(format!("Linux {major}.{minor}"))
}

fn capabilities() -> Result<String> {
    let needed = CAP_SYS_ADMIN | CAP_SYS_PTRACE;
    ensure!(
        Process::myself()?.status()?.capeff & needed == needed,
        "tracing needs root (CAP_SYS_ADMIN and CAP_SYS_PTRACE): run it with sudo, or in a privileged container"
    );
    Ok("CAP_SYS_ADMIN and CAP_SYS_PTRACE".into())
}

fn type_information() -> Result<String> {
    ensure!(
        Path::new(btf::PATH).exists(),
        "this kernel has no BTF at {}: mount /sys, or boot a kernel built with CONFIG_DEBUG_INFO_BTF=y",
        btf::PATH
    );
    Ok(btf::PATH.into())
}

fn uprobes() -> Result<String> {
    ensure!(
        Path::new("/sys/bus/event_source/devices/uprobe").exists(),
        "this kernel has no uprobes: boot one built with CONFIG_UPROBE_EVENTS=y"
    );
    Ok("available; tracefs is not needed".into())
}

fn lockdown() -> Result<String> {
    let modes = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    ensure!(
        !modes.contains("[confidentiality]"),
        "kernel lockdown forbids BPF to read kernel memory: boot with lockdown=integrity"
    );
    Ok("does not restrict tracing".into())
}

fn own_proc() -> Result<String> {
    let seen = fs::read_link("/proc/self").ok();
    ensure!(
        seen.is_some_and(|seen| seen == Path::new(&std::process::id().to_string())),
        "/proc is not that of this pid namespace: mount it anew, as `unshare --mount-proc` does"
    );
    Ok("belongs to this pid namespace".into())
}
