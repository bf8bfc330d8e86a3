//! What `why --budget 2%` finds in a process under full load, and what it costs.

mod load;
mod neighbours;
mod servers;
mod verdicts;
mod why;

pub use neighbours::run as neighbours;
pub use servers::run as servers;
pub use verdicts::run as verdicts;
