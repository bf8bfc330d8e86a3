//! Watching many processes for a long time, and answering questions about them.

mod archive;
pub mod client;
mod connections;
mod control;
mod growth;
pub mod host_summary;
mod http;
mod investigation;
mod metrics;
mod patrol;
pub mod placement;
pub mod protocol;
mod resident;
mod run;
pub mod selector;
mod sentry;
mod series;
mod socket;
mod store;
mod watch;

pub use investigation::Budget;
pub use run::{Settings, run};
pub use sentry::Policy;
pub use series::Limits;
