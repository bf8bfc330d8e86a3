//! Every capacity of the kernel side. Running into one is counted as a loss.

/// Live blocks, unless `--max-blocks` says otherwise. Each costs 16 bytes of room and up to 96 in use.
pub const DEFAULT_BLOCKS: u32 = 1 << 22;
/// The blocks that there is room for from the start. A second table, made on demand, holds the rest.
pub const FIRST_BLOCKS: u32 = 1 << 19;
/// The second table is asked for at this many, so that it is there long before the first is full.
pub const BLOCKS_TO_GROW: u32 = FIRST_BLOCKS / 4;
/// To tell when that is, one block in this many is counted.
pub const BLOCKS_A_COUNT: u32 = 64;
/// Call sites, unless `--max-sites` says otherwise.
pub const DEFAULT_SITES: u32 = 1 << 17;
/// Sites that count as another, because their code is that one's, recompiled or moved.
pub const SITE_ALIASES: u32 = 1 << 15;
pub const PROCESSES: u32 = 4096;
pub const THREADS: u32 = 1 << 15;
/// Categories with malloc figures, over all processes.
pub const ACCOUNTS: u32 = 1 << 14;
pub const COHORTS: u32 = 1 << 15;
pub const POOLS: u32 = 1 << 18;
/// The arenas of HotSpot, of which each thread has two, and the classes that `--java-heap` has sampled.
pub const JVM_ARENAS: u32 = 1 << 15;
pub const JAVA_CLASSES: u32 = 1 << 14;
/// Pages of unwind rows and code spans: 128 MiB when all are in use.
pub const TABLE_PAGES: u32 = 1 << 16;
pub const EVENT_BUFFER_BYTES: u32 = 4 << 20;
/// The cache of what is known about a return address has two to this power of entries.
pub const FRAME_CACHE_BITS: u32 = 14;

pub const FRAMES: usize = 192;
/// Thread states of Python that are searched for the current thread's.
pub const PYTHON_THREADS: u32 = 1 << 13;
/// Libraries that can be named in the kernel before the tracer has read them.
pub const FRESH_CODE: usize = 16;
/// Files whose unwind rows the kernel side can use as soon as they are mapped again.
pub const KNOWN_FILES: u32 = 1 << 13;
/// Files with probes, in one process, whose unmapping wakes the tracer at once.
pub const PROBED_FILES: usize = 8;
/// Copies of the counters of probe hits, so that CPUs seldom share one.
pub const WORK_STRIPES: usize = 4;
/// Bytes of a file's base name that tell it from others.
pub const NAME_BYTES: usize = 64;
/// Ages at which deaths are told apart.
pub const AGES: usize = 100;
pub const SIZE_CLASSES: usize = 28;
/// Ticks for which a site remembers its floor.
pub const FLOORS: usize = 4;
/// This many page faults in a row are taken for a large block.
pub const PAGES_IN_A_RUN: u64 = 8;
/// Of the other page faults, one in this many is reported.
pub const FAULTS_PER_SAMPLE: u32 = 8;
pub const MAX_SAMPLE_BYTES: u64 = 1 << 30;
/// How deeply the tracer's pid namespace may be nested.
pub const PID_NAMESPACE_DEPTH: u64 = 8;
