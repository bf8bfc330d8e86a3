//! What goes to stderr: messages, and on a terminal a status line below them.

use std::io::Write;
use std::sync::LazyLock;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use log::{Level, LevelFilter, Metadata, Record};

use crate::model::printable;

static STATUS: LazyLock<ProgressBar> = LazyLock::new(|| {
    let style = ProgressStyle::with_template("{wide_msg}").expect("the template is valid");
    ProgressBar::hidden().with_style(style)
});

/// Shows nothing unless stderr is a terminal.
pub fn show_status(line: &str) {
    if STATUS.is_hidden() {
        STATUS.set_draw_target(ProgressDrawTarget::stderr());
    }
    STATUS.reset();
    STATUS.set_message(printable(line));
}

pub fn clear_status() {
    STATUS.finish_and_clear();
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
            // One write, so that a launched command's output cannot split it.
            let message = format!("nmt-trace: {}\n", lines.join("\n  "));
            // With stderr gone there is nowhere left to complain.
            let _ = STATUS.suspend(|| std::io::stderr().write_all(message.as_bytes()));
        }
    }

    fn flush(&self) {}
}
