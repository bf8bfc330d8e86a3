//! Reading the heaps of a running process without disturbing it: the reader, the limits of a census,
//! and what each heap contributes to one.

mod budget;
mod cache;
#[cfg(test)]
mod fake;
mod inspection;
mod live;
mod migration;
mod part;
mod read;
mod resident;

pub use budget::{Budget, Progress};
pub use cache::PageCache;
#[cfg(test)]
pub use fake::FakeMemory;
pub use inspection::{Inspection, LoadedFile};
pub use live::LiveMemory;
pub use part::{Block, BlockNamer, Part};
pub use read::{Memory, PAGE, words};
pub use resident::{accessible_parts, pieces, resident, resident_runs};
