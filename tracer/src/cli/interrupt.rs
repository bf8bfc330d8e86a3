//! The signals that ask for the report.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// `timeout` and `sudo` can deliver one request twice; a signal later than this is a new one.
const ECHO: Duration = Duration::from_secs(2);

pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// The first signal is only noted. Another, when the report is stuck, ends the program.
    pub fn listen() -> Result<Self> {
        let mut signals = Signals::new([SIGINT, SIGTERM])?;
        let under_nohup =
            procfs::process::Process::myself()?.status()?.sigign & 1 << (SIGHUP - 1) != 0;
        if !under_nohup {
            signals.add_signal(SIGHUP)?;
        }
        let asked = Arc::new(AtomicBool::new(false));
        let interrupt = Self(asked.clone());
        std::thread::spawn(move || {
            let mut first = None;
            for signal in &mut signals {
                asked.store(true, Ordering::Relaxed);
                if first.get_or_insert_with(Instant::now).elapsed() > ECHO {
                    signal_hook::low_level::exit(128 + signal);
                }
            }
        });
        Ok(interrupt)
    }

    pub fn happened(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
