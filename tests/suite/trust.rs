//! Programs that once broke the first two rules: never harm the target, and never call a wrong figure exact.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use nmt_trace_tests::{
    Books, MIB, Program, Report, Subject, Trace, eventually, nmt_trace, stdout_of,
};
use serde_json::Value;

const DETAIL: &[&str] = &["--level", "detail"];

fn loader(case: &str) -> Command {
    let mut command = Program::new("loader.c").flags(&["-fno-builtin"]).command();
    command.arg(case);
    command
}

fn plugin(soname: &str, function: &str, flags: &[&str]) -> PathBuf {
    let name = format!("-DNAME={function}");
    Program::new("plugin.c").flags(&["-fno-builtin", &name]).flags(flags).library(soname).build()
}

fn launch(options: &[&str], command: &Command) -> Report {
    let report = Trace::launch(options, command);
    assert!(report.status.success(), "{}\n{}", report.status, report.stderr);
    report
}

fn notices(books: &Books) -> String {
    books["notices"].to_string()
}

/// The blocks that were allocated at each malloc site of a category, by the functions of its stack.
fn blocks_by_stack(books: &Books, category: &str) -> BTreeMap<Vec<String>, u64> {
    let mut blocks = BTreeMap::new();
    let is_wanted = |site: &&Value| site["kind"] == "malloc" && site["category"] == category;
    for site in books["sites"].as_array().unwrap().iter().filter(is_wanted) {
        let name = |frame: &Value| frame["function"].as_str().unwrap_or("?").to_owned();
        let stack = site["stack"].as_array().unwrap().iter().map(name).collect();
        *blocks.entry(stack).or_default() += site["malloc"]["allocations"].as_u64().unwrap();
    }
    blocks
}

/// Traces `signals.c`, on a copy of libc so that no other test's probes are in its malloc.
/// `options` end where the pid goes. Returns the figures, and the allocations that it made.
fn interrupted(case: &str, options: &[&str], has_neighbour: bool) -> (Books, u64) {
    let directory = tempfile::tempdir().unwrap();
    stdout_of(Command::new("cp").arg("/lib/x86_64-linux-gnu/libc.so.6").arg(directory.path()));
    let mut command = Program::new("signals.c").flags(&["-fno-builtin"]).command();
    command.arg(case).env("LD_LIBRARY_PATH", directory.path());
    let neighbour = has_neighbour.then(|| Subject::start(&mut command));
    let _with_return_probes = neighbour.as_ref().map(|it| Trace::attach(it.pid(), &[]));

    let mut subject = Subject::start(&mut command);
    let mut tracer = nmt_trace();
    tracer.args(options).args([&subject.pid().to_string(), "--format", "json"]);
    let trace = Trace::start(&mut tracer);
    let made = subject.step().split(' ').map(|it| it.parse::<u64>().unwrap()).sum();
    let books = trace.stop().books();
    assert!(subject.finish().success());
    assert_eq!((&books["malloc_state"], books.total("malloc.bytes")), (&"exact".into(), 0));
    (books, made)
}

#[test]
fn a_signal_handler_that_interrupts_malloc_is_counted_exactly() {
    for case in ["same_stack", "stack_below"] {
        let (books, made) = interrupted(case, &["--pid"], false);
        assert_eq!((books.total("malloc.allocations"), books.lost()), (made, 0), "{case}");
    }
}

#[test]
fn with_why_a_handler_on_a_stack_above_its_thread_lives_and_is_counted() {
    let why = ["why", "--duration", "1h", "--budget", "off"];
    let (books, made) = interrupted("stack_above", &why, true);
    assert_eq!((books.total("malloc.allocations"), books.lost()), (made, 0));
}

#[test]
fn with_sessions_a_handler_on_a_stack_above_its_thread_lives_and_its_calls_are_a_loss() {
    let (books, made) = interrupted("stack_above", &["--pid"], false);
    let hidden = books["lost"]["allocation_in_signal_handler"].as_u64().unwrap_or(0);
    assert_eq!((books.total("malloc.allocations") + hidden, books.lost()), (made, hidden));
}

#[test]
fn return_probes_that_could_kill_are_warned_of() {
    let subjects = [(); 2].map(|()| Subject::start(loader("load_all").env("WAIT", "1")));
    let trace = Trace::attach(subjects[0].pid(), &["--pid", &subjects[1].pid().to_string()]);
    assert_eq!(trace.stop().stderr.matches("on an alternate stack").count(), 1);
}

#[test]
fn frees_of_blocks_from_before_attach_are_told_apart() {
    let mut subject = Subject::start(&mut loader("free_earlier"));
    let trace = Trace::attach(subject.pid(), &[]);
    subject.step();
    let books = trace.stop().books();
    assert_eq!((&books["earlier_frees"], books.total("malloc.bytes")), (&30.into(), 0));
}

#[test]
fn a_call_left_by_an_exception_or_a_longjmp_hides_no_later_one() {
    for allocator in ["", "libjemalloc.so.2", "libtcmalloc_minimal.so.4"] {
        let mut command = Program::new("abandoned.cpp").flags(&["-fno-builtin"]).command();
        let mut subject =
            Subject::start(command.env("LD_PRELOAD", allocator).stderr(Stdio::null()));
        let trace = Trace::attach(subject.pid(), &[]);
        subject.step();
        let books = trace.stop().books();
        books.assert_exact();
        assert_eq!(books.of("abandoned", "malloc.bytes"), 1000 * 7000, "{allocator}");
    }
}

#[test]
fn many_forked_workers_have_the_stacks_of_a_lone_one() {
    let stacks = |workers: &str| {
        let report =
            launch(&["--level", "detail", "--follow-forks"], loader("workers").arg(workers));
        let children = report.processes().into_iter().filter(|it| it["late_attach"] == true);
        Vec::from_iter(
            children.inspect(Books::assert_exact).map(|it| blocks_by_stack(&it, "loader")),
        )
    };
    let lone = stacks("1").remove(0);
    assert_eq!(Vec::from_iter(lone.values().copied()), [20; 6]);
    assert_eq!(stacks("48"), vec![lone; 48]);
}

#[test]
fn a_library_whose_code_and_bss_share_a_mapping_is_named() {
    let library = plugin("libpacked.so", "packed", &["-DBSS=65536", "-Wl,-z,noseparate-code"]);
    let books = launch(DETAIL, loader("load_all").arg(library)).books();
    books.assert_exact();
    let stacks = blocks_by_stack(&books, "libpacked.so");
    assert_eq!(Vec::from_iter(stacks.iter().map(|(it, &count)| (&*it[0], count))), [("packed", 1)]);
}

#[test]
fn a_plugin_that_comes_back_has_whole_stacks() {
    let library = plugin("libguest.so", "guest", &[]);
    let whole = |books: &Books| {
        let stacks = blocks_by_stack(books, "libguest.so").into_iter();
        let whole = stacks.filter(|(it, _)| it[0] == "guest" && it.contains(&"main".into()));
        whole.map(|(_, count)| count).sum::<u64>()
    };
    assert_eq!(whole(&launch(DETAIL, loader("reload").arg(&library)).books()), 100);

    // An attached process does not wait for the tracer, which here has met the file in another one.
    let other = Subject::start(loader("load_all").arg(&library));
    let mut subject = Subject::start(loader("reload").arg(&library).env("WAIT", "1"));
    let trace =
        Trace::attach(subject.pid(), &["--level", "detail", "--pid", &other.pid().to_string()]);
    subject.step();
    let books = trace.stop().process(subject.pid());
    books.assert_exact();
    // A walk that is preempted while the layout changes can be cut off.
    assert!(whole(&books) >= 90, "{:?}", blocks_by_stack(&books, "libguest.so"));
    assert_eq!(books.of("libguest.so", "malloc.count"), 100);
}

#[test]
fn a_probed_plugin_that_is_overwritten_in_place_gets_no_stale_probe() {
    let directory = tempfile::tempdir().unwrap();
    let (path, rules) = (directory.path().join("libpool.so"), directory.path().join("rules.toml"));
    fs::write(
        &rules,
        "[[pool]]\nname = \"Pool\"\nallocate = [{ function = \"pool_take\", size = 1 }]\n",
    )
    .unwrap();
    let builds = [("first", "-DSHIFT=13"), ("second", "-DSHIFT=1300"), ("third", "-DSHIFT=130")];
    let builds = builds.map(|(function, shift)| plugin("libpool.so", function, &["-DPOOL", shift]));
    let options = ["--level", "detail", "--rules", rules.to_str().unwrap()];
    let books = launch(&options, loader("overwrite").arg(path).args(builds)).books();
    books.assert_exact();
    assert_eq!(books.of("Pool", "arena.bytes"), 15_000);
    let callers = blocks_by_stack(&books, "libpool.so").into_keys().map(|stack| stack[1].clone());
    assert_eq!(Vec::from_iter(callers), ["first", "second", "third"]);
}

#[test]
fn a_program_under_valgrind_lives_at_maps() {
    let subject = loader("workers");
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["-q", "--tool=none"]).arg(subject.get_program()).args(["workers", "1"]);
    let books = launch(&[], &valgrind).books();
    assert_eq!((&books["level"], &books["malloc_state"]), (&"maps".into(), &"untraced".into()));
    assert!(notices(&books).contains("Valgrind"), "{}", notices(&books));
}

#[test]
fn a_sanitizers_malloc_is_not_called_exact() {
    let program = Program::new("hold.c").flags(&["-fsanitize=address"]);
    let mut subject = Subject::start(program.command().arg("1000"));
    let trace = Trace::attach(subject.pid(), &[]);
    subject.step();
    let report = trace.stop();
    assert_eq!(report.books()["malloc_state"], "partial");
    assert!(report.text(&[]).contains("AddressSanitizer"), "{}", report.text(&[]));
}

#[test]
fn the_peak_from_before_an_exec_is_told() {
    let report = launch(&[], loader("hold_then_exec").arg("/bin/true"));
    let earlier = &report.books()["earlier_programs"][0];
    assert_eq!(earlier["comm"], "loader");
    assert_eq!(earlier["peak_malloc_bytes"], 15 * MIB);
    assert!(report.text(&[]).contains("Before an exec"), "{}", report.text(&[]));
}

#[test]
fn an_existing_child_that_cannot_be_traced_is_a_loss() {
    let child = Program::new("hold.c").flags(&["-m32"]).build();
    let mut subject = Subject::start(loader("with_child").arg(child).arg("1"));
    // The child reaches a checkpoint too.
    subject.arrive();
    let report = Trace::attach(subject.pid(), &["--follow-forks"]).stop();
    assert_eq!(report.books()["lost"]["children_not_traced"], 1);
    assert!(report.stderr.contains("32-bit"), "{}", report.stderr);
}

#[test]
fn an_allocator_that_grows_while_its_probes_count_nothing_is_a_loss() {
    let mut subject = Subject::start(loader("own_allocator").env("WAIT", "1"));
    let trace = Trace::attach(subject.pid(), &[]);
    subject.step();
    let books = trace.stop().books();
    assert!(books["lost"]["allocator_grew_unseen"].is_u64(), "{}", books["lost"]);
}

#[test]
fn a_library_that_hangs_or_cannot_be_opened_costs_only_its_names() {
    for fault in ["refuse", "hang"] {
        let (library, mount) =
            (plugin("libremote.so", "remote", &[]), tempfile::tempdir().unwrap());
        let mut command = Program::new("hung_library.c").flags(&["-fno-builtin"]).command();
        let mut subject = Subject::start(command.arg(fault).arg(library).arg(mount.path()));
        let churn = Program::new("churn.c").flags(&["-fno-builtin"]);
        let mut busy = Subject::start(churn.command().args(["1", "0"]));
        let pids = format!("{},{}", busy.pid(), subject.pid());
        let options = ["--format", "json", "--level", "detail", "--max-overhead", "2%", "--census"];
        let trace = Trace::start(nmt_trace().args(options).args(["--pid", &pids]));
        subject.step();
        eventually("the busy one's step down", || (busy.step() == "clean").then_some(()));

        let books = trace.stop().process(subject.pid());
        assert_eq!((&books["malloc_state"], books.lost()), (&"partial".into(), 0), "{fault}");
        assert!(notices(&books).contains("libremote.so cannot be read"), "{}", notices(&books));
        assert_eq!(books.of("libremote.so", "malloc.bytes"), 5000, "{fault}");
        assert_eq!(books.of("hung_library", "malloc.bytes"), MIB, "{fault}");
    }
}
