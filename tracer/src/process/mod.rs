//! What `/proc` tells of a process, and how one is launched.

pub(crate) mod cgroup;
mod command_state;
mod hold;
mod inherited;
mod launch;
mod maps;
pub(crate) mod memory;
pub mod origins;
mod pagemap;
pub mod resident;
mod restart;
mod stacks;
mod target;
mod title;
mod tracee;

pub(crate) use command_state::{CommandState, Stop};
pub use hold::Holder;
pub(crate) use inherited::is_ignored;
pub use launch::{Launch, Running};
pub use maps::Mapping;
pub(crate) use target::is_running;
pub use target::{Target, View, Vitals, check};
