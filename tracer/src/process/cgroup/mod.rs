//! Reading cgroups, v1 and v2: their processes, their memory, and what holds it. Nothing is written.

#![allow(dead_code, reason = "the daemon is about to use the rest")]

mod controller;
mod descriptors;
mod location;
mod monitor;
mod sockets;
mod survey;
#[cfg(test)]
mod tests;
mod tmpfs;

pub use location::{Hierarchies, Location};
pub use monitor::Monitor;
