//! The signals that ask for the report.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::unistd::{Pid, getpgid, getpgrp};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::low_level::{emulate_default_handler, exit};

use crate::process::is_ignored;

/// `timeout` and `sudo` can deliver one request twice; a signal later than this is a new one.
const ECHO: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Interrupt {
    command: Option<u32>,
    asked: AtomicBool,
    /// The terminal's Ctrl-C has gone to the launched command.
    ctrl_c: AtomicBool,
    /// A [`LongStep`] is under way, and no signal has cut it short.
    in_long_step: AtomicBool,
}

/// Work before the report that one more signal cuts short, where it would else end the program.
pub struct LongStep(Arc<Interrupt>);

impl LongStep {
    pub fn begin(interrupt: &Arc<Interrupt>) -> Self {
        interrupt.in_long_step.store(true, Ordering::Relaxed);
        Self(interrupt.clone())
    }

    pub fn may_go_on(&self) -> bool {
        self.0.in_long_step.load(Ordering::Relaxed)
    }
}

impl Drop for LongStep {
    fn drop(&mut self) {
        self.0.in_long_step.store(false, Ordering::Relaxed);
    }
}

impl Interrupt {
    /// The first signal is only noted. Another, when the report is stuck, ends the program.
    /// The terminal's Ctrl-C and Ctrl-\ are left to a launched `command` for as long as it lives.
    pub fn listen(command: Option<u32>) -> Result<Arc<Self>> {
        // One that is ignored, as SIGHUP is under nohup, stays so.
        let optional = [SIGHUP].into_iter().chain(command.map(|_| SIGQUIT));
        let wanted = optional.filter(|&signal| !is_ignored(signal)).chain([SIGINT, SIGTERM]);
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(wanted)?;
        let interrupt = Arc::new(Self { command, ..Self::default() });
        let shared = Arc::clone(&interrupt);
        std::thread::spawn(move || {
            let mut first: Option<Instant> = None;
            for info in &mut signals {
                let signal = info.si_signo;
                let is_a_key = signal != SIGHUP && info.si_code == libc::SI_KERNEL;
                shared.ctrl_c.fetch_or(is_a_key && signal == SIGINT, Ordering::Relaxed);
                if is_a_key && (signal == SIGQUIT || shared.keys_reach_the_command()) {
                    continue;
                }
                if signal == SIGQUIT {
                    let _ = emulate_default_handler(signal);
                }
                shared.asked.store(true, Ordering::Relaxed);
                let is_new = first.is_none_or(|at| at.elapsed() > ECHO);
                if is_new && shared.in_long_step.swap(false, Ordering::Relaxed) {
                    first = None;
                }
                if first.get_or_insert_with(Instant::now).elapsed() > ECHO {
                    exit(128 + signal);
                }
            }
        });
        Ok(interrupt)
    }

    /// After Ctrl-C, children that outlive the command are not waited for.
    pub fn happened(&self) -> bool {
        self.asked.load(Ordering::Relaxed)
            || self.ctrl_c.load(Ordering::Relaxed) && !self.keys_reach_the_command()
    }

    /// For a command that SIGINT killed. A shell ends its loop or script at Ctrl-C only if its
    /// child dies of the signal; an exit status of 130 would let it go on.
    pub fn die_if_ctrl_c_was_pressed(&self) {
        if self.ctrl_c.load(Ordering::Relaxed) {
            let _ = emulate_default_handler(SIGINT);
        }
    }

    /// The command lives, and is in the process group to which the terminal sent our signal.
    fn keys_reach_the_command(&self) -> bool {
        self.command.is_some_and(|pid| getpgid(Some(Pid::from_raw(pid as i32))) == Ok(getpgrp()))
    }
}
