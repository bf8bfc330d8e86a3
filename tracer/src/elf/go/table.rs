//! The functions of a Go program, and the values that it keeps for each instruction.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use super::locate::{Module, is_go, locate};
use crate::elf::arch;
use crate::elf::file::{ElfFile, MAX_NAME};

const CHUNK: u64 = 16 << 10;
const CHUNKS: usize = 256;
const MOST_FUNCTIONS: u64 = 2 << 20;
const LONGEST_FUNCTION: u64 = 1 << 20;
/// Every walk of a packed table draws on this, which bounds the time that one file can take.
const MOST_STEPS: u64 = 64 << 20;

pub struct Table<'a> {
    pub(super) elf: &'a ElfFile,
    pub module: Module,
    /// Pieces of the file, each with its address.
    chunks: RefCell<Vec<(u64, Vec<u8>)>>,
    steps: Cell<u64>,
}

/// A `runtime._func`.
pub(super) struct Function {
    pub code: Range<u64>,
    pub record: u64,
}

/// Offsets in a function's record.
pub(super) mod field {
    pub const NAME: u64 = 4;
    pub const FRAME_SIZES: u64 = 16;
    pub const FILES: u64 = 20;
    pub const LINES: u64 = 24;
    pub const VALUE_TABLES: u64 = 28;
    pub const UNIT: u64 = 32;
}

impl<'a> Table<'a> {
    /// None unless the file is a Go program.
    pub fn read(elf: &'a ElfFile) -> Option<Self> {
        let module = locate(elf).filter(|it| it.function_count <= MOST_FUNCTIONS)?;
        let chunks = vec![(u64::MAX, Vec::new()); CHUNKS].into();
        Some(Self { elf, module, chunks, steps: 0.into() })
    }

    /// Whether the file is a Go program whose table cannot be read.
    pub fn is_unknown(elf: &ElfFile) -> bool {
        is_go(elf) && Table::read(elf).is_none()
    }

    /// The variables that the function of this name uses, in the order of its instructions.
    pub fn variables_of(&self, name: &str) -> Vec<u64> {
        let function = self.functions().find(|it| self.is_named(it, name));
        let used = |it: Function| Some(arch::data_references(&self.code_of(&it)?, it.code.start));
        function.and_then(used).unwrap_or_default()
    }

    pub(super) fn code_of(&self, function: &Function) -> Option<Vec<u8>> {
        let size = (function.code.end - function.code.start).min(LONGEST_FUNCTION);
        self.elf.read(self.elf.offset_of(function.code.start)?, size).ok()
    }

    pub(super) fn functions(&self) -> impl Iterator<Item = Function> {
        (0..self.module.function_count).map_while(|index| self.function(index))
    }

    pub(super) fn function_at(&self, address: u64) -> Option<Function> {
        let (mut low, mut high) = (0, self.module.function_count);
        while low < high {
            let middle = low.midpoint(high);
            let function = self.function(middle)?;
            if function.code.contains(&address) {
                return Some(function);
            }
            (low, high) =
                if address < function.code.start { (low, middle) } else { (middle + 1, high) };
        }
        None
    }

    fn function(&self, index: u64) -> Option<Function> {
        let Module { functions, ref text, .. } = self.module;
        let word = |offset| self.u32(functions + 8 * index + offset);
        let code = text.start + word(0)?..text.start + word(8)?;
        (code.start <= code.end).then_some(Function { code, record: functions + word(4)? })
    }

    /// Where a record's last four fixed bytes are: its kind, its flags, and its number of further tables.
    pub(super) fn tail_of(&self, function: &Function) -> u64 {
        function.record + if self.module.is_before_1_20 { 36 } else { 40 }
    }

    pub(super) fn name_at(&self, offset: u64) -> Option<String> {
        self.string(self.module.names.start + offset)
    }

    pub(super) fn is_named(&self, function: &Function, name: &str) -> bool {
        self.u32(function.record + field::NAME).is_some_and(|offset| {
            let start = self.module.names.start + offset;
            (start..).zip(name.bytes().chain([0])).all(|(at, byte)| self.byte(at) == Some(byte))
        })
    }

    /// The runs of instructions, each with its value, of the packed table whose offset is at `slot`.
    pub(super) fn runs(
        &self,
        function: &Function,
        slot: u64,
    ) -> impl Iterator<Item = (Range<u64>, i32)> {
        let offset = self.u32(slot).filter(|&it| it != 0);
        let (mut at, mut pc, mut value) =
            (offset.map(|it| self.module.values + it), function.code.start, -1i32);
        let Range { start: entry, end } = function.code;
        std::iter::from_fn(move || {
            (self.steps.replace(self.steps.get() + 1) < MOST_STEPS && pc < end).then_some(())?;
            let change = self.varint(at.as_mut()?).filter(|&it| it != 0 || pc == entry)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            let run = pc..pc + u64::from(self.varint(at.as_mut()?)?);
            pc = run.end;
            Some((run, value))
        })
    }

    /// None where the table has no value.
    pub(super) fn value_at(&self, function: &Function, slot: u64, address: u64) -> Option<u64> {
        self.runs(function, slot).find(|(run, _)| run.contains(&address))?.1.try_into().ok()
    }

    fn varint(&self, at: &mut u64) -> Option<u32> {
        let mut value = 0;
        for shift in (0..32).step_by(7) {
            let byte = self.byte(*at)?;
            (*at, value) = (*at + 1, value | u32::from(byte & 0x7f) << shift);
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    pub(super) fn string(&self, address: u64) -> Option<String> {
        let bytes = (address..).map(|at| self.byte(at)).take_while(|&it| it != Some(0));
        let bytes: Vec<u8> = bytes.take(MAX_NAME).collect::<Option<_>>()?;
        Some(String::from_utf8_lossy(&bytes).into_owned()).filter(|it| !it.is_empty())
    }

    pub(super) fn u32(&self, address: u64) -> Option<u64> {
        self.bytes(address).map(|bytes| u32::from_le_bytes(bytes).into())
    }

    pub(super) fn byte(&self, address: u64) -> Option<u8> {
        self.bytes(address).map(|[byte]| byte)
    }

    /// The table is tens of megabytes in a large program, so only pieces of it are kept.
    fn bytes<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let segment = self.elf.segment_at(address)?.addresses();
        let start = (address / CHUNK * CHUNK).max(segment.start);
        let (held, chunk) = &mut self.chunks.borrow_mut()[(address / CHUNK) as usize % CHUNKS];
        if *held != start {
            // With a little of the next piece, no value lies across two.
            let size = (CHUNK + 8).min(segment.end - start);
            (*held, *chunk) = (start, self.elf.read(self.elf.offset_of(start)?, size).ok()?);
        }
        chunk.get((address - start) as usize..)?.first_chunk().copied()
    }
}
