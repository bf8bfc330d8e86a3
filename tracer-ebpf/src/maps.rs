//! Every map. Hash maps grow on demand, so an idle tracer holds little more than their buckets.

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC, BPF_NOEXIST};
use aya_ebpf::btf_maps::{self, ArrayOfMaps};
use aya_ebpf::macros::{btf_map, map};
use aya_ebpf::maps::{Array, HashMap, RingBuf};
use tracer_common::book::Book;
use tracer_common::jvm::{Arena, ClassSamples};
use tracer_common::ledger::{Account, Block, Cohort, Pool, Site};
use tracer_common::limits;
use tracer_common::runtimes::LAYOUT_WORDS;
use tracer_common::table::Page;

use crate::thread::Thread;

/// From a pid to its index in `BOOKS`.
#[map]
pub static PROCESSES: HashMap<u32, u32> = HashMap::with_max_entries(limits::PROCESSES, 0);
#[map]
pub static BOOKS: Array<Book> = Array::with_max_entries(limits::PROCESSES, BPF_F_MMAPABLE);
/// By process and thread id.
#[map]
pub static THREADS: HashMap<u64, Thread> = growing(limits::THREADS);
#[map]
pub static BLOCKS: HashMap<u64, Block> = growing(limits::FIRST_BLOCKS);
/// The second table of blocks, once the tracer has made it, in a size of its choice.
#[btf_map]
pub static MORE_BLOCKS: ArrayOfMaps<MoreBlocks, 1> = ArrayOfMaps::new();
/// The entries of `BLOCKS`, in units of `BLOCKS_A_COUNT`. It misses those that the tracer removes.
#[map]
pub static BLOCK_COUNT: Array<u64> = Array::with_max_entries(1, 0);
/// Wakes the thread that makes the second table.
#[map]
pub static BLOCKS_FILLING: RingBuf = RingBuf::with_byte_size(4096, 0);
#[map]
pub static ACCOUNTS: HashMap<u64, Account> = growing(limits::ACCOUNTS);
#[map]
pub static SITES: HashMap<u64, Site> = growing(limits::DEFAULT_SITES);
/// From the key of a site to that of an earlier one whose frames have the same names.
#[map]
pub static SITE_ALIASES: HashMap<u64, u64> = growing(limits::SITE_ALIASES);
#[map]
pub static COHORTS: HashMap<u64, Cohort> = growing(limits::COHORTS);
#[map]
pub static POOLS: HashMap<u64, Pool> = growing(limits::POOLS);
#[map]
pub static JVM_ARENAS: HashMap<u64, Arena> = growing(limits::JVM_ARENAS);
#[map]
pub static JAVA_CLASSES: HashMap<u64, ClassSamples> = growing(limits::JAVA_CLASSES);
#[map]
pub static TABLES: HashMap<u64, Page> = growing(limits::TABLE_PAGES);
/// From a file's identity to its `Code`.
#[map]
pub static KNOWN_FILES: HashMap<u64, u64> = growing(limits::KNOWN_FILES);
/// By process and kind of frame.
#[map]
pub static RUNTIME_LAYOUTS: HashMap<u64, [u64; LAYOUT_WORDS]> = growing(limits::PROCESSES);
#[map]
pub static FRAME_CACHE: Array<[u64; 3]> = Array::with_max_entries(1 << limits::FRAME_CACHE_BITS, 0);
#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(limits::EVENT_BUFFER_BYTES, 0);
/// Mapping calls in progress in any traced process. While there is none, a system call's exit costs least.
#[map]
pub static CALLS_IN_PROGRESS: Array<u64> = Array::with_max_entries(1, 0);
/// What new entries are copied from: most are too large for the stack.
#[map]
static ZEROS: Array<[u64; ZERO_WORDS]> = Array::with_max_entries(1, 0);

type MoreBlocks = btf_maps::HashMap<u64, Block, 1, { BPF_F_NO_PREALLOC as usize }>;

const ZERO_WORDS: usize = 1024;

const fn growing<V>(entries: u32) -> HashMap<u64, V> {
    HashMap::with_max_entries(entries, BPF_F_NO_PREALLOC)
}

#[inline(always)]
pub fn entry<V>(map: &HashMap<u64, V>, key: u64) -> Option<&'static mut V> {
    // SAFETY: the kernel keeps an entry's memory while a program runs. Fields that threads share change
    // through `atomic`.
    map.get_ptr_mut(key).map(|value| unsafe { &mut *value })
}

#[inline(always)]
pub fn element<V>(array: &Array<V>, index: u32) -> Option<&'static mut V> {
    // SAFETY: as for `entry`.
    array.get_ptr_mut(index).map(|value| unsafe { &mut *value })
}

/// None if the map is full.
#[inline(always)]
pub fn entry_or_zeros<V>(map: &HashMap<u64, V>, key: u64) -> Option<&'static mut V> {
    const { assert!(size_of::<V>() <= ZERO_WORDS * 8) };
    if let Some(value) = entry(map, key) {
        return Some(value);
    }
    // SAFETY: the zeros are large enough, and every value type is plain integers.
    let zeros = unsafe { &*ZEROS.get_ptr(0)?.cast::<V>() };
    // Losing a race to insert is as good as winning it.
    let _ = map.insert(key, zeros, BPF_NOEXIST.into());
    entry(map, key)
}
