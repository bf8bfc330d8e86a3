//! What the kernel tells the tracer, in order, through one ring buffer.

use crate::limits::FRAMES;
use crate::owner::{FileName, Owner, mix};

/// The comments say what `address`, `length`, `argument` and `flags` hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Kind {
    /// After mmap: the range, the protection, and the flags with [`IN_MEMORY_FILE`].
    Map,
    /// Before munmap: the range.
    Unmap,
    /// Before mremap: the old range, nothing, and the flags.
    RemapBegin,
    /// After mremap: the new range, nothing, and the flags.
    RemapEnd,
    /// The thread's last `Unmap`, `RemapBegin` or `ShmDetach` failed.
    Undo,
    /// After mprotect: the range and the protection.
    Protect,
    /// After brk: the new end of the heap.
    Brk,
    /// After shmat: the range.
    ShmAttach,
    /// Before shmdt: the address.
    ShmDetach,
    /// A block was returned at this address, in a mapping without an owner.
    Claim,
    /// A [`CodeEvent`]: the range, the signal that holds the thread or 0, and the code generation.
    Code,
    /// A [`StackEvent`]: nothing, the number of frames, whether they reach the first one, and
    /// whether details follow.
    Stack,
    /// `argument` is the child's pid; `flags` is 1 if it shares its parent's memory.
    Fork,
    Exec,
    /// A thread that probes may hang on has ended; or, if `argument` is not 0, the process.
    Exit,
    /// After a munmap of code with probes: the range, and the signal that holds the thread, or 0.
    ProbedCodeUnmapped,
    /// For the runtime whose `FrameKind` is in `flags`, which gives the rest its meaning.
    Runtime,
    /// In a burst: the block, nothing, and the burst's number.
    Allocated,
    /// In a burst: the block, nothing, the word before it, and the burst's number.
    Freed,
    /// The new pages that the thread has just written to in a row, so far. With a length of 0, one new
    /// page, chosen by chance.
    Touched,
}

/// In the flags of a `Map`: the file lives in RAM.
pub const IN_MEMORY_FILE: u64 = 1 << 63;

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Event {
    /// A [`Kind`].
    pub kind: u32,
    /// As the tracer's pid namespace numbers it.
    pub pid: u32,
    /// As the initial pid namespace numbers it: good only for telling threads apart.
    pub thread: u32,
    pub owner: Owner,
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub at: u64,
    /// The key of the site, or 0.
    pub site: u64,
    pub address: u64,
    pub length: u64,
    pub argument: u64,
    pub flags: u64,
}

impl Event {
    pub fn kind(&self) -> Option<Kind> {
        use Kind::*;
        let mappings = [Map, Unmap, RemapBegin, RemapEnd, Undo, Protect, Brk, ShmAttach, ShmDetach];
        let others = [Claim, Code, Stack, Fork, Exec, Exit, ProbedCodeUnmapped, Runtime];
        let of_bursts = [Allocated, Freed, Touched];
        mappings.into_iter().chain(others).chain(of_bursts).find(|&kind| kind as u32 == self.kind)
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CodeEvent {
    pub head: Event,
    pub name: FileName,
    pub file_offset: u64,
    /// See [`file_identity`].
    pub identity: u64,
}

/// Tells one build of a file from another, alike in the kernel and from `stat`.
#[inline(always)]
pub const fn file_identity(owner: Owner, inode: u64, size: u64, seconds: u64, nanos: u32) -> u64 {
    // An overlay file system puts a layer's number in the high bits of the inode that `stat` gives.
    let file = mix(mix(0, owner.0 as u64), inode << 32 | nanos as u64);
    mix(mix(file, size), seconds)
}

/// Only the frames in use are sent.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct StackEvent {
    pub head: Event,
    /// Innermost first: return addresses, and the words of [`crate::frame::FrameKind`].
    pub frames: [u64; FRAMES],
    /// For each frame that is not native. If there is one, all of `frames` is sent before these.
    pub details: [u64; FRAMES],
}
