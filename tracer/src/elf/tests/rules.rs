use proptest::prelude::*;
use tracer_common::probe::{Call, Cookie, Register};

use super::{SPACING, TEXT, build, open_loaded};
use crate::elf::{Hook, Role, Rules, survey};

const EXAMPLE: &str = r#"
[[category]]
name = "Tables"
functions = ["cache::Table::*", "never_*"]

[[category]]
name = "Rest"
libraries = ["libsubject.so*"]

[[category]]
name = "Too late"
functions = ["main"]

[[pool]]
name = "Requests"
allocate = [{ function = "take", pool = 1, size = 2 }, { function = "lend", pool = 1, size = 2 }]
release = [{ function = "give", block = 2 }]
reset = [{ function = "clear", pool = 1 }]
"#;

fn parse(text: &str) -> Rules {
    Rules::parse(text.as_bytes()).unwrap()
}

#[test]
fn the_earliest_rule_that_matches_a_frame_wins() {
    let rules = parse(EXAMPLE);
    let elf = build(&[
        ("_ZN5cache5Table4growEm", "c3"),
        ("_ZN5cache5Table4growEm.cold", "c3"),
        ("main", "c3"),
    ]);
    let survey = survey(&elf, "libsubject.so.1", &rules);
    assert_eq!(rules.categories(), ["Tables", "Rest", "Too late", "Requests"]);
    assert_eq!(survey.role, Role::Rule(1));
    assert_eq!(survey.spans, [TEXT, TEXT + SPACING].map(|it| (it..it + 1, Role::Rule(0))));
    assert_eq!(survey.matched_rules, [0, 2, 3]);
    assert_eq!(rules.describe(1), r#"function "never_*" of category "Tables" (line 4)"#);
}

#[test]
fn a_rule_for_libc_leaves_its_allocator_alone() {
    let rules = parse(
        "[[category]]\nname = 'C'\nlibraries = ['libc.so.*']\nfunctions = ['*alloc', 'strdup']",
    );
    let libc = open_loaded("/libc.so");
    let survey = survey(&libc, "libc.so.6", &rules);
    let role = |name| {
        let offset = libc.offset_of(libc.symbols(|it| it == name).unwrap()[0].address).unwrap();
        survey.spans.iter().find(|it| it.0.contains(&offset)).unwrap().1
    };
    assert_eq!([role("malloc"), role("strdup")], [Role::Allocator, Role::Rule(0)]);
}

#[test]
fn pool_functions_keep_their_return_address_or_are_refused() {
    let plain = "53 5b c3";
    let functions = [
        ("take", plain),
        ("give", plain),
        ("clear", plain),
        ("lend", "53 5b ff e2"),
        ("take.part.0", plain),
    ];
    let survey = survey(&build(&functions), "subject", &parse(EXAMPLE));
    let cookie = |call: Call, arguments: &[Register]| {
        Cookie::new(call as u8, arguments).with_extra(3).with_releasable()
    };
    let probes: Vec<_> =
        survey.probes.iter().map(|it| (it.file_offset - TEXT, it.hook, it.cookie)).collect();
    assert_eq!(
        probes,
        [
            (0, Hook::EntryWithExits, cookie(Call::PoolAllocate, &[Register::Rsi, Register::Rdi])),
            (
                2,
                Hook::Exit,
                cookie(Call::PoolAllocate, &[Register::Rax]).with_at_ret().with_stepped()
            ),
            (SPACING, Hook::Entry, cookie(Call::PoolRelease, &[Register::Rsi])),
            (2 * SPACING, Hook::Entry, cookie(Call::PoolReset, &[Register::Rdi])),
        ]
    );
    assert!(survey.notices[0].contains("the pool function lend is not traced"));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let saved = parse(&format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n")));
    assert_eq!(format!("{saved:?}"), format!("{:?}", parse(EXAMPLE)));
}

#[test]
fn each_fault_names_its_line() {
    for (right, wrong, message) in [
        ("functions = [\"cache", "function = [\"cache", "line 4: unknown field `function`"),
        ("never_*", "never_[", "line 4: error parsing glob"),
        ("\"Rest\"", "Rest", "line 7: "),
        ("\"Rest\"", "\"thread\"", "line 7: \"thread\" is a built-in category"),
        ("\"Rest\"", "\"\\u001b[2J\"", "line 7: a name has 1 to 64 printable"),
        ("\"libsubject", "\"/lib/libsubject", "line 8: a library is matched by its SONAME"),
        ("functions = [\"main\"]", "", "line 11: a category needs"),
        ("block = 2", "block = 0", "line 17: arguments are numbered from 1 to 6"),
        ("block = 2", "block = 7", "line 17: arguments are numbered from 1 to 6"),
        (", block = 2", "", "line 17: missing field `block`"),
        ("size = 2", "size = 1", "line 16: `size` and `pool` are the same"),
        ("\"clear\", pool = 1", "\"clear\"", "line 18: give `pool` for every"),
        ("\"give\"", "\"take\"", "line 17: this function is named twice"),
        (EXAMPLE, "# nothing", "it has no [[category]]"),
    ] {
        let error = Rules::parse(EXAMPLE.replace(right, wrong).as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
}

proptest! {
    #![proptest_config(crate::model::seeded(300))]

    #[test]
    fn a_mistyped_file_is_read_or_refused_with_a_line(
        edits in prop::collection::vec((0..EXAMPLE.len(), any::<u8>()), 1..4),
    ) {
        let mut bytes = EXAMPLE.as_bytes().to_vec();
        edits.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        match Rules::parse(&bytes) {
            Ok(rules) => prop_assert!(!rules.is_empty()),
            Err(error) => prop_assert!(error.to_string().starts_with("line "), "{error}"),
        }
    }
}
