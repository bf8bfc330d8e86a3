//! Watching many processes for a long time, and answering questions about them.

mod archive;
mod cgroup_metrics;
mod cgroups;
pub mod client;
mod connections;
mod control;
mod death;
mod growth;
mod growth_monitor;
mod host_account;
pub mod host_summary;
mod http;
pub mod incident;
mod investigation;
mod metrics;
pub mod placement;
pub mod protocol;
mod recent;
mod resident;
mod run;
mod scanner;
pub(crate) mod secrets;
mod security;
pub mod selector;
mod series;
mod socket;
mod store;
mod watch;
mod workload;

pub use growth_monitor::Policy;
pub use investigation::Budget;
pub(crate) use run::run_with_security;
pub use run::{Settings, run};
pub(crate) use security::SecurityArgs;
pub use series::Limits;
pub(crate) use store::newest_snapshot;
