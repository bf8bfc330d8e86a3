//! What the thread that holds a launched command tells the others of it.

use std::process::ExitStatus;
use std::sync::{Mutex, OnceLock};

#[derive(Default)]
pub(crate) struct CommandState {
    pub(crate) status: OnceLock<ExitStatus>,
    /// Set when every thread of the command has stopped, and cleared when one goes on.
    pub(crate) stop: Mutex<Option<Stop>>,
}

/// A stop by job control, such as Ctrl-Z.
#[derive(Clone, Copy)]
pub(crate) struct Stop {
    pub(crate) signal: i32,
    /// A followed child has not stopped. It would wait for the tracer at its next signal or fork.
    pub(crate) others_run: bool,
}
