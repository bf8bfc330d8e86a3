//! The runtime's list of every span: a run of pages that holds objects of one size, or stacks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::process::memory::{Budget, Memory, PAGE, PageCache, words};

const GO_PAGE: u64 = 8 << 10;
/// The runtime reserves its heap in these, aligned.
const ARENA: u64 = 64 << 20;
const LARGEST_SPAN: u64 = 1 << 38;
const MOST_ARENAS: usize = 1 << 16;
/// The list is mapped on its own, with at least this much room.
const LEAST_CAPACITY: u64 = 8192;
const MOST_SPANS: u64 = 1 << 28;
const MOST_SIZES: usize = 1 << 12;
const MOST_VARIABLES: u64 = 256 << 20;
const BATCH: u64 = 1 << 13;

const START: usize = 3;
const PAGES: usize = 4;
/// The word with a span's count of objects and its state, which their size and its limit follow.
/// Only Go 1.21 has the second.
const COUNT_WORDS: [usize; 2] = [12, 13];
const DEAD: u8 = 0;
const OBJECTS: u8 = 1;
const STACKS: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct List {
    address: u64,
    length: u64,
    count_word: usize,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub used: u64,
    pub blocks: u64,
    /// The slots that hold no object, in spans that hold some.
    pub free_slots: u64,
    /// Goroutines' stacks, and a little that the collector itself needs.
    pub stacks: u64,
    pub stack_spans: u64,
    /// The number of objects of each size.
    pub sizes: BTreeMap<u64, u64>,
    /// The spans that are in use. None if there was no memory for so many.
    pub in_use: Option<Vec<Range<u64>>>,
    pub arenas: BTreeSet<u64>,
    /// How many spans were not read, or made no sense.
    pub missed: u64,
}

impl Totals {
    pub fn ranges(&self) -> Vec<Range<u64>> {
        let arenas = Vec::from_iter(self.arenas.iter().copied());
        let runs = arenas.chunk_by(|a, b| a + 1 == *b);
        runs.map(|run| run[0] * ARENA..(run[0] + run.len() as u64) * ARENA).collect()
    }
}

struct Span {
    range: Range<u64>,
    state: u8,
    count: u64,
    size: u64,
}

fn read_span(memory: &dyn Memory, address: u64, count_word: usize) -> Option<Span> {
    let fields = Vec::from_iter(words(&memory.bytes(address, 8 * (count_word + 3))?));
    let (start, bytes) = (fields[START], fields[PAGES].checked_mul(GO_PAGE)?);
    if (start, bytes) == (0, 0) {
        // Each processor keeps blank records in hand.
        return Some(Span { range: 0..0, state: DEAD, count: 0, size: 0 });
    }
    let is_placed = start != 0 && start.is_multiple_of(GO_PAGE) && start >> 56 == 0;
    (is_placed && (GO_PAGE..=LARGEST_SPAN).contains(&bytes)).then_some(())?;
    let [counts, size, limit] = *fields.last_chunk()?;
    let (count, state) = (counts & 0xffff, (counts >> 24) as u8);
    let fits = (8..=bytes).contains(&size)
        && count * size <= bytes
        && (start + 1..=start + bytes).contains(&limit);
    let span = Span { range: start..start + bytes, state, count, size };
    (state == DEAD || state == STACKS || state == OBJECTS && fits).then_some(span)
}

/// Searches the runtime's variables for the list, as a stripped program does not say where it is.
pub fn find(memory: &dyn Memory, variables: Range<u64>, budget: &Budget) -> Option<List> {
    let variables = variables.start..variables.end.min(variables.start + MOST_VARIABLES);
    for run in memory.resident_runs(variables) {
        for start in run.clone().step_by(8 * BATCH as usize).take_while(|_| !budget.is_spent()) {
            // A slice is three words, and may lie across two pieces.
            let mut bytes = vec![0; (8 * BATCH + 16).min(run.end - start) as usize];
            memory.read(start, &mut bytes);
            let words = Vec::from_iter(words(&bytes));
            if let Some(list) = words.array_windows().find_map(|&slice| as_list(memory, slice)) {
                return Some(list);
            }
        }
    }
    None
}

fn as_list(memory: &dyn Memory, [address, length, capacity]: [u64; 3]) -> Option<List> {
    let is_mapped = address != 0 && address.is_multiple_of(PAGE) && address >> 56 == 0;
    let has_room = (LEAST_CAPACITY.max(length)..=MOST_SPANS).contains(&capacity);
    (is_mapped && has_room && length != 0).then_some(())?;
    let first = Vec::from_iter(words(&memory.bytes(address, 8 * length.min(64) as usize)?));
    let count_word = COUNT_WORDS.into_iter().find(|&count_word| {
        let spans =
            Vec::from_iter(first.iter().filter_map(|&it| read_span(memory, it, count_word)));
        // A few may be changing.
        4 * spans.len() > 3 * first.len() && spans.iter().any(|it| it.state == OBJECTS)
    })?;
    Some(List { address, length, count_word })
}

pub fn sum(memory: &dyn Memory, list: List, budget: &Budget) -> Totals {
    let in_use = budget.reserve(16 * list.length).then(Vec::new);
    let mut totals = Totals { in_use, missed: list.length, ..Totals::default() };
    let cache = PageCache::new(memory);
    for first in (0..list.length).step_by(BATCH as usize).take_while(|_| !budget.is_spent()) {
        budget.report("reading Go's heap", first, list.length);
        let mut pointers = vec![0; 8 * BATCH.min(list.length - first) as usize];
        memory.read(list.address + 8 * first, &mut pointers);
        for span in words(&pointers).filter_map(|it| read_span(&cache, it, list.count_word)) {
            totals.missed -= 1;
            totals.add(span);
        }
    }
    totals
}

impl Totals {
    fn add(&mut self, Span { range, state, count, size }: Span) {
        let room = MOST_ARENAS - self.arenas.len();
        self.arenas.extend((range.start / ARENA..range.end.div_ceil(ARENA)).take(room));
        let bytes = range.end - range.start;
        match state {
            DEAD => return,
            STACKS => {
                self.stacks = self.stacks.saturating_add(bytes);
                self.stack_spans += 1;
            }
            _ => {
                self.used = self.used.saturating_add(count * size);
                self.free_slots = self.free_slots.saturating_add(bytes - count * size);
                self.blocks += count;
                if count != 0 && (self.sizes.len() < MOST_SIZES || self.sizes.contains_key(&size)) {
                    *self.sizes.entry(size).or_default() += count;
                }
            }
        }
        self.in_use.iter_mut().for_each(|spans| spans.push(range.clone()));
    }
}
