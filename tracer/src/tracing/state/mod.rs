//! What is known of one traced process, changed only by plain functions.
//!
//! Nothing here reads a clock, a file or the kernel. Each function takes a [`Step`], which gives the
//! time and the process's book and collects the effects. Handlers of events and outcomes only note
//! what has changed; [`Traced::advance`] then compares what is with what should be, and starts the
//! work that is missing. So the order in which things arrive matters little.

mod budget;
mod bursts;
mod code;
mod cost;
mod counted;
mod credit;
mod cross_check;
mod earlier;
mod equal_sites;
mod events;
mod frame_rules;
mod heap;
mod history;
mod identity;
mod level;
mod loaded_files;
mod losses;
mod mappings;
mod outcomes;
mod polling;
mod probes;
mod process;
mod program;
mod readiness;
mod repeatable_job;
mod report;
mod retirement;
mod runtimes;
mod site_stacks;
mod sites;
mod startup;
mod step;
mod sweep;
#[cfg(test)]
mod tests;
mod timeline;

pub use process::{TraceStart, Traced};
pub use program::Origin;
pub use readiness::PendingReadings;
pub use step::{Effect, Layout, Now, Step, Switches};
pub use sweep::SiteTable;
