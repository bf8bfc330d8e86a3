//! One summary across hosts. Prometheus does the gathering and the sums.

mod prometheus;
mod queries;
mod summary;
mod text;

pub use prometheus::Prometheus;
pub use queries::summarise;
pub use text::render;
