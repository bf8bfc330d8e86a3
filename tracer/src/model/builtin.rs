//! Names of the built-in categories.

pub const THREAD: &str = "Thread";
pub const BINARIES: &str = "Binaries";
pub const MAPPED_FILES: &str = "Mapped Files";
pub const SHARED_MEMORY: &str = "Shared Memory";
pub const ALLOCATOR: &str = "Allocator";
pub const UNKNOWN: &str = "Unknown";
