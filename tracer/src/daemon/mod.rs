//! Watching many processes for a long time, and answering questions about them.

mod archive;
pub mod client;
mod connections;
mod control;
mod growth;
mod growth_monitor;
pub mod host_summary;
mod http;
mod investigation;
mod metrics;
pub mod placement;
pub mod protocol;
mod resident;
mod run;
mod scanner;
pub mod selector;
mod series;
mod socket;
mod store;
mod watch;

pub use growth_monitor::Policy;
pub use investigation::Budget;
pub use run::{Settings, run};
pub use series::Limits;
