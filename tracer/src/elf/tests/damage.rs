//! No file, however damaged, may crash the parsers or break what their callers rely on.

use std::collections::HashSet;
use std::fs;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use tracer_common::unwind::Kind;

use super::{assemble, file_with, loaded};
use crate::elf::{ElfFile, Rules, name_frames, survey, unwind_rows};

static LIBRARY: LazyLock<Vec<u8>> = LazyLock::new(|| fs::read(loaded("/libgcc_s")).unwrap());
static RULES: LazyLock<Rules> = LazyLock::new(|| {
    let text = "[[category]]\nname = 'A'\nfunctions = ['__*ti3']\n\
        [[pool]]\nname = 'B'\nallocate = [{ function = '{take,__emutls_get*}', size = 1 }]";
    Rules::parse(text.as_bytes()).unwrap()
});

fn check(bytes: &[u8]) {
    let Ok(elf) = ElfFile::open(file_with(bytes)) else { return };
    if let Ok(rows) = unwind_rows(&elf) {
        assert!(rows.is_sorted_by(|a, b| a.file_offset < b.file_offset && a.rule != b.rule));
    }
    let survey = survey(&elf, "subject", &RULES);
    assert!(survey.spans.is_sorted_by(|a, b| a.0.end <= b.0.start));
    let mut offsets = HashSet::new();
    for probe in &survey.probes {
        assert!(probe.file_offset < bytes.len() as u64 && offsets.insert(probe.file_offset));
    }
    let nowhere = "/nonexistent".as_ref();
    let frames = name_frames(&elf, "subject", nowhere, None, &[0, 0x1001, 0x4000, u64::MAX]);
    assert!(frames.len() == 4 && frames.iter().all(|it| !it.is_empty()));
}

/// Words that tend to break arithmetic, and any others.
fn word() -> impl Strategy<Value = u64> {
    let edges = vec![0, 1, 0x7f, 0xffff_ffff, 1 << 32, 1 << 55, 1 << 63, u64::MAX - 7, u64::MAX];
    prop_oneof![prop::sample::select(edges), 0..0x2_0000u64, any::<u64>()]
}

/// Overwrites bytes in the parts of a file that are parsed: its headers and the named sections.
fn damage(original: &[u8], sections: &[&str], edits: &[(Index, Index, u64, u32)]) -> Vec<u8> {
    let elf = ElfFile::open(file_with(original)).unwrap();
    let mut parts =
        vec![0..0x200, elf.header.e_shoff.get(object::LittleEndian)..original.len() as u64];
    let sections = sections.iter().map(|name| elf.section(name).unwrap());
    parts.extend(sections.map(|it| it.offset()..it.offset() + it.size()));
    let mut bytes = original.to_vec();
    for (part, place, word, size) in edits {
        let (part, size) = (part.get(&parts), 1 << size);
        let at =
            (part.start as usize + place.index((part.end - part.start) as usize)) / size * size;
        bytes[at..].iter_mut().zip(&word.to_le_bytes()[..size]).for_each(|(to, from)| *to = *from);
    }
    bytes
}

fn edits() -> impl Strategy<Value = Vec<(Index, Index, u64, u32)>> {
    prop::collection::vec((any::<Index>(), any::<Index>(), word(), 0..4u32), 1..24)
}

proptest! {
    #![proptest_config(crate::model::seeded(200))]

    #[test]
    fn a_damaged_library(edits in edits(), kept in prop::option::weighted(0.1, any::<Index>())) {
        let bytes = damage(&LIBRARY, &[".eh_frame", ".dynsym", ".dynamic", ".rela.plt"], &edits);
        check(&bytes[..kept.map_or(bytes.len(), |it| it.index(bytes.len()))]);
    }

    #[test]
    fn an_allocator_of_random_code(
        code in prop::collection::vec(prop::collection::vec(any::<u8>(), 1..64), 72),
        edits in edits(),
    ) {
        // Enough code, with musl's name in it, for unwind rules to be inferred too.
        let names = ["malloc", "free", "_Znwm", "_ZdlPv", "take", "__dls3", "mallocx", "je_x", "mmap"];
        let code: Vec<String> = code.iter().map(|it| it.iter().map(|it| format!("{it:x} ")).collect()).collect();
        let functions: Vec<_> = names.into_iter().cycle().zip(code.iter().map(|it| &**it)).collect();
        let bytes = assemble(&functions);
        check(&bytes);
        check(&damage(&bytes, &[".symtab"], &edits));
    }
}

#[test]
fn damaged_unwind_data_is_an_error_or_unsupported_but_never_a_guess() {
    let intact = ElfFile::open(file_with(&LIBRARY)).unwrap();
    let section = intact.section(".eh_frame").unwrap();
    let rows_when_overwritten_from = |start: u64| {
        let mut bytes = LIBRARY.clone();
        bytes[(section.offset() + start) as usize..(section.offset() + section.size()) as usize]
            .fill(0xee);
        unwind_rows(&ElfFile::open(file_with(&bytes)).unwrap())
    };
    assert_eq!(
        rows_when_overwritten_from(0).unwrap_err().to_string(),
        "the unwind data is damaged"
    );
    let rows = rows_when_overwritten_from(section.size() / 2).unwrap();
    let has = |kind| rows.iter().any(|it| it.rule.is(kind));
    assert!(has(Kind::FromSp) && has(Kind::Unsupported) && !has(Kind::FramePointer));
}

#[test]
fn other_files_are_refused_by_kind() {
    let refusal = |at: usize, byte| {
        let mut bytes = assemble(&[]);
        bytes[at] = byte;
        ElfFile::open(file_with(&bytes)).unwrap_err().to_string()
    };
    assert_eq!(refusal(0, b'#'), "not an ELF file");
    assert!(refusal(4, 1).starts_with("a 32-bit ELF file"));
    assert!(refusal(18, 183).starts_with("an ELF file for another processor"));
}
