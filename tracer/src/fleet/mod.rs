//! One summary across hosts. Prometheus does the gathering and the sums.

mod access;
mod incidents;
mod prometheus;
mod queries;
mod services;
mod summary;
mod text;

pub(crate) use access::Access;
pub use prometheus::Prometheus;
pub use queries::summarise;
pub use text::render;
