//! The layout of glibc's malloc, from 2.17 on. All of it is pure: memory comes through a trait.

mod arenas;
mod cached;
mod chunks;
#[cfg(test)]
pub mod fixture;
mod layout;
mod mapped;

pub use cached::{Cached, thread_cache_lists};
pub use chunks::{Chunk, HEADER, usable_size, walk};
pub use layout::Layout;
