//! Ctrl-Z, `fg` and `bg` for a launched command.
//!
//! The shell watches the tracer, and a signal reaches the command only while the tracer runs. So the
//! tracer does not stop at the terminal's signals: it stops once the command has.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::fcntl::{OFlag, open};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};
use nix::sys::stat::Mode;
use nix::sys::wait::waitpid;
use nix::unistd::{self, ForkResult, Pid, getpgid, getpgrp};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::process::{CommandState, Running, Stop, is_ignored};

const POLL: Duration = Duration::from_millis(20);
/// How long the rest of the job has to act on a stop signal, before the tracer stops anyway.
const TIME_TO_STOP: Duration = Duration::from_millis(300);

pub struct JobControl {
    /// SIGTSTP.
    requests: SignalsInfo<WithRawSiginfo>,
    command: u32,
}

impl JobControl {
    /// Calls `launch`, and from then on stops and continues with its command.
    pub fn around(launch: impl FnOnce() -> Result<Running>) -> Result<Running> {
        let requests = SignalsInfo::new([libc::SIGTSTP].iter().filter(|&&it| !is_ignored(it)))?;
        for signal in [Signal::SIGTTIN, Signal::SIGTTOU] {
            // SAFETY: ignoring a signal runs no code of ours.
            unsafe { signal::signal(signal, SigHandler::SigIgn) }?;
        }
        let running = launch()?;
        let (job, state) = (Self { requests, command: running.pid() }, running.state());
        std::thread::Builder::new().name("job control".into()).spawn(move || job.follow(&state))?;
        Ok(running)
    }

    fn follow(mut self, state: &CommandState) {
        let has_terminal = File::open("/dev/tty").is_ok();
        let is_due = |since: Option<Instant>| since.is_some_and(|it| it.elapsed() > TIME_TO_STOP);
        let (mut asked, mut asked_of_us, mut stopped_since) = (false, None, None);
        loop {
            std::thread::sleep(POLL);
            for request in self.requests.pending() {
                asked = true;
                if !self.is_for_the_command(&request) {
                    asked_of_us = Some(Instant::now());
                }
            }
            let stop = *state.stop.lock().unwrap();
            stopped_since = stop.and(stopped_since.or(Some(Instant::now())));
            // SIGSTOP to one process of many does not stop the job.
            let stops_the_job = |stop: &Stop| {
                let all_were_asked = asked || stop.signal != libc::SIGSTOP;
                (has_terminal || asked)
                    && (!stop.others_run || all_were_asked && is_due(stopped_since))
            };
            let stopped = match stop.filter(stops_the_job) {
                Some(stop) => {
                    state.stop.lock().unwrap().take();
                    self.stop_with_the_command(stop.signal)
                }
                None if is_due(asked_of_us) => stop_by(libc::SIGTSTP),
                None => continue,
            };
            if let Err(error) = stopped {
                log::warn!("cannot stop with the command: {error:#}");
            }
            (asked, asked_of_us, stopped_since) = (false, None, None);
        }
    }

    /// It came from the terminal, or from a program such as an editor that stops its own job.
    fn is_for_the_command(&self, request: &libc::siginfo_t) -> bool {
        let in_our_group = |pid| getpgid(Some(Pid::from_raw(pid))) == Ok(getpgrp());
        // SAFETY: a signal from kill has a sender, and any other has zeroes there.
        let sender = unsafe { request.si_pid() };
        in_our_group(self.command as i32)
            && (request.si_code == libc::SI_KERNEL || sender == self.command as i32)
    }

    /// `fg` continues both of us. If the command alone is continued or killed, it would wait for a
    /// tracer that is still stopped, so a child watches for that meanwhile.
    fn stop_with_the_command(&self, signal: i32) -> Result<()> {
        let (status, tracer) =
            (CString::new(format!("/proc/{}/status", self.command))?, Pid::this());
        // SAFETY: the child allocates nothing, takes no lock, and is killed before it can return.
        let ForkResult::Parent { child } = (unsafe { unistd::fork() })? else {
            let _ = (SigSet::all().thread_block(), set_pdeathsig(Signal::SIGKILL));
            while unistd::getppid() == tracer {
                std::thread::sleep(POLL * 5);
                if waits_to_go_on(&status).unwrap_or(true) {
                    let _ = signal::kill(tracer, Signal::SIGCONT);
                }
            }
            signal_hook::low_level::exit(0)
        };
        let stopped = stop_by(signal);
        signal::kill(child, Signal::SIGKILL)?;
        let _ = waitpid(child, None);
        stopped
    }
}

/// Stops the tracer as this signal does by default, and returns when it is continued.
fn stop_by(signal: i32) -> Result<()> {
    let signal = Signal::try_from(signal)?;
    let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
    // SAFETY: the default action runs no code of ours. SIGSTOP has no other, and gives an error.
    let earlier = unsafe { signal::sigaction(signal, &default) };
    signal::raise(signal)?;
    // SAFETY: this puts back the action that was there.
    let _ = earlier.and_then(|earlier| unsafe { signal::sigaction(signal, &earlier) });
    Ok(())
}

/// Whether a process runs again, or has SIGCONT or SIGKILL pending. It allocates nothing, as procfs would.
fn waits_to_go_on(status: &CStr) -> Option<bool> {
    let mut text = [0; 16 << 10];
    let length =
        unistd::read(open(status, OFlag::O_RDONLY, Mode::empty()).ok()?, &mut text).ok()?;
    let mut lines = text[..length].split(|&byte| byte == b'\n');
    if matches!(lines.find_map(|line| line.strip_prefix(b"State:\t"))?, [b'R' | b'S', ..]) {
        return Some(true);
    }
    let pending = lines.find_map(|line| line.strip_prefix(b"ShdPnd:\t"))?;
    let pending = u64::from_str_radix(str::from_utf8(pending).ok()?, 16).ok()?;
    Some(pending & (1 << (libc::SIGCONT - 1) | 1 << (libc::SIGKILL - 1)) != 0)
}
