//! The scoreboard's subjects. To add one, write its case in `tests/programs/verdicts` and a row here.

use Truth::{Container, Heap, Innocent, Line};

/// What the first finding must say.
#[derive(Clone, Copy, PartialEq)]
pub enum Truth {
    /// Anything but a leak.
    Innocent,
    /// Its frame is the line that the source marks as the culprit. Several take a finding each.
    Line,
    /// Its sentence names this container, of objects that no stack can lead to.
    Container(&'static str),
    /// Its sentence names this heap, whose objects are neither traced nor read.
    Heap(&'static str),
}

pub const SUBJECTS: &[(&str, &str, Truth)] = &[
    ("cases.c", "error_path", Line),
    ("cases.c", "beside_cache", Line),
    ("cases.c", "many_stacks", Line),
    ("cases.c", "mappings", Line),
    ("cases.c", "full_cache", Innocent),
    ("cases.c", "pool", Innocent),
    ("cases.c", "batches", Innocent),
    ("cases.c", "warm_up", Innocent),
    ("cases.c", "ring_buffer", Innocent),
    ("cases.cpp", "growing_vector", Line),
    ("cases.cpp", "sessions", Line),
    ("cases.cpp", "cycles", Line),
    ("cases.cpp", "lru_cache", Innocent),
    ("cases.cpp", "interning", Innocent),
    ("cases.cpp", "backlog", Innocent),
    ("cases.rs", "unbounded_map", Line),
    ("cases.rs", "slow_consumer", Line),
    ("cases.rs", "leaked_labels", Line),
    ("cases.rs", "ring", Innocent),
    ("cases.rs", "flushes", Innocent),
    ("cases.rs", "filling_cache", Innocent),
    ("cases.py", "small_objects", Container("KEPT")),
    ("cases.py", "bodies", Line),
    ("cases.py", "zlib_streams", Line),
    ("cases.py", "lru_cache", Innocent),
    ("cases.py", "cyclic_garbage", Innocent),
    ("cases.py", "batches", Innocent),
    ("shop.py", "gunicorn", Line),
    ("shop.py", "recent_only", Innocent),
    ("Cases.java", "directBuffers", Line),
    ("Cases.java", "largeBuffers", Line),
    ("Cases.java", "deflaters", Line),
    ("Cases.java", "inflaters", Line),
    ("Cases.java", "heapObjects", Heap("Java heap")),
    ("Cases.java", "garbageDeflaters", Innocent),
    ("Cases.java", "garbageBuffers", Innocent),
    ("Cases.java", "heapCache", Innocent),
    ("Cases.java", "bufferPool", Innocent),
    ("cases.js", "objects", Heap("V8 heap")),
    ("cases.js", "buffers", Line),
    ("cases.js", "listeners", Heap("V8 heap")),
    ("cases.js", "garbageBuffers", Innocent),
    ("cases.js", "objectCache", Innocent),
    ("cases.js", "batches", Innocent),
    ("server.js", "uploads", Line),
];
