//! Hides from a launched command the signals that it ignores.
//!
//! The kernel drops such a signal at once, but not for a task under ptrace: that one is woken, so
//! that its tracer can be told. Most system calls then start again by themselves. The ones listed
//! here would fail with EINTR, which a program without signal handlers does not expect.

use std::time::{Duration, Instant};

use libc::{c_long, user_regs_struct};
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::target::View;

/// The kernel's own code for "start the call again, unless a handler runs: then it is EINTR".
const ERESTARTNOHAND: i32 = 514;

/// Calls that have done nothing when they fail with EINTR. Reads and writes do so only on a socket
/// that has a timeout.
const RESTARTABLE: [c_long; 22] = [
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_io_getevents,
    libc::SYS_io_uring_enter,
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_connect,
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_recvmmsg,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
    libc::SYS_sendfile,
];

/// The call of a thread that was last started again.
#[derive(Clone, Copy)]
pub(super) struct Restarted {
    /// Its number, place and first arguments.
    call: [u64; 7],
    first_interrupted: Instant,
    /// How often the thread had gone to sleep at the restart, plus its stops since.
    sleeps: u64,
}

/// For a thread that has stopped for a signal: if that cut a call short, starts it again.
///
/// The call's timeout starts again too. So that a stream of signals cannot put it off for ever, the
/// call times out once it has been restarted for that long.
pub(super) fn restart_call(tid: i32, earlier: &mut Option<Restarted>) -> Option<()> {
    let thread = Pid::from_raw(tid);
    earlier.iter_mut().for_each(|it| it.sleeps += 1);
    let mut registers = ptrace::getregs(thread).ok()?;
    if registers.rax != error(libc::EINTR) || !RESTARTABLE.contains(&(registers.orig_rax as c_long))
    {
        return None;
    }
    let user_regs_struct { orig_rax, rip, rsp, rdi, rsi, rdx, r10, .. } = registers;
    let call = [orig_rax, rip, rsp, rdi, rsi, rdx, r10];
    let sleeps = View { thread: tid as u32 }.status()?.voluntary_ctxt_switches?;
    // Apart from its stops it has slept once, in the call. After more, this is a new call.
    let same = earlier.filter(|it| it.call == call && sleeps <= it.sleeps + 1);
    let first_interrupted = same.map_or_else(Instant::now, |it| it.first_interrupted);
    let expired = timeout(thread, &registers).filter(|it| first_interrupted.elapsed() >= it.0);
    registers.rax = expired.map_or(error(ERESTARTNOHAND), |(_, result)| result);
    *earlier = expired.is_none().then_some(Restarted { call, first_interrupted, sleeps });
    ptrace::setregs(thread, registers).ok()
}

/// The timeout among a call's arguments, and what the call returns when it has passed.
fn timeout(thread: Pid, registers: &user_regs_struct) -> Option<(Duration, u64)> {
    let timespec = |address: u64| {
        let word =
            |at: u64| u64::try_from(ptrace::read(thread, at as ptrace::AddressType).ok()?).ok();
        let seconds = Duration::from_secs(word(address)?);
        seconds.checked_add(Duration::from_nanos(word(address.wrapping_add(8))?))
    };
    Some(match registers.orig_rax as c_long {
        libc::SYS_epoll_wait | libc::SYS_epoll_pwait => {
            (Duration::from_millis((registers.r10 as i32).try_into().ok()?), 0)
        }
        libc::SYS_epoll_pwait2 => (timespec(registers.r10)?, 0),
        libc::SYS_io_getevents => (timespec(registers.r8)?, 0),
        libc::SYS_rt_sigtimedwait => (timespec(registers.rdx)?, error(libc::EAGAIN)),
        libc::SYS_semtimedop => (timespec(registers.r10)?, error(libc::EAGAIN)),
        _ => return None,
    })
}

/// The result of a system call that fails with `errno`.
fn error(errno: i32) -> u64 {
    -i64::from(errno) as u64
}
