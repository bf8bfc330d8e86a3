//! What is measured and what follows from it. Nothing here touches the system.

pub mod address_space;
pub mod ages;
pub mod books;
pub mod builtin;
pub mod census;
pub mod cgroup;
pub(crate) mod code;
pub mod diff;
pub mod estimate;
pub mod finding;
pub mod findings;
pub(crate) mod floors;
mod footprint;
mod frame;
pub mod history;
pub mod host;
pub mod jvm;
pub mod pages;
pub(crate) mod rate;
pub mod regions;
pub mod saved;
pub mod scale;
mod shared_frames;
pub mod site;
pub mod snapshot;
pub mod timeline;
pub mod usage;
pub mod verdict;
pub mod words;

pub use words::printable;

/// Property tests that try the same cases on every run.
#[cfg(test)]
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
