//! What `/proc` tells of a process, and how one is launched.

mod hold;
mod launch;

pub use hold::Holder;
pub use launch::{Launch, Running};
