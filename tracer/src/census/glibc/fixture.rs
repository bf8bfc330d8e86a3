//! Builds glibc's main arena in a byte array.

use crate::process::Mapping;
use crate::process::memory::{FakeMemory, Memory, PAGE};

pub const DATA: u64 = 0x7f00_0000_0000;
pub const ARENA: u64 = DATA + 0x100;
pub const HEAP: u64 = 0x5500_0000_0000;
/// A page of the program's variables.
pub const GLOBALS: u64 = 0x5400_0000_0000;
const TOP: u64 = ARENA + 96;

#[derive(Clone, Debug)]
pub struct Fixture {
    pub memory: FakeMemory,
    next: u64,
    previous_in_use: bool,
}

impl Fixture {
    pub fn new() -> Self {
        let mut memory = FakeMemory::default();
        memory.map(GLOBALS..GLOBALS + PAGE);
        for bin in (0..127).map(|index| TOP + index * 16) {
            memory.write_words(bin + 16, &[bin, bin]);
        }
        memory.write_words(TOP + 2064, &[ARENA]);
        Self { memory, next: HEAP, previous_in_use: true }
    }

    /// Adds a chunk of this size, and returns its block's address.
    pub fn used(&mut self, size: u64) -> u64 {
        self.memory.map(self.next..self.next + size + 16);
        self.memory.write_words(self.next + 8, &[size | u64::from(self.previous_in_use)]);
        self.previous_in_use = true;
        self.next += size;
        self.next - size + 16
    }

    pub fn free(&mut self, size: u64) -> u64 {
        let block = self.used(size);
        self.memory.write_words(self.next, &[size]);
        self.previous_in_use = false;
        block
    }

    /// Adds a chunk to the fast bin for its size, with a link as glibc 2.32 writes it or a plain one.
    pub fn fast(&mut self, size: u64, is_mixed: bool) -> u64 {
        let (block, bin) = (self.used(size), ARENA + 16 + (size - 32) / 2);
        let first = self.memory.u64(bin).unwrap();
        self.memory.write_words(block, &[if is_mixed { first ^ (block >> 12) } else { first }]);
        self.memory.write_words(bin, &[block - 16]);
        block
    }

    /// Adds the top chunk, and returns the process's mappings.
    pub fn finish(&mut self) -> Vec<Mapping> {
        let (top, end) = (self.next, (self.next + 32).next_multiple_of(PAGE));
        self.used(end - top);
        self.memory.write_words(TOP, &[top]);
        self.memory.write_words(TOP + 2088, &[end - HEAP]);
        let mapping = |range, name: &str| {
            let name = name.as_bytes().into();
            Mapping { range, name, accessible: true, writable: true, ..Mapping::default() }
        };
        vec![
            mapping(GLOBALS..GLOBALS + PAGE, "/app"),
            mapping(HEAP..end, "[heap]"),
            mapping(DATA..DATA + PAGE, "/libc.so.6"),
        ]
    }
}
