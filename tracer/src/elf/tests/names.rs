use proptest::prelude::*;

use super::{BASE, SPACING, TEXT, build, file_with};
use crate::elf::{ElfFile, PerfMap, name_frames};
use crate::model::site::Frame;

fn frames(elf: &ElfFile, offsets: &[u64]) -> Vec<Frame> {
    let nowhere = "/nonexistent".as_ref();
    name_frames(elf, "subject", nowhere, None, offsets).concat()
}

#[test]
fn a_call_that_ends_a_function_belongs_to_it() {
    let elf = build(&[("first", "c3"), ("_ZN5cache4growEv", "e8 00 00 00 00")]);
    let end = TEXT + SPACING + 5;
    let unnamed =
        |offset| Frame { module: "subject".to_owned(), offset: BASE + offset, ..Frame::default() };
    let named = Frame {
        function: Some("cache::grow()".to_owned()),
        function_offset: Some(5),
        ..unnamed(end)
    };
    assert_eq!(frames(&elf, &[end, end + 1]), [named, unnamed(end + 1)]);
}

#[test]
fn a_file_truncated_after_it_was_opened_costs_only_the_names() {
    let elf = build(&[("first", "90 90 c3")]);
    assert_eq!(frames(&elf, &[TEXT + 1])[0].function.as_deref(), Some("first"));
    elf.file().set_len(0).unwrap();
    let frame = &frames(&elf, &[TEXT + 2])[0];
    assert_eq!((&frame.function, frame.offset), (&None, BASE + TEXT + 2));
}

#[test]
fn the_latest_line_of_a_perf_map_wins() {
    let text = "1000 100 old code\r\nnonsense\n0x1080 0x10 LazyCompile:*grow app.js:3\nffffffffffffffff 2 x\n2000 1";
    let map = PerfMap::read(file_with(text.as_bytes())).unwrap();
    let name = |address| map.frame(address).function;
    assert_eq!(name(0x1090).unwrap(), "LazyCompile:*grow app.js:3");
    assert_eq!(
        (name(0x1091).unwrap(), map.frame(0x1091).function_offset),
        ("old code".to_owned(), Some(0x91))
    );
    assert_eq!((name(0x1000), name(0x2001)), (None, None));
}

proptest! {
    #![proptest_config(crate::model::seeded(200))]

    #[test]
    fn any_perf_map_is_read(text in prop::collection::vec(prop::sample::select(&b"0f1x  \n\r\xff\xc3"[..]), 0..200), address in 0..0x200u64) {
        let frame = PerfMap::read(file_with(&text)).unwrap().frame(address);
        prop_assert!(frame.offset == address && frame.function_offset.is_none_or(|it| it <= address));
    }
}
