//! What goes to stderr: messages, and on a terminal a status line below them.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use log::{Level, LevelFilter, Metadata, Record};

use crate::model::printable;

static STATUS_SHOWN: AtomicBool = AtomicBool::new(false);

/// For a terminal only. Wrapping is off meanwhile, so the line can always be taken back.
pub fn show_status(line: &str) {
    say(&format!("\x1b[?7l{}\x1b[?7h", printable(line)));
    STATUS_SHOWN.store(true, Ordering::Relaxed);
}

pub fn clear_status() {
    say("");
}

/// Over the status line, and in one write so that a launched command's output cannot split it.
fn say(text: &str) {
    let erase = if STATUS_SHOWN.swap(false, Ordering::Relaxed) { "\r\x1b[K" } else { "" };
    // With stderr gone there is nowhere left to complain.
    let _ = std::io::stderr().write_all(format!("{erase}{text}").as_bytes());
}

pub fn start_logging(verbose: bool) {
    log::set_logger(&Messages).expect("logging starts once");
    log::set_max_level(if verbose { LevelFilter::Debug } else { LevelFilter::Info });
}

struct Messages;

impl log::Log for Messages {
    /// With `-v`, the kernel side and the libraries' warnings are heard too.
    fn enabled(&self, metadata: &Metadata) -> bool {
        let ours = ["nmt_trace", "tracer_ebpf"].iter().any(|it| metadata.target().starts_with(it));
        ours || metadata.level() <= Level::Warn && log::max_level() >= Level::Debug
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let lines: Vec<String> = record.args().to_string().lines().map(printable).collect();
            say(&format!("nmt-trace: {}\n", lines.join("\n  ")));
        }
    }

    fn flush(&self) {}
}
