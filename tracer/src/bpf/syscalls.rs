//! Attaching to the calls that change mappings, in one of three ways, and to fork, exec and exit.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, bail};
use aya::programs::links::FdLink;
use aya::programs::{FEntry, FExit, RawTracePoint};
use aya::{Btf, Ebpf};

use super::btf::MmapLock;
use super::program;

const LIFECYCLE: [(&str, &str); 3] = [
    ("on_thread_exit", "sched_process_exit"),
    ("on_exec", "sched_process_exec"),
    ("on_fork", "sched_process_fork"),
];
const EVERY_CALL: [(&str, &str); 2] = [("on_sys_exit", "sys_exit"), ("on_sys_enter", "sys_enter")];
/// The end of a call first, so that none is seen to begin and never to end.
const MMAP_LOCK: [(&str, &str); 3] = [
    ("on_mmap_unlock", "mmap_lock_released"),
    ("on_tree_store", "ma_write"),
    ("on_mmap_lock", "mmap_lock_acquire_returned"),
];
const MAPPING_CALLS: [&str; 8] =
    ["mmap", "mprotect", "munmap", "brk", "mremap", "shmat", "shmdt", "pkey_mprotect"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum SyscallProbes {
    /// Quick to place and remove, but every system call on the host pays a little
    #[default]
    Tracepoints,
    /// Only the calls that change mappings pay; tracepoints are used if the kernel refuses these
    Fentry,
}

/// When mapping calls are seen at the memory manager's tracepoints, and not by [`SyscallProbes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MmapLockProbes {
    Never,
    /// Where they work, and page faults seldom pass them.
    WhereCheap,
    /// It is an error if they do not work.
    Always,
}

/// Returns whether they are attached. `trial` says whether they see what they should.
pub fn attach_to_mmap_lock(
    ebpf: &mut Ebpf,
    wanted: MmapLockProbes,
    offered: MmapLock,
    trial: impl FnOnce() -> Result<()>,
) -> Result<bool> {
    match (wanted, offered) {
        (MmapLockProbes::Always, MmapLock::Unusable) => {
            bail!("this kernel has no usable mmap_lock tracepoints (-v says why)")
        }
        (MmapLockProbes::Always, _) | (MmapLockProbes::WhereCheap, MmapLock::Usable) => {}
        _ => return Ok(false),
    }
    let Err(error) = attach_tracepoints(ebpf, &MMAP_LOCK).and_then(|()| trial()) else {
        log::debug!("mapping calls are seen at the mmap lock");
        return Ok(true);
    };
    if wanted == MmapLockProbes::Always {
        return Err(error);
    }
    log::debug!("mmap_lock: {error:#}");
    log::warn!(
        "the mmap_lock probes do not work on this kernel (-v says why), so system calls are probed"
    );
    for (name, _) in MMAP_LOCK {
        let program: &mut RawTracePoint = program(ebpf, name)?.try_into()?;
        if program.fd().is_ok() {
            program.unload()?;
        }
    }
    Ok(false)
}

pub fn attach_to_lifecycle(ebpf: &mut Ebpf) -> Result<()> {
    attach_tracepoints(ebpf, &LIFECYCLE)
}

/// The fentry and fexit programs with their links. aya keeps those of the tracepoints.
#[derive(Default)]
pub struct Hooks(Vec<(OwnedFd, FdLink)>);

impl Hooks {
    pub fn attach(ebpf: &mut Ebpf, probes: SyscallProbes) -> Result<Self> {
        if probes == SyscallProbes::Fentry {
            match Self::on_functions(ebpf) {
                Ok(hooks) => return Ok(hooks),
                Err(error) => {
                    log::debug!("fentry: {error:#}");
                    log::warn!(
                        "this kernel refuses fentry probes (-v says why), so tracepoints are used: they add about 0.1 µs to every system call on the host"
                    );
                }
            }
        }
        attach_tracepoints(ebpf, &EVERY_CALL).map(|()| Self::default())
    }

    pub fn programs(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.iter().map(|(program, _)| program.as_fd())
    }

    fn on_functions(ebpf: &mut Ebpf) -> Result<Self> {
        let (btf, mut hooks) = (Btf::from_sys_fs()?, Self::default());
        // A loaded program serves one function. aya lets go of each, so that it can load the next.
        macro_rules! hook {
            ($kind:ty, $name:literal, $function:expr) => {
                let program: &mut $kind = program(ebpf, $name)?.try_into()?;
                program.load($function, &btf)?;
                let link = program.attach()?;
                let descriptor = program.fd()?.as_fd().try_clone_to_owned()?;
                hooks.0.push((descriptor, program.take_link(link)?.into()));
                program.unload()?;
            };
        }
        for function in MAPPING_CALLS.map(|call| format!("__x64_sys_{call}")) {
            hook!(FExit, "on_syscall_end", &function);
            hook!(FEntry, "on_syscall_begin", &function);
        }
        Ok(hooks)
    }
}

fn attach_tracepoints(ebpf: &mut Ebpf, points: &[(&str, &str)]) -> Result<()> {
    for &(name, point) in points {
        let program: &mut RawTracePoint = program(ebpf, name)?.try_into()?;
        let attached = program.load().and_then(|()| program.attach(point));
        attached.with_context(|| format!("cannot attach to the {point} tracepoint"))?;
    }
    Ok(())
}
