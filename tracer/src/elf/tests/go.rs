//! A Go program's table of functions, built by hand. The system suite has real ones.

use proptest::prelude::*;
use proptest::sample::Index;
use tracer_common::unwind::{Kind, Registers, Rule, step};

use super::{BASE, TEXT, assemble, file_with};
use crate::elf::{ElfFile, name_frames, unwind_rows};

/// Places in the file's one segment, which holds the module's record, its tables and then its code.
const HEADER: u64 = 0x180;
const NAMES: u64 = HEADER + 72;
const FILES: u64 = 0x200;
const VALUES: u64 = 0x220;
const FUNCTIONS: u64 = 0x240;
const INLININGS: u64 = 0x2c0;
const CODE: u64 = 0x300;

/// `main.outer`, with a frame of 24 bytes, whose second half is an inlined `main.inner`.
fn program() -> Vec<u8> {
    let mut file = assemble(&[("", ""); 13]);
    let mut put = |at: u64, bytes: &[u8]| {
        file[(TEXT + at) as usize..][..bytes.len()].copy_from_slice(bytes);
    };
    let u32s = |values: &[u32]| Vec::from_iter(values.iter().flat_map(|it| it.to_le_bytes()));
    let address = |at| BASE + TEXT + at;
    let mut record = [0; 41];
    record[..4].copy_from_slice(&[address(HEADER), address(NAMES), 22, 22]);
    let tables = [(4, FILES), (7, FILES + 4), (10, VALUES), (13, FUNCTIONS), (40, INLININGS)];
    for (word, at) in tables.into_iter().chain([(22, CODE), (23, CODE + 32)]) {
        record[word] = address(at);
    }
    put(0, &record.map(u64::to_le_bytes).concat());
    put(HEADER, &u32s(&[0xffff_fff1, 0, 1, 0]));
    put(NAMES, b"main.outer\0main.inner\0");
    put(FILES, b"\0\0\0\0/app/main.go\0");
    // Frame sizes at 1, files at 4, lines at 7 and inlined calls at 12.
    put(VALUES, &[0, 50, 32, 0, 2, 32, 0, 22, 16, 20, 16, 0, 0, 16, 2, 16, 0]);
    put(FUNCTIONS, &u32s(&[0, 16, 32, 0]));
    put(FUNCTIONS + 16, &u32s(&[0, 0, 0, 0, 1, 4, 7, 3, 0, 0, 4 << 24, 0, 0, 12, 0, 0, 0, 0]));
    put(INLININGS, &u32s(&[0, 11, 4, 0]));

    // Two sections take the names that mark a Go program; these fit where the old ones were.
    let names = b".noptrdata\0.gopclntab\0";
    let at = memchr::memmem::find(&file, b".text\0").unwrap();
    file[at..at + names.len()].copy_from_slice(names);
    let second_section = file.len() - 2 * 64;
    file[second_section] = 12;
    file
}

fn names(elf: &ElfFile, at: u64) -> Vec<String> {
    let frames = name_frames(elf, "app", "/nonexistent".as_ref(), None, &[TEXT + CODE + at]);
    frames[0].iter().map(|it| it.describe()).collect()
}

#[test]
fn the_table_gives_functions_lines_inlined_calls_and_frame_sizes() {
    let elf = ElfFile::open(file_with(&program())).unwrap();
    assert_eq!(names(&elf, 16), ["main.outer+0x10 in app at /app/main.go:10"]);
    let inlined = "main.inner (inlined) in app at /app/main.go:20";
    assert_eq!(names(&elf, 17), [inlined, "main.outer+0x11 in app at /app/main.go:10"]);
    let rows = unwind_rows(&elf).unwrap();
    let row = rows.iter().find(|it| u64::from(it.file_offset) == TEXT + CODE);
    assert_eq!(row.unwrap().rule, Rule::new(Kind::FromSp, 32, 16));
}

#[test]
fn a_step_out_of_c_finds_the_goroutines_stack_where_it_is_now() {
    let (sp, goroutine, top) = (0x7000_0000, 0xc000_0000, 0xc100_0000);
    let read = |at| match at {
        _ if at == sp + 48 => Some(goroutine),
        _ if at == sp + 40 => Some(0x100),
        _ if at == goroutine + 8 => Some(top),
        _ => (at == top - 0x100 + 8).then_some(0x40_1234),
    };
    let mut registers = Registers { sp, ..Registers::default() };
    step(Rule::new(Kind::OtherStack, 48, 16), &mut registers, read).unwrap();
    assert_eq!((registers.pc, registers.sp), (0x40_1234, top - 0x100 + 16));
}

proptest! {
    #![proptest_config(crate::model::seeded(200))]

    #[test]
    fn a_damaged_table(edits in prop::collection::vec((any::<Index>(), any::<u8>()), 1..40)) {
        let mut bytes = program();
        for (at, byte) in edits {
            bytes[TEXT as usize + at.index(CODE as usize)] = byte;
        }
        let elf = ElfFile::open(file_with(&bytes)).unwrap();
        prop_assert!(unwind_rows(&elf).unwrap().is_sorted_by(|a, b| a.file_offset < b.file_offset));
        prop_assert!((1..=65).contains(&names(&elf, 20).len()));
    }
}
