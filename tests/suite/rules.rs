//! `--rules`: the user's categories and pool allocators.

use std::fs;

use nmt_trace_tests::{Books, MIB, Program, Subject, Trace, nmt_trace};
use tempfile::NamedTempFile;

fn rules(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

fn watch(case: &str, text: &str) -> (Subject, Trace) {
    let keeper = Program::new("keeper.cpp").flags(&["-DBLOCKS=3"]).library("libkeeper.so").build();
    let program =
        Program::new("pools.cpp").flags(&["-I/usr/include/apr-1.0", "-lapr-1"]).link(&keeper);
    let subject = Subject::start(program.command().arg(case));
    let trace = Trace::watch(subject.pid(), &["--rules", rules(text).path().to_str().unwrap()]);
    (subject, trace)
}

fn arena(books: &Books, name: &str) -> [u64; 4] {
    books.assert_exact();
    books.assert_sums();
    ["bytes", "count", "peak_bytes", "peak_count"].map(|it| books.of(name, &format!("arena.{it}")))
}

/// The first TOML example under a heading of the manual.
fn example(heading: &str) -> &'static str {
    let section = include_str!("../../docs/rules.md").split_once(heading).unwrap().1;
    section.split_once("```toml\n").unwrap().1.split_once("```").unwrap().0
}

#[test]
fn the_innermost_matching_frame_decides_the_category() {
    let text = r#"
        category = [
            { name = "Requests", functions = ["serve_*"] },
            { name = "Parser", functions = ["parser::*"] },
            { name = "Keeper", libraries = ["libkeep*", "libabsent*"] },
        ]"#;
    let (mut subject, trace) = watch("layers", text);
    subject.step();
    let report = trace.stop();
    let books = report.books();
    books.assert_exact();
    books.assert_balanced();
    let live = ["Parser", "Requests", "Keeper", "pools"].map(|it| books.of(it, "malloc.bytes"));
    assert_eq!(live, [100, 2000, 3 * MIB, 7]);
    assert_eq!(books.of("Requests", "malloc.peak_bytes"), 2000 + 30 * MIB);
    // The mapping that malloc made for the large block is not among these.
    assert_eq!(books.of("Requests", "mmap.peak_committed"), 5 * MIB);

    let said = report.stderr.clone() + &report.text(&[]);
    assert!(said.contains(r#"library "libabsent*" of category "Keeper" (line 5)"#), "{said}");
    assert!(!said.contains("libkeep*") && !said.contains("serve_*"), "{said}");
}

#[test]
fn apr_pools_appear_as_arenas_and_are_not_counted_twice() {
    let (mut subject, mut trace) = watch("apr", example("## Pool allocators"));
    let filled = 100 * 1000 + 200 * 30_000 + 300 * 7;
    subject.step();
    let report = trace.now();
    assert_eq!(arena(&report.books(), "APR"), [filled, 600, filled, 600]);
    report.books().assert_balanced();
    assert!(
        report.text(&["--scale", "B"]).contains(&format!("arena={filled} #600")),
        "{}",
        report.text(&["--scale", "B"])
    );

    // Clearing a pool destroys its child too.
    subject.step();
    assert_eq!(arena(&trace.now().books(), "APR"), [100_000, 100, filled, 600]);
    subject.step();
    assert_eq!(arena(&trace.stop().books(), "APR"), [0, 0, filled, 600]);
}

#[test]
fn a_pool_function_that_throws_is_caught_as_when_untraced() {
    let text = r#"
        [[pool]]
        name = "Bump"
        allocate = [
            { function = "Bump::take", pool = 1, size = 2 },
            { function = "take_elsewhere", pool = 1, size = 2 },
        ]
        release = [{ function = "Bump::give", block = 2 }]
        reset = [{ function = "Bump::clear", pool = 1 }]"#;
    let (mut subject, mut trace) = watch("throwing", text);
    assert_eq!(subject.step(), "caught 50");
    assert_eq!(arena(&trace.now().books(), "Bump"), [40_000, 40, 40_000, 40]);
    subject.step();
    let report = trace.stop();
    assert_eq!(arena(&report.books(), "Bump"), [8, 1, 40_000, 40]);
    let text = report.text(&[]);
    assert!(text.contains("take_elsewhere is not traced: it ends by jumping to strndup"), "{text}");
}

#[test]
fn a_faulty_file_is_refused_with_its_line_before_the_command_starts() {
    let file = rules(&example("## Categories").replacen("name =", "nmae =", 1));
    let output =
        nmt_trace().arg("--rules").arg(file.path()).args(["--", "echo", "ran"]).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && output.stdout.is_empty());
    assert!(stderr.contains("line 2: unknown field `nmae`"), "{stderr}");
}
