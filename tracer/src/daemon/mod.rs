//! Watching many processes for a long time, and answering questions about them.

pub mod client;
pub mod growth;
pub mod host_summary;
pub mod metrics;
pub mod placement;
pub mod protocol;
pub mod selector;
pub mod series;
pub mod socket;
pub mod store;
