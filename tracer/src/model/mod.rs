//! What is measured and what follows from it. Nothing here touches the system.

pub mod history;
pub mod jvm;
pub mod site;
pub mod snapshot;
pub mod usage;
