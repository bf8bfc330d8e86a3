//! Native memory tracking for any running Linux process.
//!
//! Each module imports only those listed before it.

pub mod daemon;
pub mod fleet;
pub mod model;

pub mod cli;
pub mod elf;
pub mod hotspot;
pub mod process;
pub mod render;
pub mod top;
