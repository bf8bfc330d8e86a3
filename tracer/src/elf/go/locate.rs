//! Finds the runtime's record of a Go program, which says where its tables and variables are.

use std::ops::Range;

use object::LittleEndian as Le;
use object::elf::{R_X86_64_RELATIVE, Rela64};

use crate::elf::file::{ElfFile, Section};

/// Any of these marks a Go program.
const MARKS: [&str; 3] = [".go.buildinfo", ".note.go.buildid", ".gopclntab"];
/// The record has a section of its own from Go 1.26.
const HOMES: [&str; 2] = [".go.module", ".noptrdata"];
const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;
const MOST_DATA: u64 = 64 << 20;
const MOST_RELOCATIONS: u64 = 8 << 20;
const BATCH: u64 = 1 << 16;
const RECORD_WORDS: usize = 41;

/// What is needed of `runtime.moduledata`, as ELF addresses.
#[derive(Clone, Debug)]
pub struct Module {
    pub is_before_1_20: bool,
    pub names: Range<u64>,
    /// For each compilation unit, its files' offsets in `files`.
    pub units: u64,
    pub files: u64,
    /// The packed tables from an instruction to a value.
    pub values: u64,
    pub functions: u64,
    pub function_count: u64,
    pub text: Range<u64>,
    /// Variables that have a first value and hold no pointers.
    pub plain_data: Range<u64>,
    /// Variables that start as zero.
    pub zeroed_data: Range<u64>,
    /// What a function's further tables count their offsets from.
    pub function_data: u64,
}

pub fn is_go(elf: &ElfFile) -> bool {
    MARKS.iter().any(|name| elf.section(name).is_some())
}

pub fn locate(elf: &ElfFile) -> Option<Module> {
    is_go(elf).then_some(())?;
    let words = relocated(elf, HOMES.iter().find_map(|name| elf.section(name))?)?;
    words.array_windows::<RECORD_WORDS>().find_map(|record| module(elf, record))
}

/// The record starts with a pointer to the table's header, and a slice of the names that follow it.
fn module(elf: &ElfFile, record: &[u64; RECORD_WORDS]) -> Option<Module> {
    let [header, names, length, capacity, ..] = *record;
    ((64..=128).contains(&names.wrapping_sub(header)) && length == capacity).then_some(())?;
    let header: Vec<u64> = elf.read_array(elf.offset_of(header)?, 2).ok()?;
    let is_before_1_20 = match header[0] as u32 {
        GO_1_18 => true,
        GO_1_20 => false,
        _ => return None,
    };
    // With this, sums of its addresses and 32-bit offsets cannot overflow.
    record.iter().take(39).all(|word| word >> 56 == 0).then_some(())?;
    Some(Module {
        is_before_1_20,
        names: names..names + length,
        units: record[4],
        files: record[7],
        values: record[10],
        functions: record[13],
        function_count: u32::try_from(header[1]).ok()?.into(),
        text: record[22]..record[23],
        plain_data: record[24]..record[25],
        zeroed_data: record[28]..record[31],
        function_data: record[if is_before_1_20 { 38 } else { 40 }] & ((1 << 56) - 1),
    })
}

/// The words of a section, with the pointers that the loader fills in.
fn relocated(elf: &ElfFile, section: &Section) -> Option<Vec<u64>> {
    let count = section.size().min(MOST_DATA) / 8;
    let mut words: Vec<u64> = elf.read_array(section.offset(), count).ok()?;
    for table in [".rela.dyn", ".rela"].iter().filter_map(|name| elf.section(name)) {
        let size = size_of::<Rela64<Le>>() as u64;
        let count = (table.size() / size).min(MOST_RELOCATIONS);
        for first in (0..count).step_by(BATCH as usize) {
            let offset = table.offset().checked_add(first * size)?;
            let batch: Vec<Rela64<Le>> = elf.read_array(offset, BATCH.min(count - first)).ok()?;
            for entry in batch.iter().filter(|it| it.r_type(Le, false) == R_X86_64_RELATIVE) {
                let index = entry.r_offset.get(Le).wrapping_sub(section.address()) / 8;
                if let Some(word) = words.get_mut(index as usize) {
                    *word = entry.r_addend.get(Le) as u64;
                }
            }
        }
    }
    Some(words)
}
