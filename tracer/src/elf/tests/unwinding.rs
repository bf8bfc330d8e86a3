use std::fs::File;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder};
use iced_x86::{Decoder, Mnemonic};
use object::LittleEndian as Le;
use tracer_common::unwind::{Kind, Registers, Row, Rule, Stop, step};

use super::{TEXT, build, open_loaded};
use crate::elf::arch::Cfi;
use crate::elf::{ElfFile, arch, unwind_rows, unwind_rows_within};

const SP: u64 = 0x7000_0000;
const FP: u64 = 0x7100_0000;

/// A stack on which every word is different, and points further up.
fn word_at(address: u64) -> u64 {
    address + 0x1000_0000
}

fn rule_at(rows: &[Row], offset: u64) -> Rule {
    rows[rows.partition_point(|it| u64::from(it.file_offset) <= offset) - 1].rule
}

/// The caller's `pc`, `sp` and `fp`.
fn caller(rule: Rule) -> Result<[u64; 3], Stop> {
    let mut registers = Registers { pc: 0, sp: SP, fp: FP, fp_slot: 0 };
    step(rule, &mut registers, |it| Some(word_at(it)))?;
    let fp = if registers.fp_slot == 0 { registers.fp } else { word_at(registers.fp_slot) };
    Ok([registers.pc, registers.sp, fp])
}

/// The address after each call in at most `limit` functions with unwind data.
fn return_addresses(elf: &ElfFile, limit: usize) -> Vec<u64> {
    let functions = Cfi::read(elf).unwrap().functions;
    let calls = functions.iter().step_by(functions.len().div_ceil(limit)).flat_map(|function| {
        let (start, end) = (function.addresses.start, function.addresses.end);
        let bytes = elf.read(elf.offset_of(start).unwrap(), end - start).unwrap();
        let calls = Decoder::with_ip(64, &bytes, start, 0)
            .into_iter()
            .filter(|it| it.mnemonic() == Mnemonic::Call);
        calls.map(|it| it.next_ip()).collect::<Vec<_>>()
    });
    calls.collect()
}

fn framehop(elf: &ElfFile) -> UnwinderX86_64<Vec<u8>> {
    let section = elf.section(".eh_frame").unwrap();
    let sections = ExplicitModuleSectionInfo {
        eh_frame_svma: Some(section.address()..section.address() + section.size()),
        eh_frame: Some(elf.read(section.offset(), section.size()).unwrap()),
        ..Default::default()
    };
    let mut unwinder = UnwinderX86_64::new();
    unwinder.add_module(Module::new("subject".to_owned(), 0..1 << 32, 0, sections));
    unwinder
}

#[test]
fn a_step_agrees_with_framehop_at_every_call() {
    let this = ElfFile::open(File::open("/proc/self/exe").unwrap()).unwrap();
    for elf in [open_loaded("/libc.so"), open_loaded("/ld-linux"), this] {
        let (rows, reference) = (unwind_rows(&elf).unwrap(), framehop(&elf));
        let mut cache = CacheX86_64::new();
        let (addresses, mut unsupported) = (return_addresses(&elf, 5000), 0);
        for &address in &addresses {
            let rule = rule_at(&rows, elf.offset_of(address - 1).unwrap());
            let ours = caller(rule);
            let mut registers = UnwindRegsX86_64::new(address, SP, FP);
            let frame = FrameAddress::from_return_address(address).unwrap();
            let pc = reference
                .unwind_frame(frame, &mut registers, &mut cache, &mut |it| Ok(word_at(it)));
            let theirs = pc.map(|pc| pc.map(|pc| [pc, registers.sp(), registers.bp()]));
            match ours {
                Err(Stop::Broken) => unsupported += 1,
                // framehop does not read memory for a CFA, and guesses instead.
                _ if rule.is(Kind::BelowFp) => unsupported += 1,
                _ => assert_eq!(Ok(ours.ok()), theirs, "at {address:#x} of {:?}", elf.soname()),
            }
        }
        assert!(
            addresses.len() > 1000 && unsupported * 100 < addresses.len(),
            "{unsupported} unsupported"
        );
    }
}

#[test]
fn glibc_has_a_signal_frame_and_the_loader_an_outermost_one() {
    let rows = unwind_rows(&open_loaded("/libc.so")).unwrap();
    assert!(rows.is_sorted_by(|a, b| a.file_offset < b.file_offset && a.rule != b.rule));
    assert_eq!(rows.iter().filter(|it| it.rule.is(Kind::Signal)).count(), 1);

    // Constructors run under the loader's entry code, which may have no unwind data.
    let loader = open_loaded("/ld-linux");
    let entry = loader.offset_of(loader.header.e_entry.get(Le)).unwrap();
    assert!(rule_at(&unwind_rows(&loader).unwrap(), entry + 7).is(Kind::Outermost));
}

#[test]
fn rows_for_a_few_ranges_agree_there_with_the_whole_table() {
    let libc = open_loaded("/libc.so");
    let text = libc.section(".text").unwrap().offset();
    let ranges = [text + 0x1003..text + 0x1400, text + 0x5_0001..text + 0x5_0900];
    let (all, few) = (unwind_rows(&libc).unwrap(), unwind_rows_within(&libc, &ranges).unwrap());
    assert!(few.len() * 10 < all.len());
    for offset in ranges.into_iter().flatten() {
        assert_eq!(rule_at(&few, offset), rule_at(&all, offset), "at {offset:#x}");
    }
}

#[test]
fn code_without_unwind_data_follows_the_frame_pointer() {
    let rows = unwind_rows(&build(&[("main", "c3")])).unwrap();
    assert_eq!(rows, [Row { file_offset: TEXT as u32, rule: Rule::plain(Kind::FramePointer) }]);
}

/// musl has nothing to compare with, so glibc stands in. Its landing pads, which musl lacks,
/// cannot be followed.
#[test]
fn rules_inferred_from_code_agree_with_the_compilers() {
    let libc = open_loaded("/libc.so");
    let text = libc.section(".text").map(|it| it.address()..it.address() + it.size()).unwrap();
    let starts = libc.symbols(|_| true).unwrap().iter().map(|it| it.address).collect();
    let inferred = arch::infer_rules(&libc, std::slice::from_ref(&text), starts).unwrap();
    let rows = unwind_rows(&libc).unwrap();
    let mut addresses = return_addresses(&libc, usize::MAX);
    addresses.retain(|it| text.contains(it));
    let agrees = |&&address: &&u64| {
        let ours = inferred[inferred.partition_point(|it| it.0 < address) - 1].1;
        let theirs = rule_at(&rows, libc.offset_of(address - 1).unwrap());
        // With a frame pointer the same frame can be found in two ways.
        caller(ours) == caller(theirs) || (theirs.is(Kind::FromFp) && caller(ours).is_ok())
    };
    let agreeing = addresses.iter().filter(agrees).count();
    assert!(agreeing * 100 >= addresses.len() * 95, "{agreeing} of {}", addresses.len());
}
