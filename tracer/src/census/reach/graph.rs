//! The first pass: marks every block that a chain of pointers leads to.
//!
//! Following pointers in the process would cost two system calls a block. So the heap is read once,
//! in order, and the few pointers that most blocks hold are kept. Other blocks are read again when
//! they are reached, many at a time.

use std::ops::Range;

use super::table::Table;
use crate::census::window::{LARGEST, Window};
use crate::process::memory::{Budget, Memory, PAGE, words};

/// Tags in the top bits of a pointer are common.
pub const ADDRESS_BITS: u64 = (1 << 47) - 1;
/// The low bits of a chunk's flags count its kept edges. All ones: it must be read again.
const DEGREE: u8 = 0x1f;
/// One in this many chunks has the place of its edges noted.
const GROUP: usize = 16;
const EDGES_AT_ONCE: usize = 1 << 18;
/// With the table and the work lists, this keeps a block under 16 bytes.
const EDGES_PER_FOUR_CHUNKS: usize = 9;
const SPARE_EDGES: usize = 4 << 20;

/// Clears `UNREACHED` in all that `roots` lead to. It stops short if the budget is spent.
pub fn mark(table: &mut Table, memory: &dyn Memory, roots: &Roots, budget: &Budget) {
    let edges = Edges::read(table, memory, budget);
    let bounds = table.bounds();
    let mut marker =
        Marker { table, budget, bounds, edges, stack: Vec::new(), to_read: Vec::new(), marked: 0 };
    let mut window = Window::new(memory);
    // Edges that were not all read must not be followed.
    roots.words.iter().take_while(|_| !budget.is_spent()).for_each(|&word| marker.follow(word));
    for range in &roots.ranges {
        window.scan(range.clone(), budget, |bytes| {
            marker.report();
            words(bytes).for_each(|word| marker.follow(word));
        });
    }
    while !marker.to_read.is_empty() && !budget.is_spent() {
        let mut chunks = std::mem::take(&mut marker.to_read);
        chunks.sort_unstable();
        for batch in chunks.chunks(BATCH).take_while(|_| !budget.is_spent()) {
            marker.report();
            let blocks: Vec<_> = batch.iter().map(|&chunk| marker.table.block(chunk)).collect();
            read_blocks(&mut window, &blocks, budget, |_, bytes| {
                words(bytes).for_each(|word| marker.follow(word));
            });
        }
    }
    budget.release(marker.edges.room as u64 * 4);
}

/// Where a search for pointers starts.
#[derive(Default)]
pub struct Roots {
    pub ranges: Vec<Range<u64>>,
    /// Those that the kernel holds for the process.
    pub words: Vec<u64>,
}

/// How many blocks to give `read_blocks` at a time.
pub const BATCH: usize = 4096;

/// Calls `visit` with the index and the pieces of each block, reading neighbours together.
pub fn read_blocks(
    window: &mut Window,
    blocks: &[Range<u64>],
    budget: &Budget,
    mut visit: impl FnMut(usize, &[u8]),
) {
    for (index, block) in blocks.iter().enumerate() {
        if block.end - block.start <= LARGEST && !window.holds(block.clone()) {
            let is_near = |[last, next]: &&[Range<u64>; 2]| {
                next.start - last.end < 2 * PAGE && next.end - block.start <= LARGEST
            };
            let last = blocks[index..].array_windows().take_while(is_near).last();
            window.load(block.start..last.map_or(block.end, |[_, last]| last.end));
        }
        window.scan(block.clone(), budget, |bytes| visit(index, bytes));
    }
}

#[derive(Default)]
struct Edges {
    targets: Vec<u32>,
    group_starts: Vec<u32>,
    /// How many targets there is reserved memory for.
    room: usize,
}

impl Edges {
    fn read(table: &mut Table, memory: &dyn Memory, budget: &Budget) -> Self {
        let (mut edges, mut window, bounds) =
            (Self::default(), Window::new(memory), table.bounds());
        let total = table.len();
        let most = total / 4 * EDGES_PER_FOUR_CHUNKS + SPARE_EDGES;
        for chunk in 0..total {
            if chunk % GROUP == 0 {
                edges.group_starts.push(edges.targets.len() as u32);
            }
            if chunk % BATCH == 0 {
                budget.report("reading pointers", chunk as u64, total as u64);
                if budget.is_spent() {
                    break;
                }
            }
            if !table.is_unreached(chunk as u32) {
                continue;
            }
            let (block, first) = (table.block(chunk as u32), edges.targets.len());
            if first + usize::from(DEGREE) > edges.room
                && edges.room < most
                && budget.reserve(EDGES_AT_ONCE as u64 * 4)
            {
                edges.room += EDGES_AT_ONCE;
            }
            let mut degree = DEGREE;
            if block.end - block.start <= PAGE && first + usize::from(DEGREE) <= edges.room {
                if !window.holds(block.clone()) {
                    window.load(block.start..block.start + LARGEST);
                }
                let pointers = words(window.prefix(block.clone())).map(|word| word & ADDRESS_BITS);
                let pointers = pointers.filter(|it| bounds.contains(it) && !block.contains(it));
                edges.targets.extend(pointers.filter_map(|it| table.find(it)).take(DEGREE.into()));
                degree = (edges.targets.len() - first) as u8;
            }
            if degree == DEGREE {
                edges.targets.truncate(first);
            }
            table.flags[chunk] |= degree;
        }
        edges
    }

    /// The chunk's part of `targets`, unless it must be read again.
    fn of(&self, table: &Table, chunk: usize) -> Option<Range<usize>> {
        let kept =
            |flags: &u8| Some(usize::from(flags & DEGREE)).filter(|&it| it != usize::from(DEGREE));
        let degree = kept(&table.flags[chunk])?;
        let before: usize = table.flags[chunk / GROUP * GROUP..chunk].iter().filter_map(kept).sum();
        let first = self.group_starts[chunk / GROUP] as usize + before;
        Some(first..first + degree)
    }
}

struct Marker<'a> {
    table: &'a mut Table,
    budget: &'a Budget,
    bounds: Range<u64>,
    edges: Edges,
    stack: Vec<u32>,
    to_read: Vec<u32>,
    marked: u64,
}

impl Marker<'_> {
    #[inline]
    fn follow(&mut self, word: u64) {
        let address = word & ADDRESS_BITS;
        if self.bounds.start <= address && address < self.bounds.end {
            self.mark_from(address);
        }
    }

    fn report(&self) {
        self.budget.report("following pointers", self.marked, self.table.len() as u64);
    }

    fn mark_from(&mut self, address: u64) {
        self.stack.extend(self.table.find(address).filter(|&chunk| self.table.reach(chunk)));
        while let Some(chunk) = self.stack.pop() {
            self.marked += 1;
            if self.marked.is_multiple_of(BATCH as u64) {
                self.report();
                if self.budget.is_spent() {
                    return self.stack.clear();
                }
            }
            let Some(edges) = self.edges.of(self.table, chunk as usize) else {
                self.to_read.push(chunk);
                continue;
            };
            let targets = self.edges.targets[edges].iter().copied();
            self.stack.extend(targets.filter(|&target| self.table.reach(target)));
        }
    }
}
