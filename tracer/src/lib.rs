//! Native memory tracking for any running Linux process.
//!
//! Each module imports only those listed before it.

mod pool;

pub mod model;

pub mod elf;

pub mod process;

pub mod bpf;

pub mod hotspot;

mod runtimes;

mod census;

pub mod tracing;

pub mod render;

pub mod daemon;
pub mod fleet;

pub mod top;

pub mod cli;
