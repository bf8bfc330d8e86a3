//! V8's objects and tables, built by hand. The system suite has the real ones.

use proptest::prelude::*;
use proptest::sample::Index;
use tracer_common::frame::{FrameKind, RawFrame};
use tracer_common::runtimes::v8::{Identity, Place, call_check, pack, unpack};

use super::heap::{Heap, WEAK};
use super::namer::Namer;
use super::pages::{PAGE_BYTES, page_at, pages_in};
use super::tables::{self, Position};
use super::translation::{self, InterpretedFrame};
use super::version::{Constants, KNOWN, Types, Version};
use crate::process::Mapping;
use crate::process::memory::FakeMemory;

const PAGE_AT: u64 = 0x4000_0000;
const ISOLATE: u64 = 0x5000_0000;
const ONE_BYTE_STRING: u16 = 8;
const JOINED_STRING: u16 = 9;
const SCRIPT_ID: u32 = 77;
/// The second line starts at 10, and the third at 20.
const SOURCE: &str = "// first.\nkeep(one)\nkeep(two)\n";

/// A Node 20 with one function, `grow` in `/app/shop.js`.
struct Fake {
    memory: FakeMemory,
    version: Version,
    next: u64,
    shared: u64,
    script: u64,
    functions: u64,
    scripts: u64,
    /// A return address in its baseline code, within the second bytecode.
    pc: u64,
}

fn integer(value: u64) -> u64 {
    value << 32
}

impl Fake {
    fn new() -> Self {
        let types = Types {
            shared: 200,
            script: 201,
            scope: 202,
            oddball: 203,
            bytecode: 204,
            interpreter_data: 205,
            code: 206,
            instructions: 207,
            weak_list: 208,
            byte_arrays: [209; 2],
        };
        let version =
            Version { offsets: KNOWN[0], types, baseline_kind: 11, wasm_frame: 4, regexp_frame: 5 };
        let (memory, next) = (FakeMemory::default(), PAGE_AT + 0x100);
        let mut fake =
            Self { memory, version, next, shared: 0, script: 0, functions: 0, scripts: 0, pc: 0 };
        fake.fill();
        fake
    }

    fn fill(&mut self) {
        let end = PAGE_AT + PAGE_BYTES;
        self.memory.write_words(PAGE_AT, &[PAGE_BYTES, 0, ISOLATE + 0x8000, self.next, end]);
        self.memory.map(ISOLATE..ISOLATE + 0x9000);
        self.memory.write_words(ISOLATE + 0x8010, &[ISOLATE]);

        let undefined = self.object(203, &[]);
        let (folder, base) = (self.string("/app/"), self.string("shop.js"));
        let file = self.object(JOINED_STRING, &[integer(12), folder, base]);
        let (source, name) = (self.string(SOURCE), self.string("grow"));
        self.functions = self.object(210, &[integer(2), 0, 0]);
        let mut script = [0; 14];
        (script[0], script[1], script[7]) = (source, file, integer(SCRIPT_ID.into()));
        (script[10], script[13]) = (self.functions, undefined);
        self.script = self.object(201, &script);
        self.scripts = self.object(208, &[integer(1), integer(1), self.script | WEAK]);
        self.memory.write_words(ISOLATE + 0x200, &[self.scripts]);

        // Bytecode 0 is at 10 in the source, and bytecode 1 at 20.
        let positions = self.bytes(&[2, 44, 2, 40]);
        let bytecode = self.object(204, &[integer(2), 0, 0, positions, 0, 0x0404 << 48]);
        let flags = integer(2 | 1 << 12);
        let scope = self.object(202, &[flags, 0, 0, name, 0, integer(10), integer(30)]);
        self.shared = self.object(200, &[bytecode, scope, 0, self.script, 0, integer(1)]);
        self.set(self.functions, 3, self.shared | WEAK);

        let lengths = self.bytes(&[8, 8, 8]);
        let code = self.object(206, &[0, bytecode, lengths, 0, 0, 11, 24]);
        // Instructions start at a multiple of 32, after their header and that of its map.
        self.next = self.next.next_multiple_of(32);
        let instructions = self.object(207, &[code, 0, 0, 0]);
        self.set(code, 4, instructions);
        self.pc = instructions - 1 + 16 + 20;
    }

    /// Each object has a map of its own, just before it.
    fn object(&mut self, kind: u16, fields: &[u64]) -> u64 {
        let map = self.next;
        self.memory.write_words(map, &[&[0, u64::from(kind) << 32, map + 1], fields].concat());
        self.next += 8 * (3 + fields.len() as u64);
        map + 17
    }

    fn with_bytes(&mut self, kind: u16, bytes: &[u8]) -> u64 {
        let object = self.object(kind, &[integer(bytes.len() as u64)]);
        self.memory.write(self.next, bytes);
        self.next += bytes.len().next_multiple_of(8) as u64;
        object
    }

    fn string(&mut self, text: &str) -> u64 {
        self.with_bytes(ONE_BYTE_STRING, text.as_bytes())
    }

    fn bytes(&mut self, bytes: &[u8]) -> u64 {
        self.with_bytes(209, bytes)
    }

    fn set(&mut self, object: u64, word: u64, value: u64) {
        self.memory.write_words(object - 1 + 8 * word, &[value]);
    }

    /// The first bytecode in the interpreter, and the second in baseline code.
    fn names(&self) -> [Option<String>; 2] {
        let function = Identity { shared: self.shared, script_id: SCRIPT_ID, literal_id: 1 };
        let heap = Heap { memory: &self.memory, version: &self.version };
        [Place::Interpreted(53), Place::Compiled { pc: self.pc, call: call_check(0) }].map(
            |place| {
                let (value, detail) = pack(function, place);
                let raw = RawFrame { kind: FrameKind::JavaScript, value, detail };
                Some(Namer::default().name(heap, raw)?[0].describe())
            },
        )
    }
}

fn grow_at(line: &str) -> Option<String> {
    Some(format!("grow in [javascript] at /app/shop.js{line}"))
}

#[test]
fn a_frame_has_its_function_file_and_line() {
    assert_eq!(Fake::new().names(), [grow_at(":2"), grow_at(":3")]);
}

#[test]
fn a_function_that_died_moved_or_was_replaced_has_no_name() {
    let changes: [fn(&mut Fake); 5] = [
        |it| it.set(it.functions, 3, 3),
        |it| it.set(it.scripts, 3, 3),
        |it| it.set(it.shared, 0, PAGE_AT + 0x8000),
        |it| it.set(it.script, 8, integer(u64::from(SCRIPT_ID) + 1)),
        |it| {
            it.set(it.shared, 6, 0);
            it.set(it.functions, 2, it.shared | WEAK);
        },
    ];
    for change in changes {
        let mut fake = Fake::new();
        change(&mut fake);
        assert_eq!(fake.names(), [None, None]);
    }
}

#[test]
fn a_frame_whose_code_was_replaced_keeps_its_function_and_has_no_line() {
    let mut fake = Fake::new();
    fake.memory.write(fake.pc - 5, &[0xe8, 1, 2, 3, 4]);
    assert_eq!(fake.names(), [grow_at(":2"), grow_at("")]);
}

#[test]
fn pages_are_found_among_other_memory() {
    let mut fake = Fake::new();
    fake.memory.write_words(PAGE_AT + PAGE_BYTES, &[PAGE_BYTES; 8]);
    let range = PAGE_AT - PAGE_BYTES..PAGE_AT + 4 * PAGE_BYTES;
    let mapping = Mapping { range, accessible: true, ..Mapping::default() };
    let pages = pages_in(&fake.memory, &fake.version.offsets.page, &[mapping], || true);
    assert_eq!(pages, std::slice::from_ref(&(PAGE_AT..PAGE_AT + PAGE_BYTES)));
}

#[test]
fn a_list_of_pointers_in_a_heap_at_a_low_address_is_no_page() {
    const START: u64 = 0x7e8_0000;
    let mut memory = FakeMemory::default();
    memory.map(START..START + PAGE_BYTES);
    for first in [0x1c0, 0x1000] {
        memory.write_words(START, &[0, 48, 96, 144, 192].map(|it| START + first + it));
        assert!(page_at(&memory, &KNOWN[0].page, START).is_none(), "{first:#x}");
    }
}

#[test]
fn a_page_ends_with_its_mappings() {
    let fake = Fake::new();
    let mappings = [0..8192, 8192..16384, 32768..65536].map(|it| Mapping {
        range: PAGE_AT + it.start..PAGE_AT + it.end,
        accessible: true,
        ..Mapping::default()
    });
    let pages = pages_in(&fake.memory, &fake.version.offsets.page, &mappings, || true);
    assert_eq!(pages, std::slice::from_ref(&(PAGE_AT..PAGE_AT + 16384)));
}

#[test]
fn a_build_that_differs_is_refused_with_the_reason() {
    let refusal = |number, constants: &[(&str, i32)]| {
        let constants: Constants = constants.iter().map(|&(name, it)| (name.into(), it)).collect();
        Version::new(number, &constants).unwrap_err().to_string()
    };
    assert_eq!(refusal((10, 2), &[]), "only those of Node 20, 22 and 24 are known");
    assert_eq!(refusal((12, 4), &[]), "it was built without v8dbg_TaggedSize");
    assert_eq!(refusal((12, 4), &[("TaggedSize", 4)]), "it was built with compressed pointers");
    let moved = [("TaggedSize", 8), ("class_JSFunction__shared__SharedFunctionInfo", 40)];
    assert_eq!(refusal((12, 4), &moved), "its objects are laid out differently");
}

#[test]
fn a_position_says_which_inlined_call_it_is_in() {
    let position = Position { offset: 9, inlining: Some(2) };
    assert_eq!(Position::unpack(10 << 1 | 3 << 31), Some(position));
    assert_eq!(Position::unpack(10 << 1 | 1), None);
}

#[test]
fn a_translation_repeats_the_operations_of_an_earlier_one() {
    let first = [12, 0, 4, 4, 1, 20, 0, 0, 32, 1, 6, 2, 0];
    let second = [12, 13, 4, 4, 42, 1, 8, 4, 0];
    let (all, opcodes) = ([&first[..], &second].concat(), KNOWN[1].opcodes.as_ref().unwrap());
    let frame = |literal, bytecode_offset| InterpretedFrame { literal, bytecode_offset };
    assert_eq!(translation::frames(&all, 0, opcodes), Some(vec![frame(0, 10), frame(1, 3)]));
    assert_eq!(translation::frames(&all, 13, opcodes), Some(vec![frame(0, 10), frame(2, 4)]));
    assert_eq!(translation::frames(&all, 4, opcodes), None);
}

proptest! {
    #![proptest_config(crate::model::seeded(300))]

    #[test]
    fn a_frame_unpacks_to_its_function_and_place(
        (word, pc) in (0..1u64 << 44, 0..1u64 << 47),
        (script_id, literal_id, offset, call) in any::<(u32, u32, u32, u8)>(),
    ) {
        let function = Identity { shared: word << 3 | 1, script_id, literal_id };
        for place in [Place::Interpreted(offset), Place::Compiled { pc, call }] {
            let (value, detail) = pack(function, place);
            let raw = RawFrame::new(FrameKind::JavaScript.word(value), detail);
            prop_assert_eq!(unpack(raw.value, raw.detail), (function.shared, place));
        }
    }

    #[test]
    fn no_table_makes_a_reader_panic(
        table in prop::collection::vec(prop_oneof![0..8u8, any::<u8>()], 0..80),
        bytecode in prop::collection::vec(any::<u8>(), 0..20),
        at in 0..300u32,
    ) {
        tables::position_at(&table, at.into());
        for offsets in KNOWN {
            let found = tables::baseline_offset(offsets, &table, &bytecode, at.into());
            prop_assert!(found.is_none_or(|it| it < bytecode.len() as i64));
        }
        let point = tables::deopt_point(&table, 8, at % 2 == 0, at);
        prop_assert!(point.is_none_or(|it| it.return_offset == at || it.exit_offset == at));
        let (opcodes, begun) = (KNOWN[1].opcodes.as_ref().unwrap(), [&[12, 0, 4, 4], &table[..]].concat());
        prop_assert!(translation::frames(&begun, 0, opcodes).is_none_or(|it| it.len() <= 2));
        translation::frames(&table, at as usize % 8, opcodes);
    }

    /// Pointers are bent to other objects, which also makes circles.
    #[test]
    fn a_damaged_heap_gives_a_short_name_or_none(
        edits in prop::collection::vec((any::<Index>(), any::<Index>(), any::<u64>(), 0..4), 1..6),
    ) {
        let mut fake = Fake::new();
        let words = (fake.next - PAGE_AT) as usize / 8;
        for (from, to, word, kind) in edits {
            let [from, to] = [from, to].map(|it| PAGE_AT + 8 * it.index(words) as u64);
            let values = [to + 1, word, word << 32, integer(word % 64)];
            fake.memory.write_words(from, &[values[kind as usize]]);
        }
        prop_assert!(fake.names().into_iter().flatten().all(|name| name.len() < 8192));
        let range = PAGE_AT..PAGE_AT + PAGE_BYTES;
        let mapping = Mapping { range, accessible: true, ..Mapping::default() };
        prop_assert!(pages_in(&fake.memory, &fake.version.offsets.page, &[mapping], || true).len() < 2);
    }
}
