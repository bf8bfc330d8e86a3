//! Attaching to the system calls that change mappings, and to fork, exec and exit.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use aya::programs::links::FdLink;
use aya::programs::{FEntry, FExit, RawTracePoint};
use aya::{Btf, Ebpf};

use super::program;

const LIFECYCLE: [(&str, &str); 3] = [
    ("on_thread_exit", "sched_process_exit"),
    ("on_exec", "sched_process_exec"),
    ("on_fork", "sched_process_fork"),
];
const EVERY_CALL: [(&str, &str); 2] = [("on_sys_exit", "sys_exit"), ("on_sys_enter", "sys_enter")];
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

/// The fentry and fexit programs with their links. aya keeps those of the tracepoints.
#[derive(Default)]
pub struct Hooks(Vec<(OwnedFd, FdLink)>);

impl Hooks {
    pub fn attach(ebpf: &mut Ebpf, probes: SyscallProbes) -> Result<Self> {
        attach_tracepoints(ebpf, &LIFECYCLE)?;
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
