//! The `bpf` commands that aya lacks.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_prog_info};

/// Runs a command whose attributes `fill` sets, and returns them as the kernel left them.
///
/// # Safety
/// Every address that `fill` stores must be valid for what the command does with it.
pub unsafe fn bpf(
    command: bpf_cmd,
    fill: impl FnOnce(&mut bpf_attr),
) -> (io::Result<i32>, bpf_attr) {
    // SAFETY: the attributes are a union of integers; the caller answers for the addresses in it.
    unsafe {
        let mut attr: bpf_attr = std::mem::zeroed();
        fill(&mut attr);
        let result = libc::syscall(libc::SYS_bpf, command, &raw mut attr, size_of::<bpf_attr>());
        (if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }, attr)
    }
}

/// Runs a command that creates a descriptor.
///
/// # Safety
/// As for [`bpf`].
pub unsafe fn create(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the caller answers for the addresses, and nothing else owns a new descriptor.
    unsafe { bpf(command, fill).0.map(|fd| OwnedFd::from_raw_fd(fd)) }
}

pub fn recursion_misses(program: BorrowedFd) -> io::Result<u64> {
    // SAFETY: the struct is integers; with its lengths zero, the kernel writes to nothing but it.
    unsafe {
        let mut info: bpf_prog_info = std::mem::zeroed();
        let (result, _) = bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, |attr| {
            attr.info.bpf_fd = program.as_raw_fd() as u32;
            attr.info.info_len = size_of::<bpf_prog_info>() as u32;
            attr.info.info = &raw mut info as u64;
        });
        result.map(|_| info.recursion_misses)
    }
}

pub fn locked_memory(map: BorrowedFd) -> Option<u64> {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", map.as_raw_fd())).ok()?;
    info.lines().find_map(|line| line.strip_prefix("memlock:"))?.trim().parse().ok()
}
