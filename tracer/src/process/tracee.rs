//! Waits for tasks under ptrace, asks about them, and lets them go on.

use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;

const OUR_TRACEES: i32 = libc::__WALL | libc::__WNOTHREAD;

/// The next task that stopped or ended, with its wait status.
pub(super) fn next_event() -> Option<(i32, i32)> {
    loop {
        // SAFETY: zeroes are a valid siginfo_t, and waitid writes only to it. The fields that are
        // read are those of SIGCHLD, which it fills.
        let (outcome, code, tid, status) = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let outcome = libc::waitid(
                libc::P_ALL,
                0,
                &mut info,
                libc::WEXITED | libc::WNOWAIT | OUR_TRACEES,
            );
            (Errno::result(outcome), info.si_code, info.si_pid(), info.si_status())
        };
        match outcome {
            Err(Errno::EINTR) => {}
            Err(_) => return None,
            // A signal is only peeked at: once collected, it would be lost if we died just then.
            Ok(_) if code == libc::CLD_TRAPPED && status >> 8 == 0 => {
                return Some((tid, libc::W_STOPCODE(status)));
            }
            Ok(_) => {
                let mut status = 0;
                // SAFETY: waitpid writes only to `status`.
                if unsafe { libc::waitpid(tid, &mut status, libc::WNOHANG | OUR_TRACEES) } == tid {
                    return Some((tid, status));
                }
            }
        }
    }
}

pub(super) fn wait_for(tid: i32) -> Option<i32> {
    let mut status = 0;
    loop {
        // SAFETY: waitpid writes only to `status`.
        match Errno::result(unsafe { libc::waitpid(tid, &mut status, OUR_TRACEES) }) {
            Err(Errno::EINTR) => {}
            outcome => return outcome.ok().map(|_| status),
        }
    }
}

pub(super) fn job_control_signal(wait_status: i32) -> Option<i32> {
    let signal = libc::WSTOPSIG(wait_status);
    (wait_status >> 16 == libc::PTRACE_EVENT_STOP && signal != libc::SIGTRAP).then_some(signal)
}

/// Lets a task run on, or, if job control stopped it, stay so until its SIGCONT.
pub(super) fn resume(tid: i32, wait_status: i32) {
    let by_job_control = job_control_signal(wait_status).is_some();
    request(if by_job_control { libc::PTRACE_LISTEN } else { libc::PTRACE_CONT }, tid, 0);
}

/// It fails only for a task that was just killed, whose end is the next that we hear of it.
pub(super) fn request(request: libc::c_uint, tid: i32, signal: i32) {
    // SAFETY: the requests that resume a task read and write no memory of ours.
    unsafe { libc::ptrace(request, tid, 0usize, signal as usize) };
}

pub(super) fn may_be_ours(tid: i32, signal: i32) -> bool {
    [libc::SIGURG, libc::SIGWINCH].contains(&signal)
        && ptrace::getsiginfo(Pid::from_raw(tid)).is_ok_and(|info| info.si_code == libc::SI_KERNEL)
}

/// None on a kernel without kcmp.
pub(super) fn same_memory(first: i32, second: i32) -> Option<bool> {
    const KCMP_VM: usize = 1;
    // SAFETY: kcmp takes no pointer for this comparison.
    let order = unsafe { libc::syscall(libc::SYS_kcmp, first, second, KCMP_VM, 0usize, 0usize) };
    (order >= 0).then_some(order == 0)
}

pub(super) fn current_syscall(tid: i32) -> Option<libc::c_long> {
    std::fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?.split(' ').next()?.parse().ok()
}
