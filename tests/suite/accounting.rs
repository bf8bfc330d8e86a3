//! Subjects whose every figure is known beforehand, traced on the real kernel.

use std::fs;

use nmt_trace_tests::{Books, KIB, MAPPERS, MIB, PAGE, Program, Subject, Trace, mapping_case};

const HEAP: &str = "heap_cases";
const MAPPINGS: &str = "mapping_cases";

fn heap_case(name: &str) -> Subject {
    Subject::start(Program::new("heap_cases.c").flags(&["-fno-builtin"]).command().arg(name))
}

/// The books after one step, with no report in between.
fn after_step(subject: &mut Subject, options: &[&str]) -> Books {
    let trace = Trace::attach(subject.pid(), options);
    subject.step();
    let books = trace.stop().books();
    assert_eq!(books.lost(), 0, "{}", books["lost"]);
    books.assert_sums();
    books
}

fn malloc<const N: usize>(books: &Books, name: &str, fields: [&str; N]) -> [u64; N] {
    fields.map(|field| books.of_or_zero(name, &format!("malloc.{field}")))
}

#[test]
fn fresh_threads_are_counted_exactly_and_a_mapped_block_once() {
    let mut subject = heap_case("fresh_threads");
    let books = after_step(&mut subject, &[]);
    books.assert_exact();
    books.assert_balanced();
    let bytes = 800_000 + 64 * MIB;
    assert_eq!(malloc(&books, HEAP, ["count", "bytes"]), [200_001, bytes]);
    assert_eq!([books.total("malloc.count"), books.total("malloc.bytes")], [200_001, bytes]);
    assert_eq!([books.of(HEAP, "mmap.reserved"), books.of(HEAP, "committed")], [0, bytes]);
    // Two arenas of 64 MiB, and the large block.
    assert!(books.of("Allocator", "mmap.reserved") >= 3 * 64 * MIB);
    assert_eq!(books.of("Allocator", "committed"), books.of("Allocator", "mmap.committed") - bytes);
    assert_eq!(books["threads"], 3);
}

#[test]
fn failed_calls_change_nothing() {
    let mut subject = heap_case("failures");
    let mut trace = Trace::watch(subject.pid(), &[]);
    let mut next = || {
        subject.step();
        trace.now().books()
    };
    let (before, after) = (next(), next());
    assert_eq!(malloc(&after, HEAP, ["count", "bytes"]), [2, 21_000]);
    assert_eq!(after["total"]["malloc"], before["total"]["malloc"]);
    for figure in ["reserved", "committed", "mmap.peak_committed"] {
        assert_eq!(after.total(figure), before.total(figure), "{figure}");
    }
    assert_eq!(malloc(&next(), HEAP, ["count", "bytes"]), [1, 20_000]);
    let last = next();
    assert_eq!(malloc(&last, HEAP, ["count", "bytes"]), [0, 0]);
    last.assert_exact();
}

#[test]
fn threads_that_free_each_others_blocks_end_at_zero() {
    let books = after_step(&mut heap_case("balance"), &[]);
    books.assert_exact();
    let figures = malloc(&books, HEAP, ["count", "bytes", "allocations", "allocated_bytes"]);
    assert_eq!(figures, [0, 0, 30_000, 1000 * (100..130).sum::<u64>()]);
}

#[test]
fn each_outer_call_of_the_malloc_family_is_one_record() {
    let mut subject = heap_case("family");
    let mut trace = Trace::watch(subject.pid(), &[]);
    for _ in 0..4 {
        subject.step();
        let books = trace.now().books();
        books.assert_exact();
        let figures = malloc(&books, HEAP, ["bytes", "count", "allocations", "allocated_bytes"]);
        assert_eq!(figures.map(|figure| figure.to_string()).join(" "), subject.at);
        assert_eq!(books.total("malloc.allocations"), figures[2]);
        // A realloc frees first, so its two sizes are never live together.
        assert_eq!(malloc(&books, HEAP, ["peak_bytes", "peak_count"]), [3 * MIB, 1]);
    }
}

#[test]
fn freeing_a_block_from_before_attach_is_no_loss() {
    let mut subject = heap_case("earlier_blocks");
    let books = after_step(&mut subject, &[]);
    books.assert_exact();
    books.assert_balanced();
    assert_eq!(malloc(&books, HEAP, ["count", "bytes"]), [1, 700]);
}

#[test]
fn a_malloc_peak_keeps_the_count_of_its_moment() {
    let books = after_step(&mut heap_case("spike"), &[]);
    assert_eq!(malloc(&books, HEAP, ["bytes", "peak_bytes", "peak_count"]), [0, 30 * MIB, 30]);
    assert_eq!(
        [books.total("malloc.peak_bytes"), books.total("malloc.peak_count")],
        [30 * MIB, 30]
    );
}

#[test]
fn reserved_and_committed_follow_every_call() {
    let mut subject = mapping_case("pages");
    let mut trace = Trace::watch(subject.pid(), &[]);
    for expected in [[200, 0], [200, 100], [190, 90], [190, 80], [0, 0]] {
        subject.step();
        let books = trace.now().books();
        let pages = ["reserved", "committed"].map(|field| books.of_or_zero(MAPPINGS, field) / PAGE);
        assert_eq!(pages, expected, "{}", subject.at);
        books.assert_balanced();
    }
}

#[test]
fn a_moved_mapping_keeps_its_first_owner() {
    let mut subject = mapping_case("remap");
    let mut trace = Trace::watch(subject.pid(), &[]);
    for shared in [3 * MIB, 0] {
        subject.step();
        let books = trace.now().books();
        assert_eq!(books.of(MAPPERS[0], "mmap.committed"), 4 * MIB);
        assert_eq!(books.of(MAPPERS[0], "mmap.peak_committed"), 64 * MIB);
        assert_eq!(books.of_or_zero(MAPPINGS, "mmap.peak_committed"), 0);
        assert_eq!(books.of("Shared Memory", "mmap.committed"), shared);
        assert_eq!(books.lost(), 0, "{}", books["lost"]);
        books.assert_balanced();
    }
}

#[test]
fn resident_pages_are_told_apart_inside_one_kernel_mapping() {
    let mut subject = mapping_case("neighbours");
    let books = after_step(&mut subject, &[]);
    let maps = fs::read_to_string(format!("/proc/{}/maps", subject.pid())).unwrap();
    assert!(maps.contains(&subject.at), "{} is not one mapping in\n{maps}", subject.at);
    assert_eq!(MAPPERS.map(|name| books.of(name, "mmap.committed")), [64 * MIB; 2]);
    assert_eq!(MAPPERS.map(|name| books.of(name, "mmap.resident")), [64 * MIB, 0]);
    books.assert_balanced();
}

#[test]
fn peaks_built_in_small_steps_are_exact_and_do_not_add_up() {
    let mut subject = mapping_case("staircases");
    let trace = Trace::attach(subject.pid(), &[]);
    subject.step();
    let report = trace.stop();
    let (books, text) = (report.books(), report.text(&["--scale", "MB"]));
    for name in MAPPERS {
        assert_eq!(
            [books.of(name, "committed"), books.of(name, "mmap.peak_committed")],
            [0, 100 * MIB]
        );
        let (_, rest) = text.split_once(name).unwrap_or_else(|| panic!("no {name} in\n{text}"));
        assert!(rest.split("\n-").next().unwrap().contains("peak=100MB"), "{text}");
    }
    let rise = books.total("mmap.peak_committed") - books.total("committed");
    assert!(rise.abs_diff(100 * MIB) <= 8 * KIB, "the total's peak rose by {rise}");
}

#[test]
fn built_in_categories_take_files_shared_memory_and_stacks() {
    let mut subject = mapping_case("built_in");
    let mut trace = Trace::watch(subject.pid(), &[]);
    let before = trace.now().books();
    subject.step();
    let after = trace.now().books();
    let growth =
        |name| after.of(name, "mmap.committed") - before.of_or_zero(name, "mmap.committed");
    assert_eq!([growth("Mapped Files"), growth("Shared Memory")], [5 * MIB, 7 * MIB]);
    // The new thread's 11 MiB, and what the main stack lacked of 2 MiB.
    assert!((12 * MIB..=13 * MIB).contains(&growth("Thread")), "{}", growth("Thread"));
    assert_eq!(after["threads"], 2);
    after.assert_balanced();
}

/// The mappings of the subject's own categories after each step.
fn mapping_history(case: &str, steps: usize, probes: &str) -> Vec<(String, [u64; 3])> {
    let mut subject = mapping_case(case);
    let mut trace = Trace::watch(subject.pid(), &["--level", "maps", "--syscall-probes", probes]);
    let mut history = Vec::new();
    for _ in 0..steps {
        subject.step();
        let books = trace.now().books();
        books.assert_balanced();
        for name in [MAPPINGS, MAPPERS[0], MAPPERS[1], "Shared Memory"] {
            let figures = ["mmap.reserved", "mmap.committed", "mmap.peak_committed"];
            history.push((name.into(), figures.map(|figure| books.of_or_zero(name, figure))));
        }
    }
    let log = trace.stop().stderr;
    assert!(!log.contains("refuses fentry"), "{log}");
    history
}

#[test]
#[ignore = "not every host's kernel takes fentry probes, so it runs under `cargo xtask vm`"]
fn fentry_probes_see_what_tracepoints_see() {
    for (case, steps) in [("pages", 5), ("remap", 2), ("staircases", 1)] {
        let expected = mapping_history(case, steps, "tracepoints");
        assert!(expected.iter().any(|(_, [.., peak])| *peak > 0), "{expected:?}");
        assert_eq!(mapping_history(case, steps, "fentry"), expected, "{case}");
    }
}

#[test]
fn maps_level_sees_owners_and_leaves_malloc_unmeasured() {
    let mut subject = mapping_case("pages");
    let books = after_step(&mut subject, &["--level", "maps"]);
    assert_eq!(books.of(MAPPINGS, "reserved"), 200 * PAGE);
    assert_eq!(books["malloc_state"], "untraced");
    assert!(books["total"]["malloc"]["bytes"].is_null());
    books.assert_balanced();
}

#[test]
fn a_full_block_table_counts_each_loss() {
    let mut subject = heap_case("overflow");
    let mut trace = Trace::watch(subject.pid(), &["--max-blocks", "1000"]);
    subject.step();
    let full = trace.now().books();
    assert_eq!([full.total("malloc.count"), full.lost()], [1000, 4000]);
    subject.step();
    let report = trace.stop();
    assert_eq!(malloc(&report.books(), HEAP, ["count", "bytes"]), [0, 0]);
    assert!(report.text(&[]).to_lowercase().contains("incomplete"));
}

#[test]
fn the_block_table_grows_to_exactly_its_limit() {
    let mut subject = heap_case("many_blocks");
    let mut trace = Trace::watch(subject.pid(), &["--max-blocks", "700000"]);
    let mut next = || {
        subject.step();
        let books = trace.now().books();
        [books.total("malloc.count"), books.total("malloc.bytes"), books.lost()]
    };
    assert_eq!(next(), [600_000, 600_000 * 10, 0]);
    assert_eq!(next(), [600_000, 600_000 * 20, 0], "after each block's realloc");
    assert_eq!(next(), [700_000, 700_000 * 20, 1000]);
    assert_eq!(next(), [0, 0, 1000]);
}

#[test]
fn a_full_event_buffer_is_counted_and_the_books_recover() {
    let mut subject = mapping_case("storm");
    let mut trace = Trace::watch(subject.pid(), &["--level", "maps"]);
    subject.step();
    trace.process.signal(libc::SIGSTOP);
    subject.step();
    trace.process.signal(libc::SIGCONT);
    let books = trace.now().books();
    assert!(books.lost() > 0);
    books.assert_balanced();
    subject.step();
    let report = trace.stop();
    report.books().assert_balanced();
    assert_eq!(report.books().of(MAPPINGS, "reserved"), 0);
    assert!(report.text(&[]).to_lowercase().contains("incomplete"));
}

fn keeper(soname: &str, flags: &[&str]) -> std::path::PathBuf {
    Program::new("keeper.cpp").flags(flags).library(soname).build()
}

#[test]
fn new_is_charged_to_the_library_that_called_it() {
    let libraries =
        [keeper("libten.so", &["-DBLOCKS=10"]), keeper("libtwenty.so", &["-DBLOCKS=20"])];
    let mut host = Program::new("plugin_host.cpp").command();
    let books = after_step(&mut Subject::start(host.arg("call").args(libraries)), &[]);
    assert_eq!(books.of("libten.so", "malloc.bytes"), 10 * MIB);
    assert_eq!(books.of("libtwenty.so", "malloc.bytes"), 20 * MIB);
    assert_eq!(books.of_or_zero("libstdc++.so.6", "malloc.allocations"), 0);
}

#[test]
fn a_library_loaded_after_attach_is_charged_from_its_first_block() {
    // The category is the SONAME, whatever the file is called.
    let eager =
        Program::new("keeper.cpp").flags(&["-DBLOCKS=7", "-DEAGER"]).library("liblate.so.1");
    let library = eager.named("liblate.so.1.2.3").build();
    let mut host = Program::new("plugin_host.cpp").command();
    let books = after_step(&mut Subject::start(host.arg("load").arg(library)), &[]);
    assert_eq!(
        malloc(&books, "liblate.so.1", ["bytes", "count", "peak_bytes"]),
        [7 * MIB, 7, 7 * MIB]
    );
}
