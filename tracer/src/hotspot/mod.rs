//! All that knows about HotSpot. It only ever reads the JVM, which keeps running: every walk is
//! bounded, and a value that fails its check is `None`, never a figure.

mod ages;
pub mod category;
mod class_name;
mod classes;
mod library;
mod memory;
mod metaspace;
mod origin;
mod perf;
mod probes;
mod recast;
mod regions;
mod structs;
mod symbols;
mod threads;
mod vm;
mod zgc;

pub use ages::AgeWatch;
pub use class_name::source_name;
pub use library::{Library, SONAME};
pub use memory::Memory;
pub(crate) use memory::read_until_stable;
pub use recast::recast;
pub use regions::Claim;
pub use symbols::Symbols;
pub use vm::Vm;
pub use zgc::{first_alias, zgc_views};
