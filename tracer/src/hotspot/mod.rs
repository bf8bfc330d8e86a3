//! All that knows about HotSpot. It only ever reads the JVM, which keeps running: every walk is
//! bounded, and a value that fails its check is `None`, never a figure.

mod ages;
mod class_name;
mod classes;
mod library;
mod memory;
mod metaspace;
mod origin;
mod perf;
mod probes;
mod regions;
mod structs;
mod symbols;
mod threads;
mod vm;

pub use ages::AgeWatch;
pub use class_name::source_name;
pub use library::{Library, SONAME};
pub use memory::Memory;
pub use regions::{Claim, Mapping};
pub use symbols::Symbols;
pub use vm::Vm;

/// The names HotSpot gives the categories that are told by address and not by tag.
pub mod category {
    pub const JAVA_HEAP: &str = "Java Heap";
    pub const CLASS: &str = "Class";
    pub const THREAD: &str = "Thread";
    pub const CODE: &str = "Code";
    pub const GC: &str = "GC";
    pub const INTERNAL: &str = "Internal";
    pub const NMT: &str = "Native Memory Tracking";
    pub const SHARED_CLASSES: &str = "Shared class space";
    pub const ARENA_CHUNK: &str = "Arena Chunk";
    pub const TRACING: &str = "Tracing";
    pub const SAFEPOINT: &str = "Safepoint";
    pub const METASPACE: &str = "Metaspace";

    /// In HotSpot's order, for a JVM whose own list cannot be read.
    pub const BY_ADDRESS: [&str; 9] =
        [JAVA_HEAP, CLASS, THREAD, CODE, GC, INTERNAL, SHARED_CLASSES, SAFEPOINT, METASPACE];
}
