//! The part that a stack frame plays in choosing the owner of memory.

/// What a stack frame says about the memory that is allocated below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// It belongs to this file.
    Owner,
    /// It belongs to a caller.
    Runtime,
    /// A block belongs to a caller, and a mapping to the allocator.
    Allocator,
    /// `pthread_create`: a mapping is a thread's stack.
    ThreadStart,
    /// It belongs to the user's category with this index.
    Rule(u16),
}
