//! Debian's allocators, shared and linked in, are found without flags and counted exactly.

use std::path::{Path, PathBuf};
use std::process::Command;

use nmt_trace_tests::{
    Books, MIB, Program, Python, Subject, Trace, assert_near, eventually, nmt_trace, stdout_of,
    target_dir, tracer_path,
};
use serde_json::Value;

const JEMALLOC: &str = "libjemalloc.so.2";
const TCMALLOC: &str = "libtcmalloc_minimal.so.4";
const MIMALLOC: &str = "libmimalloc.so.2";
const STATIC_JEMALLOC: &str = "/usr/lib/x86_64-linux-gnu/libjemalloc_pic.a";

fn after_step(subject: &mut Subject, options: &[&str]) -> Books {
    let trace = Trace::attach(subject.pid(), options);
    subject.step();
    trace.stop().books()
}

fn names(books: &Books, allocator: &str) -> bool {
    books["allocators"].as_array().unwrap().iter().any(|it| it == allocator)
}

fn assert_keeps(books: &Books, owner: &str, mebibytes: u64, allocator: &str) {
    books.assert_sums();
    assert!(names(books, allocator), "{}", books["allocators"]);
    let kept = [books.of(owner, "malloc.bytes"), books.of(owner, "malloc.count")];
    assert_eq!(kept, [mebibytes * MIB, mebibytes], "{allocator}");
    // What the allocator maps is its own, not its caller's.
    assert_eq!(books.of(owner, "mmap.reserved"), 0, "{allocator}");
    assert_eq!(books["total"]["unreconciled"], Value::Null, "{allocator}");
}

fn assert_every_operator_is_counted(command: &mut Command, allocator: &str) {
    let mut subject = Subject::start(command);
    let books = after_step(&mut subject, &[]);
    books.assert_exact();
    assert_keeps(&books, "operators", 20, allocator);
    assert_eq!(books.of("operators", "malloc.allocations").to_string(), subject.at, "{allocator}");
}

fn operators() -> Program {
    Program::new("operators.cpp").flags(&["-fno-builtin"])
}

#[test]
fn every_operator_of_each_shared_allocator_is_counted_once() {
    for (library, name) in
        [("", "glibc"), (JEMALLOC, "jemalloc"), (TCMALLOC, "tcmalloc"), (MIMALLOC, "mimalloc")]
    {
        assert_every_operator_is_counted(operators().command().env("LD_PRELOAD", library), name);
    }
}

#[test]
fn every_operator_of_a_linked_in_allocator_is_counted_once() {
    assert_every_operator_is_counted(
        &mut operators().flags(&[STATIC_JEMALLOC]).command(),
        "jemalloc",
    );
    assert_every_operator_is_counted(&mut operators().flags(&["-static"]).command(), "glibc");
}

/// The exported functions whose names suggest that they allocate or release.
fn allocating_exports(library: &Path) -> Vec<String> {
    const SUGGESTS: [&str; 8] = ["alloc", "memalign", "free", "dup", "new", "delete", "_Zn", "_Zd"];
    // These only tell or set something, or make a heap; or they need what only Windows has.
    const OTHERS: &str = "_size nallocx xallocx mallctl mallinfo mallopt stats _mode register_ \
        heap_new heap_delete subproc_ dupenv wcsdup Malloc _Z2";
    let listing = stdout_of(Command::new("nm").args(["-D", "--defined-only"]).arg(library));
    let functions = listing.lines().filter_map(|it| it.split_once(" T ").or(it.split_once(" W ")));
    let is_other = |name: &str| {
        let is_sized_release = name.contains("free_size") || name.contains("_sized");
        name == "sallocx"
            || name.starts_with("_ZN")
            || !is_sized_release && OTHERS.split(' ').any(|it| name.contains(it))
    };
    let names = functions.map(|it| it.1).filter(|it| SUGGESTS.iter().any(|part| it.contains(part)));
    names.filter(|it| !is_other(it)).map(str::to_owned).collect()
}

#[test]
fn every_function_that_an_allocator_exports_is_counted_once() {
    let debian =
        [JEMALLOC, TCMALLOC, MIMALLOC].map(|it| Path::new("/usr/lib/x86_64-linux-gnu").join(it));
    for library in debian.into_iter().chain([target_dir().join("mimalloc/lib/libmimalloc.so.3")]) {
        let names = allocating_exports(&library);
        assert!(names.len() > 25, "{library:?}: {names:?}");
        let mut command = Program::new("exports.c").command();
        let mut subject = Subject::start(command.args(&names).env("LD_PRELOAD", &library));
        let books = after_step(&mut subject, &[]);
        books.assert_exact();
        let kept: u64 = subject.at.parse().unwrap();
        let counted = ["malloc.count", "malloc.bytes"].map(|it| books.of("exports", it));
        assert_eq!(counted, [kept, kept * 1024], "{library:?}");
    }
}

/// Debian's jemalloc under the names that `--with-jemalloc-prefix` gives.
fn prefixed_jemalloc(prefix: &str) -> PathBuf {
    const NAMES: &str = "malloc calloc realloc free posix_memalign aligned_alloc memalign valloc \
        mallocx rallocx xallocx sallocx dallocx sdallocx nallocx mallctl malloc_usable_size";
    let directory = target_dir().join("subjects");
    std::fs::create_dir_all(&directory).unwrap();
    let renamed = tempfile::NamedTempFile::new_in(&directory).unwrap().into_temp_path();
    let renames = NAMES.split(' ').map(|name| format!("--redefine-sym={name}={prefix}{name}"));
    stdout_of(Command::new("objcopy").args(renames).arg(STATIC_JEMALLOC).arg(&renamed));
    let archive = directory.join(format!("lib{prefix}jemalloc.a"));
    renamed.persist(&archive).unwrap();
    archive
}

fn fifty(prefix: &str) -> Program {
    Program::new("fifty.c").flags(&["-fno-builtin", &format!("-DPREFIX={prefix}")])
}

fn with_jemalloc(prefix: &str, archive: &Path) -> Program {
    fifty(prefix).flags(&[archive.to_str().unwrap(), "-lm"])
}

fn attached(program: &Program) -> Subject {
    Subject::start(program.command().arg("attached"))
}

#[test]
fn jemalloc_is_found_under_its_prefixes() {
    for prefix in ["je_", "_rjem_", "je_arrow_"] {
        let mut subject = attached(&with_jemalloc(prefix, &prefixed_jemalloc(prefix)));
        let books = after_step(&mut subject, &[]);
        books.assert_exact();
        assert_keeps(&books, "fifty", 50, "jemalloc");
    }
}

#[test]
fn a_stripped_jemalloc_is_traced_if_it_exports_malloc() {
    let mut subject = attached(&with_jemalloc("", STATIC_JEMALLOC.as_ref()).flags(&["-s"]));
    assert_keeps(&after_step(&mut subject, &[]), "fifty", 50, "jemalloc");
}

#[test]
fn a_stripped_allocator_is_said_to_be_untraced_and_its_mappings_are_shown() {
    let jemalloc = with_jemalloc("je_", &prefixed_jemalloc("je_")).flags(&["-s"]);
    for program in [jemalloc, fifty("").flags(&["-static", "-s"])] {
        let mut subject = attached(&program);
        let trace = Trace::attach(subject.pid(), &[]);
        subject.step();
        let report = trace.stop();
        let text = report.text(&[]);
        assert!(text.to_lowercase().contains("allocator not traced"), "{text}");
        assert_ne!(report.books()["malloc_state"], "exact");
        report.books().assert_balanced();
        assert!(report.books().total("mmap.committed") >= 50 * MIB);
    }
}

#[test]
fn a_sanitizers_malloc_is_named_and_the_figures_are_not_called_exact() {
    for linking in ["-O2", "-static-libasan"] {
        let mut subject = attached(&fifty("").flags(&["-fsanitize=address", linking]));
        let books = after_step(&mut subject, &[]);
        assert_ne!(books["malloc_state"], "exact");
        assert!(books["notices"].to_string().contains("AddressSanitizer"), "{}", books["notices"]);
    }
}

#[test]
fn the_mimalloc_that_python_links_and_does_not_use_is_not_warned_of() {
    let newest = Python::all().pop().unwrap().program.canonicalize().unwrap();
    let stripped = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    stdout_of(Command::new("strip").arg(&newest).arg("-o").arg(&stripped));
    stdout_of(Command::new("chmod").arg("+x").arg(&stripped));
    let home =
        stdout_of(Command::new(&newest).args(["-c", "import sys; print(sys.prefix, end='')"]));
    let mut python = Command::new(&stripped);
    python.args(["-Sc", "print('ready', flush=True); input()"]).env("PYTHONHOME", home);
    let subject = Subject::start(&mut python);
    let books = Trace::attach(subject.pid(), &[]).stop().books();
    books.assert_exact();
    assert!(!books["notices"].to_string().contains("not traced"), "{}", books["notices"]);
}

#[test]
fn statically_linked_libcs_are_traced() {
    for (compiler, name) in [("gcc", "glibc"), ("musl-gcc", "musl")] {
        let books =
            after_step(&mut attached(&fifty("").compiler(compiler).flags(&["-static"])), &[]);
        books.assert_exact();
        assert_keeps(&books, "fifty", 50, name);
    }
}

#[test]
fn maps_level_tells_each_allocators_mappings_from_its_callers() {
    let mut commands = vec![
        with_jemalloc("je_", &prefixed_jemalloc("je_")).command(),
        fifty("").flags(&["-static"]).command(),
        fifty("").compiler("musl-gcc").command(),
    ];
    for library in [JEMALLOC, TCMALLOC] {
        commands.push(fifty("").command());
        commands.last_mut().unwrap().env("LD_PRELOAD", library);
    }
    for mut command in commands {
        let books = after_step(&mut Subject::start(command.arg("attached")), &["--level", "maps"]);
        assert_eq!(books.of_or_zero("fifty", "mmap.reserved"), 0, "{command:?}");
        assert!(books.of("Allocator", "mmap.committed") >= 45 * MIB, "{command:?}");
    }
}

#[test]
fn each_outer_call_of_musl_is_one_record() {
    let program = Program::new("musl_family.c").compiler("musl-gcc").flags(&["-fno-builtin"]);
    let mut subject = Subject::start(&mut program.command());
    let mut trace = Trace::watch(subject.pid(), &[]);
    for _ in 0..2 {
        subject.step();
        let books = trace.now().books();
        books.assert_exact();
        assert!(names(&books, "musl"));
        let fields = ["bytes", "count", "allocations", "allocated_bytes"];
        let ours = fields.map(|it| books.of("musl_family", &format!("malloc.{it}")).to_string());
        assert_eq!(ours.join(" "), subject.at);
    }
}

fn loading() -> Program {
    fifty("").flags(&[&format!("-DLOADS=\"{MIMALLOC}\"")])
}

#[test]
fn an_allocator_that_a_launched_program_loads_is_counted_from_its_first_block() {
    let books = Trace::launch(&[], &loading().command()).books();
    books.assert_exact();
    assert!(names(&books, "mimalloc"));
    // dlopen keeps a few small blocks for its caller.
    assert_near("kept", books.of("fifty", "malloc.bytes"), 50 * MIB, 0.001);
}

#[test]
fn an_allocator_loaded_after_attach_is_traced_and_the_gap_is_counted() {
    let mut subject = attached(&loading());
    let mut trace = Trace::watch(subject.pid(), &[]);
    subject.step();
    eventually("mimalloc's probes", || names(&trace.now().books(), "mimalloc").then_some(()));
    let before = trace.now().books().of_or_zero("fifty", "malloc.bytes");
    subject.step();
    let books = trace.stop().books();
    assert_eq!(books.of("fifty", "malloc.bytes") - before, 50 * MIB);
    assert!(books.lost() > 0, "calls before the probes were live may have been missed");
}

#[test]
fn doctor_names_the_allocator_and_what_its_probes_cost() {
    let subject = Subject::start(operators().command().env("LD_PRELOAD", JEMALLOC));
    let text = stdout_of(nmt_trace().args(["doctor", "--pid", &subject.pid().to_string()]));
    let line = text.lines().find(|it| it.contains(JEMALLOC)).unwrap_or_else(|| panic!("{text}"));
    assert!(line.contains("jemalloc in") && line.contains("µs"), "{text}");

    let subject = attached(&fifty("").flags(&["-static", "-s"]));
    let text = stdout_of(nmt_trace().args(["doctor", "--pid", &subject.pid().to_string()]));
    assert!(text.contains("allocator not traced"), "{text}");
}

#[test]
fn doctor_fails_with_the_remedy() {
    let mut unprivileged = Command::new("setpriv");
    unprivileged.args(["--bounding-set=-all", "--inh-caps=-all"]).arg(tracer_path()).arg("doctor");
    let mut no_process = nmt_trace();
    no_process.args(["doctor", "--pid", "4194305"]);
    for (mut command, remedy) in [(unprivileged, "sudo"), (no_process, "pgrep")] {
        let output = command.output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert_eq!(output.status.code(), Some(1), "{text}");
        assert!(text.lines().any(|it| it.starts_with("FAIL") && it.contains(remedy)), "{text}");
    }
}

#[test]
fn a_call_cut_short_by_a_step_down_does_not_claim_later_mappings() {
    let mut subject = Subject::start(&mut Program::new("interrupted.c").command());
    let mut trace = Trace::watch(subject.pid(), &["--max-overhead", "0.5%"]);
    eventually("the step down", || (trace.now().books()["malloc_state"] == "frozen").then_some(()));
    subject.step();
    assert_eq!(trace.stop().books().of_or_zero("interrupted", "mmap.reserved"), 8 * MIB);
}
