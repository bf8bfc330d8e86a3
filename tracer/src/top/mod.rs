//! The live terminal view: processes, then categories, then sites.

mod app;
mod census;
mod draw;
mod history;
mod incidents;
mod keys;
mod rows;
mod source;
#[cfg(test)]
mod tests;
mod tree;

use std::io::{IsTerminal, stdin, stdout};
use std::time::Duration;

use anyhow::{Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use ratatui::crossterm::{cursor, execute};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use self::app::App;
pub use self::source::Source;
use self::source::Worker;

/// How soon an answer from the source is noticed.
const POLL: Duration = Duration::from_millis(50);

/// Call before anything costly is set up.
pub fn require_terminal() -> Result<()> {
    ensure!(
        stdin().is_terminal() && stdout().is_terminal(),
        "top needs a terminal: in a script, use --interval or `nmt-trace query`"
    );
    Ok(())
}

pub fn run(mut source: impl Source, interval: Duration) -> Result<()> {
    let mut app = App::default();
    app.receive(source.snapshot(None, false)?);

    leave_on_signals()?;
    let worker = Worker::start(source, interval);

    // A line on stderr would tear the screen; what matters is in each process's notices.
    let verbosity = log::max_level();
    log::set_max_level(log::LevelFilter::Off);
    // This also restores the terminal on a panic.
    let outcome = ratatui::run(|terminal| interact(terminal, &mut app, &worker));
    log::set_max_level(verbosity);
    outcome
}

/// From a thread of its own, because reading keys never returns once the terminal has hung up.
fn leave_on_signals() -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT])?;
    std::thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            // The lock keeps the next frame off the restored screen, which may itself be gone.
            let mut screen = stdout().lock();
            let _ = ratatui::try_restore().and_then(|()| execute!(screen, cursor::Show));
            signal_hook::low_level::exit(128 + signal);
        }
    });
    Ok(())
}

fn interact(terminal: &mut DefaultTerminal, app: &mut App, worker: &Worker) -> Result<()> {
    let colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut stale = true;
    while !app.quit {
        while let Some(news) = worker.news()? {
            app.hear(news);
            stale = true;
        }
        if stale {
            terminal.draw(|frame| draw::screen(frame, app, colour))?;
        }
        stale = event::poll(POLL)?;
        if stale
            && let Event::Key(key) = event::read()?
            && let Some(order) = keys::press(app, key)
        {
            worker.order(order);
        }
    }
    Ok(())
}
