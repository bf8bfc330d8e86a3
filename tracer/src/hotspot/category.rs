//! The names that HotSpot gives to the categories that are not told by a tag alone.

use tracer_common::owner::Owner;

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

/// Those that have mappings, in HotSpot's order.
pub const BY_ADDRESS: [&str; 10] =
    [JAVA_HEAP, CLASS, THREAD, CODE, GC, INTERNAL, SHARED_CLASSES, TRACING, SAFEPOINT, METASPACE];

/// The owner of the mappings of one of [`BY_ADDRESS`].
pub fn owner(name: &str) -> Owner {
    let index = BY_ADDRESS.iter().position(|&it| it == name);
    index.map_or(Owner::UNKNOWN, |index| Owner::jvm(index as u8))
}
