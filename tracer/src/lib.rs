//! Native memory tracking for any running Linux process.
//!
//! Each module imports only those listed before it.

pub mod model;
pub mod render;
