//! What `/proc` tells of a process, and how one is launched.

mod hold;
mod launch;
mod maps;
pub(crate) mod memory;
pub mod origins;
mod pagemap;
pub mod resident;
pub(crate) mod status;
mod target;
mod title;

pub use hold::Holder;
pub use launch::{Launch, Running};
pub use maps::Mapping;
pub use target::{Target, View, Vitals, check};
