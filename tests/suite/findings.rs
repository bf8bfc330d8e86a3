//! Conclusions about real programs: `why`, the findings, and the gate's statuses.

use std::process::Command;

use nmt_trace_tests::{
    Books, MIB, Program, Report, Service, Subject, Trace, assert_near, nmt_trace, stdout_of,
};
use serde_json::Value;

/// A file of `programs/verdicts`, a case, and the steps that it takes before the attach.
type Run = (&'static str, &'static str, u32);

/// Runs `why` on each service, all at once since they mostly sleep.
fn why<const N: usize>(runs: [Run; N], duration: &str) -> [Report; N] {
    let one = |(file, case, earlier_steps)| {
        let mut subject = Service { file, case }.start(earlier_steps);
        let pid = subject.pid().to_string();
        // A loaded machine makes the probes seem to cost more.
        let options = ["--duration", duration, "--format", "json", "--budget", "off"];
        let trace = Trace::start(nmt_trace().args(["why", &pid]).args(options));
        subject.resume();
        trace.wait()
    };
    std::thread::scope(|scope| {
        runs.map(|run| scope.spawn(move || one(run))).map(|it| it.join().unwrap())
    })
}

fn findings(books: &Books) -> &[Value] {
    books["findings"].as_array().expect("a list of findings")
}

#[track_caller]
fn only_leak(report: &Report) -> Value {
    let books = report.books();
    let leaks = Vec::from_iter(findings(&books).iter().filter(|it| it["kind"] == "leak"));
    assert_eq!(leaks.len(), 1, "{}", report.text(&["--brief"]));
    leaks[0].clone()
}

#[track_caller]
fn assert_fits(brief: &str, height: usize) {
    let narrow = brief.lines().all(|line| line.chars().count() <= 100);
    assert!(narrow && brief.lines().count() <= height && brief.contains("More: "), "{brief}");
}

/// The leak, which the first ten lines of the brief report must place at the marked line.
#[track_caller]
fn leak_at_its_line((file, case, _): Run, report: &Report) -> Value {
    let line = Service { file, case }.culprit_line();
    let (leak, brief) = (only_leak(report), report.text(&["--brief"]));
    assert_eq!(leak["frame"]["line"], line, "{brief}");
    assert!(brief.lines().take(10).any(|it| it.contains(&format!("{file}:{line}"))), "{brief}");
    assert_fits(&brief, 40);
    leak
}

#[test]
fn each_native_leak_is_one_finding_at_the_users_line() {
    let runs = [
        ("cases.c", "beside_cache", 1000),
        ("cases.c", "many_stacks", 1000),
        ("cases.cpp", "sessions", 1000),
        ("cases.rs", "unbounded_map", 1000),
        // The vector doubles 140 steps after the attach.
        ("cases.cpp", "growing_vector", 1500),
    ];
    let [leaks @ .., vector] = why(runs, "12s");
    for (run, report) in runs.into_iter().zip(&leaks) {
        leak_at_its_line(run, report);
    }
    let line = Service { file: "cases.cpp", case: "growing_vector" }.culprit_line();
    assert_eq!(
        vector.books()["findings"][0]["frame"]["line"],
        line,
        "{}",
        vector.text(&["--brief"])
    );

    for (report, package) in [(&leaks[2], "shop"), (&leaks[3], "cases::guilty")] {
        let folded =
            report.text(&["--format", "folded", "--group-by", "package", "--sort", "growth"]);
        let largest = folded.lines().max_by_key(|it| it.rsplit(' ').next()?.parse::<u64>().ok());
        assert!(largest.unwrap().starts_with(&format!("malloc;{package};")), "{folded}");
    }
}

#[test]
fn leaks_in_runtimes_are_one_finding_each_and_garbage_and_bystanders_get_none() {
    let runs = [
        ("cases.py", "zlib_streams", 500),
        ("Cases.java", "largeBuffers", 500),
        // Its method is compiled during the trace.
        ("Cases.java", "directBuffers", 1),
        ("cases.py", "small_objects", 500),
        ("cases.js", "objects", 1),
    ];
    let [zlib, large, small, objects, node] = why(runs, "20s");

    let bytes = |leak: &Value| leak["bytes"].as_u64().unwrap();
    let leak = leak_at_its_line(runs[0], &zlib);
    assert_near("the streams", bytes(&leak), zlib.books().of("libz.so.1", "malloc.bytes"), 0.05);
    assert!(leak["sites"].as_array().unwrap().len() >= 5, "{leak}");
    assert!(!zlib.text(&["--brief"]).contains("_PyEval"));

    for (run, report) in [(runs[1], large), (runs[2], small)] {
        let leak = leak_at_its_line(run, &report);
        assert!(leak["text"].as_str().unwrap().contains("direct buffers"), "{leak}");
        assert_near("the buffers", bytes(&leak), report.books().of("Other", "malloc.bytes"), 0.05);
    }

    // Most arenas are mapped for the garbage of `serve_request`.
    let brief = objects.text(&["--brief"]);
    // On a busy machine the census may run out of time before it has found the container.
    let text = only_leak(&objects)["text"].to_string();
    assert!(text.contains("KEPT") || text.contains("Python heap"), "{brief}");
    assert!(!brief.contains("serve_request"), "{brief}");

    let (books, brief) = (node.books(), node.text(&["--brief"]));
    assert!(findings(&books).iter().all(|it| it["frame"].is_null()), "{brief}");
    assert!(
        books["findings"][0]["text"].as_str().is_some_and(|it| it.contains("V8 heap")),
        "{brief}"
    );
}

fn attach_to_peaks(program: Program, case: &str, options: &[&str]) -> (Subject, Trace) {
    let mut subject = Subject::start(program.command().arg(case));
    let options = [&["--level", "detail", "--age-unit", "250ms"], options].concat();
    let trace = Trace::attach(subject.pid(), &options);
    subject.resume();
    (subject, trace)
}

#[test]
fn a_peak_that_has_passed_names_the_code_that_held_it() {
    for (kind, advice) in [("spike", "batches"), ("retention", "malloc_trim")] {
        let (mut subject, trace) = attach_to_peaks(Program::new("peaks.c"), kind, &[]);
        subject.arrive();
        let report = trace.stop();
        let books = report.books();
        let [finding] = findings(&books) else { panic!("{}", report.text(&["--brief"])) };
        assert_eq!([&finding["kind"], &finding["frame"]["function"]], [kind, "run_query"]);
        assert_near(kind, finding["bytes"].as_u64().unwrap(), 64 * MIB, 0.05);
        assert!(finding["advice"].as_str().unwrap().contains(advice), "{finding}");
    }
}

#[test]
fn an_arena_from_before_attach_neither_hides_a_leak_nor_counts_as_growth() {
    let mimalloc = || Program::new("peaks.c").flags(&["-l:libmimalloc.so.2"]);
    let (_subject, trace) = attach_to_peaks(mimalloc(), "leak", &["--duration", "5s"]);
    let (_other, diff) = attach_to_peaks(mimalloc(), "leak", &["--duration", "2s", "--diff"]);
    let report = trace.wait();
    assert_eq!(only_leak(&report)["frame"]["function"], "run_query");
    assert!(!report.text(&[]).contains("replacing"));

    let diff = diff.wait().books();
    let change =
        |name| diff.category(name).unwrap()["mmap"]["committed"]["delta"].as_i64().unwrap();
    assert_eq!(change("Unknown"), 0, "{}", diff["categories"]);
    // It grows by what the leak takes, not by its arena of a gigabyte.
    assert!(change("Allocator") < 256 * MIB as i64, "{}", diff["categories"]);
}

#[test]
fn the_gate_judges_python_before_it_frees_everything_on_exit() {
    let script = "import time\nkept = []\nfor _ in range(200):\n kept.append(b'x' * 100_000)\n time.sleep(0.02)\nkept.clear()";
    let mut python = Command::new("/usr/bin/python3");
    let report = Trace::launch(
        &["--fail-on-leak", "10M", "--age-unit", "250ms"],
        python.args(["-c", script]),
    );
    assert_eq!(report.status.code(), Some(3), "{}", report.text(&["--brief"]));
    assert!(report.text(&["--brief"]).lines().next().unwrap().contains("peaked at"));
}

#[test]
fn the_gate_never_passes_what_it_could_not_see() {
    for (flags, options) in [(&["-static", "-s"][..], &[][..]), (&[], &["--max-blocks", "16"])] {
        let mut command = Program::new("peaks.c").flags(flags).command();
        command.arg("leak").env("LAUNCHED", "1");
        let gate = |limit| Trace::launch(&[&["--fail-on-leak", limit], options].concat(), &command);
        let report = gate("5M");
        assert!(matches!(report.status.code(), Some(3 | 4)), "{flags:?}: {}", report.stderr);
        assert_eq!(gate("100M").status.code(), Some(0));
    }
}

#[test]
fn workers_that_leak_alike_share_one_finding_on_one_screen() {
    let program = Program::new("verdicts/cases.c").build();
    let script =
        r#"for _ in 1 2 3; do (echo | "$0" many_stacks 0 >/dev/null) & done; echo ready; read _"#;
    let subject = Subject::start(Command::new("sh").args(["-c", script]).arg(program));
    let directory = tempfile::tempdir().unwrap();
    let saved = directory.path().join("why.json");
    let mut why = nmt_trace();
    why.args(["why", &subject.pid().to_string(), "--duration", "8s", "--budget", "off", "-o"]);
    let brief = stdout_of(why.arg(&saved));
    assert_fits(&brief, 60);
    assert!(brief.contains("in 3 processes") && !brief.contains("2. LEAK"), "{brief}");
    assert_eq!(stdout_of(nmt_trace().args(["report", "--brief"]).arg(saved)), brief);
}

#[test]
fn a_glance_says_where_the_memory_is_and_that_it_has_no_verdict() {
    let subject = Service { file: "cases.c", case: "full_cache" }.start(1);
    let why = |options: &[&str]| {
        let pid = subject.pid().to_string();
        stdout_of(nmt_trace().args(["why", &pid, "--duration", "0s"]).args(options))
    };
    let snapshot: Value = why(&["--format", "json"]).parse().unwrap();
    assert_eq!(snapshot["processes"][0]["level"], "maps", "it needs no probe");
    let brief = why(&[]);
    assert!(brief.contains("Resident: glibc's heap 3") && brief.contains("No verdict"), "{brief}");
}
