//! The heap profile that Go's runtime samples, as `runtime/pprof` would write it: the state at the
//! last collection.

use std::collections::HashMap;

use crate::process::memory::{Budget, Memory, words};

/// The words of a bucket: one size of object, allocated by one stack. Its counts follow the stack.
const NEXT: usize = 1;
const KIND: usize = 2;
const SIZE: usize = 4;
const DEPTH: usize = 5;
const HEADER: usize = 6;
const MEMORY_KIND: u64 = 1;
/// Allocations and frees, then their bytes: for the last collection, and for three that are to come.
const COUNTS: usize = 4;
const CYCLES: usize = 4;
const DEEPEST: u64 = 1 << 11;
const MOST_BUCKETS: usize = 1 << 20;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Profile {
    /// The bytes and the objects in use, by the return addresses that allocated them.
    pub stacks: HashMap<Vec<u64>, (u64, u64)>,
    pub is_whole: bool,
}

struct Bucket {
    next: u64,
    size: u64,
    stack: Vec<u64>,
    counts: Vec<u64>,
}

fn read_bucket(memory: &dyn Memory, address: u64) -> Option<Bucket> {
    let header = Vec::from_iter(words(&memory.bytes(address, 8 * HEADER)?));
    let (size, depth) = (header[SIZE], header[DEPTH]);
    (header[KIND] == MEMORY_KIND && (1..1 << 48).contains(&size) && depth <= DEEPEST)
        .then_some(())?;
    let rest = memory.bytes(address + 8 * HEADER as u64, 8 * (depth as usize + COUNTS * CYCLES))?;
    let mut stack = Vec::from_iter(words(&rest));
    let counts = stack.split_off(depth as usize);
    // This fails for a Go that counts in another way.
    (counts[0].wrapping_mul(size).abs_diff(counts[2]) <= size << 10).then_some(())?;
    Some(Bucket { next: header[NEXT], size, stack, counts })
}

/// The first bucket, if one of these variables points to it.
pub fn first_bucket(memory: &dyn Memory, variables: impl Iterator<Item = u64>) -> Option<u64> {
    variables.filter_map(|it| memory.pointer(it)).find(|&it| read_bucket(memory, it).is_some())
}

/// `rate` is the mean number of bytes between samples.
pub fn read(memory: &dyn Memory, first: u64, rate: u64, budget: &Budget) -> Profile {
    let (mut buckets, mut next, mut reserved) = (Vec::new(), first, 0);
    let mut seen = std::collections::HashSet::new();
    let mut has_collected = false;
    while next != 0 && seen.len() < MOST_BUCKETS && seen.insert(next) && !budget.is_spent() {
        let Some(bucket) = read_bucket(memory, next).filter(|it| it.next >> 56 == 0) else { break };
        let cycles = bucket.counts.as_chunks::<COUNTS>().0;
        let sum = |which: usize| cycles.iter().fold(0, |sum: u64, it| sum.wrapping_add(it[which]));
        let (last, all) =
            (cycles[0][0].saturating_sub(cycles[0][1]), sum(0).saturating_sub(sum(1)));
        has_collected |= cycles[0][0] != 0;
        if last != 0 || all != 0 && !has_collected {
            let bytes = 8 * bucket.stack.len() as u64 + 128;
            if !budget.reserve(bytes) {
                break;
            }
            reserved += bytes;
            buckets.push((bucket.stack, bucket.size, last, all));
        }
        next = bucket.next;
    }
    let mut profile = Profile { is_whole: next == 0, ..Profile::default() };
    for (stack, size, last, all) in buckets {
        // Before the first collection, the runtime gives all that it has sampled.
        let samples = if has_collected { last } else { all } as f64;
        let chance = if rate <= 1 { 1.0 } else { 1.0 - (-(size as f64) / rate as f64).exp() };
        if samples > 0.0 {
            let (bytes, count) = profile.stacks.entry(stack).or_default();
            *bytes = bytes.saturating_add((samples * size as f64 / chance) as u64);
            *count = count.saturating_add((samples / chance) as u64);
        }
    }
    budget.release(reserved);
    profile
}
