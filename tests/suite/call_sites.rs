//! The detail level: whole stacks without frame pointers, and the names of their frames.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nmt_trace_tests::{Books, MIB, Program, Subject, Trace, stdout_of};
use serde_json::Value;
use tempfile::TempDir;

const DETAIL: [&str; 2] = ["--level", "detail"];

fn launch(command: &Command) -> Books {
    let report = Trace::launch(&DETAIL, command);
    assert!(report.status.success(), "{}", report.stderr);
    report.books()
}

fn case(name: &str) -> Command {
    let mut command = Program::new("sites.cpp").command();
    command.arg(name);
    command
}

fn sites(books: &Books) -> &[Value] {
    books["sites"].as_array().unwrap()
}

#[track_caller]
fn site_holding(books: &Books, bytes: u64) -> &Value {
    let holds = |it: &&Value| it["malloc"]["bytes"] == bytes;
    sites(books)
        .iter()
        .find(holds)
        .unwrap_or_else(|| panic!("no site of {bytes} bytes: {}", books["sites"]))
}

fn functions(site: &Value) -> Vec<&str> {
    site["stack"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["function"].as_str().unwrap_or("?"))
        .collect()
}

#[track_caller]
fn frame<'a>(site: &'a Value, function: &str) -> &'a Value {
    let index = functions(site).iter().position(|it| it.starts_with(function));
    &site["stack"][index.unwrap_or_else(|| panic!("no {function} in {:?}", functions(site)))]
}

fn allocated(site: &Value) -> u64 {
    site["malloc"]["allocated_bytes"].as_u64().unwrap_or(0)
}

fn assert_stacks_are_whole(what: &str, books: &Books) {
    let total = books.total("malloc.allocated_bytes");
    assert_eq!(sites(books).iter().map(allocated).sum::<u64>(), total, "{what}");
    let whole: u64 = sites(books).iter().filter(|it| it["complete"] == true).map(allocated).sum();
    println!("{what}: {whole} of {total} bytes have whole stacks");
    assert!(total > MIB && whole * 100 >= total * 99, "{what}: {whole} of {total}");
}

#[test]
fn stacks_of_debians_programs_reach_the_first_frame() {
    let mut sqlite = Command::new("/usr/bin/sqlite3");
    sqlite.arg(":memory:").arg(format!(".read '{}'", Program::source("workload.sql").display()));
    assert_stacks_are_whole("sqlite3", &launch(&sqlite));

    let mut python = Command::new("/usr/bin/python3");
    python.arg("-c").arg(
        "import json, threading, unittest\n\
         work = lambda: json.loads(json.dumps([{'k': 'v' * n} for n in range(3000)]))\n\
         other = threading.Thread(target=work); other.start(); work(); other.join()",
    );
    assert_stacks_are_whole("python3", &launch(&python));
}

#[test]
fn stacks_of_cpp_and_rust_reach_the_first_frame() {
    assert_stacks_are_whole("C++", &launch(&case("containers")));

    let directory = TempDir::new().unwrap();
    let program = directory.path().join("sites");
    let mut rustc = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"));
    rustc.args(["--edition=2024", "-O", "-g", "-Cforce-frame-pointers=no", "-o"]);
    stdout_of(rustc.arg(&program).arg(Program::source("sites.rs")));
    let books = launch(&Command::new(program));
    assert_stacks_are_whole("Rust", &books);
    let remember = frame(site_holding(&books, 4001), "sites::remember");
    assert_eq!(remember["function"], "sites::remember");
    assert_eq!(remember["line"], line_of("sites.rs", "with_capacity"));
}

#[test]
fn every_shape_of_frame_is_unwound_and_a_cut_off_stack_says_so() {
    let books = launch(&case("shapes"));
    for (bytes, outer) in
        [(2001, "main"), (2003, "descend"), (2004, "main"), (2005, "main"), (2006, "main")]
    {
        let site = site_holding(&books, bytes);
        assert_eq!(site["complete"], true, "{bytes}: {:?}", functions(site));
        frame(site, outer);
    }
    let depth = |bytes| {
        functions(site_holding(&books, bytes)).iter().filter(|it| it.starts_with("descend")).count()
    };
    assert_eq!(depth(2001), 101);
    assert!(depth(2002) > 101 && site_holding(&books, 2002)["complete"] == false);
}

#[test]
fn stacks_pass_through_musl_which_has_no_unwind_data() {
    for linking in ["-pie", "-static"] {
        let program = Program::new("through_libc.c").compiler("musl-gcc").flags(&[linking]);
        let books = launch(&program.command());
        for site in [4001, 5001].map(|bytes| site_holding(&books, bytes)) {
            assert_eq!(
                (&site["category"], &site["complete"]),
                (&"through_libc".into(), &true.into()),
                "{site}"
            );
            frame(site, "copy_text");
        }
        frame(site_holding(&books, 4001), "main");
        assert!(books.of("Thread", "mmap.peak_committed") > 0);
    }
}

fn line_of(file: &str, text: &str) -> usize {
    let source = fs::read_to_string(Program::source(file)).unwrap();
    1 + source.lines().position(|line| line.contains(text)).unwrap()
}

fn assert_source_lines(books: &Books) {
    let site = site_holding(books, 3003);
    assert_eq!((&site["malloc"]["count"], &site["category"]), (&3.into(), &"sites".into()));
    let [inlined, outer] =
        ["slot", "grow"].map(|it| frame(site, &format!("cache::Table::{it}(unsigned long)")));
    assert_eq!((&inlined["inlined"], &inlined["offset"]), (&true.into(), &outer["offset"]));
    assert_eq!(inlined["line"], line_of("sites.cpp", "the inlined call"));
    assert_eq!(outer["line"], line_of("sites.cpp", "the outer call"));
    assert!(outer["file"].as_str().unwrap().ends_with("programs/sites.cpp"));
    // The compiler splits this one into a hot and a cold part.
    assert_eq!(frame(site, "main")["line"], line_of("sites.cpp", "CASE(named)"));
}

#[test]
fn frames_have_names_lines_and_inlined_calls_after_the_target_has_exited() {
    let report = Trace::launch(&DETAIL, &case("named"));
    let books = report.books();
    assert_source_lines(&books);
    let mapping = sites(&books).iter().find(|it| it["mmap"]["committed"] == 7 * MIB).unwrap();
    frame(mapping, "map_pages");
    assert!(report.text(&["--top", "1000"]).contains("cache::Table::grow(unsigned long)"));
}

/// A copy of the subject, after a shell script has had its way with it.
fn reworked(program: &Program, script: &str) -> (TempDir, PathBuf) {
    let (directory, built) = (TempDir::new().unwrap(), program.build());
    let copy = directory.path().join(built.file_name().unwrap());
    fs::copy(built, &copy).unwrap();
    stdout_of(Command::new("sh").args(["-ec", script]).current_dir(&directory));
    (directory, copy)
}

fn launch_reworked(flags: &[&str], script: &str) -> Books {
    let (_directory, program) = reworked(&Program::new("sites.cpp").flags(flags), script);
    launch(Command::new(program).arg("named"))
}

const SPLIT: &str = "objcopy --only-keep-debug --compress-debug-sections=zlib sites sites.debug
    strip sites; objcopy --add-gnu-debuglink=sites.debug sites";

#[test]
fn a_separate_debug_file_is_used() {
    assert_source_lines(&launch_reworked(&[], SPLIT));
    assert_source_lines(&launch_reworked(
        &["-Wl,--build-id=none"],
        &format!("{SPLIT}; mkdir .debug; mv sites.debug .debug"),
    ));
    let shared = "cp sites twin; dwz -m \"$PWD/common.debug\" sites twin";
    let books = launch_reworked(&["-gdwarf-4"], &format!("{shared}; {SPLIT}"));
    let grow = frame(site_holding(&books, 3003), "cache::Table::grow");
    assert_eq!(grow["line"], line_of("sites.cpp", "the outer call"));
}

#[test]
fn mini_debug_info_names_a_stripped_function() {
    let script = "objcopy --only-keep-debug sites mini; strip --strip-debug mini; xz mini
        strip sites; objcopy --add-section .gnu_debugdata=mini.xz sites";
    let books = launch_reworked(&[], script);
    assert_eq!(frame(site_holding(&books, 1002), "hidden()")["line"], Value::Null);
}

#[test]
fn without_fitting_names_a_frame_is_a_module_and_an_offset_for_addr2line() {
    let other = Program::new("sites.cpp").flags(&["-O1"]).build();
    for spoil in
        [&format!("cp '{}' sites.debug", other.display()), "rm sites.debug; mkfifo sites.debug"]
    {
        let books = launch_reworked(&[], &format!("{SPLIT}; {spoil}"));
        let stack = site_holding(&books, 1002)["stack"].as_array().unwrap();
        let own = stack.iter().find(|it| it["module"] == "sites").unwrap();
        assert_eq!(own["function"], Value::Null);
        let call = format!("{:#x}", own["offset"].as_u64().unwrap() - 1);
        let unstripped = Program::new("sites.cpp").build();
        let answer = stdout_of(Command::new("addr2line").arg("-fCe").arg(unstripped).arg(call));
        assert!(answer.starts_with("hidden"), "{answer}");
    }
}

#[test]
fn a_library_keeps_its_names_after_another_has_taken_its_place() {
    let libraries = [("libearly.so", 3), ("liblate.so", 5)];
    let build = |(name, blocks)| {
        Program::new("keeper.cpp").flags(&[&format!("-DBLOCKS={blocks}")]).library(name).build()
    };
    let books = launch(case("unloaded").args(libraries.map(build)));
    for (name, blocks) in libraries {
        let of_library =
            sites(&books).iter().filter(|it| it["category"] == name && allocated(it) > 0);
        let named = |site: &Value| {
            assert_eq!(frame(site, "keep_blocks")["module"], name);
            allocated(site)
        };
        assert_eq!(of_library.map(named).sum::<u64>(), blocks * MIB);
    }
}

#[test]
fn generated_code_is_named_from_its_perf_map_unless_another_user_wrote_that() {
    let mut subject = Subject::start(&mut case("generated"));
    let name = format!("perf-{}.map", subject.pid());
    let map = tempfile::Builder::new().prefix(&name).rand_bytes(0).tempfile_in("/tmp").unwrap();
    fs::write(&map, format!("{} compiled lambda\n", subject.at)).unwrap();
    let mut trace = Trace::watch(subject.pid(), &DETAIL);
    subject.step();
    let books = trace.now().books();
    assert_eq!(frame(site_holding(&books, 3001), "compiled lambda")["module"], "[anonymous]");
    frame(site_holding(&books, 3001), "main");

    std::os::unix::fs::chown(&map, Some(65534), None).unwrap();
    let books = trace.stop().books();
    assert!(!books["sites"].to_string().contains("compiled lambda"));
    assert!(
        books["notices"].to_string().contains("ignored: it belongs to user 65534"),
        "{}",
        books["notices"]
    );
}

#[test]
fn a_full_site_table_is_counted_and_its_bytes_sit_in_a_labelled_site() {
    let mut subject = Subject::start(&mut case("many_sites"));
    let mut trace = Trace::watch(subject.pid(), &["--level", "detail", "--max-sites", "100"]);
    let live = |site: &Value| site["malloc"]["bytes"].as_u64().unwrap_or(0);
    subject.step();
    let report = trace.now();
    let books = report.books();
    let labelled: u64 = sites(&books).iter().filter(|it| it["label"].is_string()).map(live).sum();
    assert_eq!([books.total("malloc.bytes"), sites(&books).iter().map(live).sum()], [10_240; 2]);
    assert!(labelled >= 9_000 && books.lost() >= labelled / 10, "{labelled}, {}", books["lost"]);
    assert!(report.text(&[]).to_lowercase().contains("incomplete"));

    subject.step();
    let books = trace.stop().books();
    assert_eq!([books.total("malloc.bytes"), sites(&books).iter().map(live).sum()], [0; 2]);
}

#[test]
fn nonsensical_unwind_data_costs_the_stacks_and_no_bytes() {
    let library = Program::new("keeper.cpp").flags(&["-DBLOCKS=4"]).library("libspoilt.so");
    let spoil = "objcopy --dump-section .eh_frame=frames libspoilt.so
        tr '\\000-\\377' '\\356' < frames > nonsense
        objcopy --update-section .eh_frame=nonsense libspoilt.so";
    let (_directory, library) = reworked(&library, spoil);
    let report = Trace::launch(&DETAIL, case("unloaded").arg(library));
    assert_eq!(report.books().of("libspoilt.so", "malloc.bytes"), 4 * MIB);
    let text = report.text(&[]);
    assert!(text.contains("the unwind data is damaged"), "{text}");
}
