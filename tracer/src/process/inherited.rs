//! What our own caller gave us, and a launched command must get in turn.
//!
//! Before `main`, Rust ignores SIGPIPE and opens /dev/null in place of a closed standard stream.

use std::sync::OnceLock;

struct AtStart {
    ignores_sigpipe: bool,
    closed_streams: [bool; 3],
}

static AT_START: OnceLock<AtStart> = OnceLock::new();

#[used]
// SAFETY: the section holds functions that libc calls before `main`; this one needs no runtime.
#[unsafe(link_section = ".init_array")]
static RECORD_AT_START: extern "C" fn() = record;

extern "C" fn record() {
    // SAFETY: F_GETFD takes no address, and changes nothing.
    let closed_streams = [0, 1, 2].map(|stream| unsafe { libc::fcntl(stream, libc::F_GETFD) } < 0);
    let _ = AT_START.set(AtStart { ignores_sigpipe: is_ignored(libc::SIGPIPE), closed_streams });
}

pub(crate) fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeroes are a valid sigaction, and without a new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// For a forked child: it allocates nothing and takes no lock.
pub(super) fn restore() {
    let at_start = AT_START.get();
    for signal in 1..libc::SIGRTMIN() {
        let stays_ignored = match signal {
            libc::SIGPIPE => at_start.is_some_and(|it| it.ignores_sigpipe),
            _ => is_ignored(signal),
        };
        // SAFETY: neither disposition runs code of ours.
        unsafe { libc::signal(signal, if stays_ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
    }
    for stream in (0..3).filter(|&it| at_start.is_some_and(|at| at.closed_streams[it])) {
        // SAFETY: nothing in the child uses a standard stream before the exec.
        unsafe { libc::close(stream as i32) };
    }
}
