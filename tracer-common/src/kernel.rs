//! Facts about the running kernel and the tracer, fixed when the programs are loaded.

/// The pivots in a node of a maple tree: in one that records its children's gaps, and in any other.
pub const GAP_NODE_PIVOTS: usize = 9;
pub const NODE_PIVOTS: usize = 15;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Setup {
    /// The inode of the tracer's pid namespace; 0 for the initial one.
    pub pid_namespace: u64,
    /// `CLOCK_MONOTONIC` at the start of tick 0.
    pub first_tick_at: u64,
    pub tick_nanos: u64,
    pub offsets: Offsets,
}

impl Setup {
    /// The number of the tick that holds a moment of `CLOCK_MONOTONIC`.
    #[inline(always)]
    pub fn tick(&self, nanos: u64) -> u64 {
        nanos.wrapping_sub(self.first_tick_at).checked_div(self.tick_nanos).unwrap_or(0)
    }
}

/// Where fields lie in the kernel's structs, from its BTF.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Offsets {
    pub task_tgid: u32,
    pub task_mm: u32,
    pub task_files: u32,
    pub task_signal: u32,
    pub task_blocked: u32,
    pub task_exit_code: u32,
    pub task_group_leader: u32,
    pub task_thread_pid: u32,
    pub signal_live: u32,
    pub signal_flags: u32,
    pub signal_group_exit_code: u32,
    pub signal_oom_mm: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub pid_namespace_inode: u32,
    pub files_table: u32,
    pub table_descriptors: u32,
    pub file_dentry: u32,
    pub dentry_name: u32,
    pub dentry_superblock: u32,
    pub superblock_magic: u32,
    pub vma_end: u32,
    pub task_signal_stack: u32,
    pub task_signal_stack_size: u32,
    pub dentry_inode: u32,
    pub inode_number: u32,
    pub inode_size: u32,
    pub inode_modified_seconds: u32,
    pub inode_modified_nanos: u32,
    /// `task_struct` holds the base of the thread's local storage here.
    pub task_thread_pointer: u32,
    /// This and the rest are 0 on a kernel whose `mmap_lock` tracepoints cannot be used.
    pub mm_tree: u32,
    pub mm_break: u32,
    pub tree_root: u32,
    pub store_tree: u32,
    pub store_first: u32,
    pub store_last: u32,
    pub vma_flags: u32,
    pub vma_file: u32,
    /// Where `write` lies among the arguments of the `mmap_lock` tracepoints.
    pub lock_is_write: u32,
    pub vma_start: u32,
}
