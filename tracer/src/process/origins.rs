//! Whose mappings are whose, where no event says: from their names, their shape and the threads' stacks.

use std::collections::HashSet;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use tracer_common::owner::Owner;

use super::maps::Mapping;
use super::memory::LiveMemory;
use super::stacks;
use super::target::{Target, View};
use crate::model::address_space::page_up;

/// The size and the alignment of a heap of one of glibc's secondary arenas.
const ARENA_HEAP: u64 = 64 << 20;
const LARGEST_GUARD: u64 = 1 << 20;
/// Each takes a few microseconds.
const MOST_STACKS_SOUGHT: usize = 20_000;
/// More than glibc keeps between a thread's robust list and the top of its stack.
const THREAD_DESCRIPTOR: u64 = 0x700;

pub fn owner_by_name(mapping: &Mapping) -> Owner {
    let starts =
        |prefixes: &[&str]| prefixes.iter().any(|it| mapping.name.starts_with(it.as_bytes()));
    if starts(&["[heap]"]) {
        Owner::ALLOCATOR
    } else if starts(&["[stack"]) {
        Owner::THREAD
    } else if starts(&["[vdso", "[vvar", "[uprobes"]) {
        Owner::BINARIES
    } else if mapping.shared
        && starts(&["/dev/zero", "/SYSV", "/memfd:", "/dev/shm/", "/anon_huge", "[anon_"])
    {
        Owner::SHARED_MEMORY
    } else if starts(&["/anon_hugepage"]) {
        // The kernel backs a private MAP_HUGETLB mapping with a file of this name.
        Owner::UNKNOWN
    } else if mapping.inode != 0 {
        Owner::MAPPED_FILES
    } else {
        Owner::UNKNOWN
    }
}

/// The stacks of the threads that were started by a threads library, each with its guard. Those of
/// finished threads are among them, as long as they are mapped.
pub fn thread_stacks(target: Target, mappings: &[Mapping]) -> Vec<Range<u64>> {
    let mut found = running_stacks(target, mappings);
    let tops: HashSet<u64> = found.iter().map(|stack| stack.end).collect();
    let memory = target.view().and_then(|view| LiveMemory::open(view, Vec::new()).ok());
    let Some(memory) = memory else { return found };
    let candidates = mappings.array_windows().filter(|[_, mapping]| {
        mapping.writable
            && owner_by_name(mapping) == Owner::UNKNOWN
            && !tops.contains(&mapping.range.end)
    });
    for [below, mapping] in candidates.take(MOST_STACKS_SOUGHT) {
        let is_guarded = !below.accessible && below.range.end == mapping.range.start;
        found.extend(stacks::within(&memory, mapping.range.clone(), is_guarded));
    }
    found
}

fn running_stacks(target: Target, mappings: &[Mapping]) -> Vec<Range<u64>> {
    let stack_of = |thread: u32| {
        let descriptor = robust_list(thread);
        let inside = descriptor.or_else(|| stack_pointer(thread))?;
        let index = mappings.partition_point(|mapping| mapping.range.end <= inside);
        let [guard, stack] = mappings.get(index.checked_sub(1)?..=index)? else { return None };
        // Without a guard it may be a coroutine's stack, somewhere in a heap.
        let guarded = !guard.accessible && guard.range.end == stack.range.start;
        let start = match stack.range.start - guard.range.start {
            ..=LARGEST_GUARD => guard.range.start,
            _ => stack.range.start,
        };
        // /proc may have merged the mapping above into the stack.
        let end = descriptor.map_or(u64::MAX, |it| page_up(it + THREAD_DESCRIPTOR));
        (guarded && stack.range.contains(&inside)).then(|| start..end.min(stack.range.end))
    };
    target.threads().filter(|&thread| thread != target.pid).filter_map(stack_of).collect()
}

/// glibc registers one for each thread, at the top of its stack.
fn robust_list(thread: u32) -> Option<u64> {
    let (mut head, mut length) = (0u64, 0usize);
    // SAFETY: the call writes one word to each of the two addresses.
    unsafe { libc::syscall(libc::SYS_get_robust_list, thread, &raw mut head, &raw mut length) };
    (head != 0 && head < 1 << 57).then_some(head)
}

/// None while the thread is running.
fn stack_pointer(thread: u32) -> Option<u64> {
    let line = fs::read_to_string(View { thread }.path("syscall")).ok()?;
    u64::from_str_radix(line.split_whitespace().nth_back(1)?.strip_prefix("0x")?, 16).ok()
}

/// The heaps of glibc's secondary arenas: aligned, open at the bottom, and with a header that says so.
pub fn arena_heaps(view: View, mappings: &[Mapping]) -> Vec<Range<u64>> {
    let Ok(memory) = File::open(view.path("mem")) else { return Vec::new() };
    let mut heaps = Vec::new();
    for (index, mapping) in mappings.iter().enumerate() {
        if !mapping.accessible || owner_by_name(mapping) != Owner::UNKNOWN {
            continue;
        }
        let Range { start, end } = mapping.range;
        let is_heap = |&at: &u64| has_heap_header(&memory, at, (end - at).min(ARENA_HEAP));
        // Full heaps merge with their neighbours: follow them from either end, and read nothing else.
        let aligned = (start.next_multiple_of(ARENA_HEAP)..end).step_by(ARENA_HEAP as usize);
        let aligned: Vec<u64> = aligned.collect();
        let next = mappings.get(index + 1);
        let mut found = Vec::new();
        if start.is_multiple_of(ARENA_HEAP) {
            found.extend(aligned.iter().copied().take_while(is_heap));
        }
        if end.is_multiple_of(ARENA_HEAP)
            || next.is_some_and(|it| !it.accessible && it.range.start == end)
        {
            let rest = &aligned[found.len()..];
            found.extend(rest.iter().rev().copied().take_while(is_heap));
        }
        heaps.extend(found.into_iter().map(|at| at..at + ARENA_HEAP));
    }
    heaps
}

/// The header holds the arena, which lies just inside its first heap, a link, and two sizes.
fn has_heap_header(memory: &File, at: u64, accessible: u64) -> bool {
    let mut header = [[0; 8]; 4];
    let read = memory.read_exact_at(header.as_flattened_mut(), at);
    let [arena, _, used, opened] = header.map(u64::from_le_bytes);
    read.is_ok()
        && (1..=0x40).contains(&(arena % ARENA_HEAP))
        && used <= opened
        && opened == accessible
}
