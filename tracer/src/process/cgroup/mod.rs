//! Reading cgroups, v1 and v2: their processes, their memory, and what holds it. Nothing is written.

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

/// What is left under the limit of the cgroup that we run in. None if it has no limit.
pub fn own_room() -> Option<u64> {
    controller::read(&Hierarchies::read().ok()?.of_process("self")?)?.room
}
