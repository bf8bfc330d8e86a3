//! Python's frames, against `traceback`.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use nmt_trace_tests::{
    Books, MIB, PAGE, Program, Python, Subject, Trace, assert_near, eventually, proc_bytes,
    stdout_of, storm_seconds,
};
use serde_json::{Value, json};

use crate::{DETAIL, list, number, python_frames};

fn traceback(site: &Value) -> Value {
    python_frames(site).map(|it| json!([it["function"], it["file"], it["line"]])).collect()
}

/// `places` is the last line of `frames.py`.
#[track_caller]
fn assert_agrees(what: &str, books: &Books, places: &str) {
    let places: Value = serde_json::from_str(places).unwrap();
    assert_eq!(places.as_object().unwrap().len(), 11);
    let (mut all, mut missed) = (0, 0);
    for (name, place) in places.as_object().unwrap() {
        let figure = if name == "mapping" { "/mmap/reserved" } else { "/malloc/bytes" };
        let bytes = |site: &Value| site.pointer(figure).map_or(0, number);
        let sites = list(&books["sites"]).iter().filter(|it| bytes(it) > 0);
        let found: u64 =
            sites.clone().filter(|it| traceback(it) == place["stack"]).map(bytes).sum();
        let expected = number(&place["bytes"]);
        // The kernel side cannot read a page at the moment when it is being moved.
        (all, missed) = (all + expected, missed + expected.saturating_sub(found));
        if found < expected / 10 * 9 || found > expected + expected / 100 {
            let large = sites.filter(|it| bytes(it) >= 200_000);
            let large = Vec::from_iter(large.map(|it| format!("{} {}", bytes(it), traceback(it))));
            panic!("{what}, {name}: {found} bytes at {place}\n{}", large.join("\n"));
        }
    }
    assert!(missed <= all / 100, "{what}: {missed} of {all} bytes have other frames");
    assert!(!books.to_string().contains("password"), "{what}: source is shown");
}

#[track_caller]
fn attach_and_compare(what: &str, command: &mut Command) -> Books {
    let mut subject = Subject::start(command);
    let trace = Trace::attach(subject.pid(), &DETAIL);
    subject.step();
    let books = trace.stop().books();
    books.assert_exact();
    assert_agrees(what, &books, &subject.at);
    books
}

/// `qsort` was called by `sort`, and called `compare`.
#[track_caller]
fn assert_native_frames_lie_between(what: &str, books: &Books) {
    let is_callback = |site: &&Value| {
        traceback(site)[0][0] == "compare" && number(&site["malloc"]["bytes"]) >= MIB
    };
    let stack = list(&list(&books["sites"]).iter().find(is_callback).unwrap()["stack"]);
    let position = |name: &str| {
        let found = stack
            .iter()
            .position(|it| it["function"].as_str().is_some_and(|it| it.starts_with(name)));
        found.unwrap_or_else(|| panic!("{what}: no {name} in {stack:?}"))
    };
    assert!(
        ["compare", "qsort", "sort", "Py_BytesMain"].map(position).is_sorted(),
        "{what}: {stack:?}"
    );
}

#[test]
fn each_version_has_the_frames_of_its_traceback() {
    for python in Python::all() {
        let what = format!("{python:?}");
        let books = attach_and_compare(&what, &mut python.subject("frames.py"));
        assert_native_frames_lie_between(&what, &books);
    }
}

#[test]
fn the_system_python_has_them_in_another_mount_namespace() {
    let directory = tempfile::tempdir().unwrap();
    let script = r#"mount -t tmpfs private "$0" && cp /usr/bin/python3 "$0/serve" && exec "$0/serve" -B "$1""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script]).arg(directory.path());
    attach_and_compare("a private copy", command.arg(Program::source("python/frames.py")));
}

#[test]
fn names_outlive_a_launched_process() {
    let report = Trace::launch(&DETAIL, Python::shared().subject("frames.py").arg("now"));
    let places = report.stdout.lines().find(|it| it.starts_with('{')).unwrap();
    assert_agrees("launched", &report.books(), places);
}

#[test]
fn a_forked_child_has_them() {
    let mut subject = Subject::start(Python::system().subject("frames.py").arg("fork"));
    let mut trace = Trace::watch(subject.pid(), &["--level", "detail", "--follow-forks"]);
    let child: u32 = subject.step().parse().unwrap();
    trace.now();
    subject.step();
    assert_agrees("the child", &trace.stop().process(child), &subject.at);
}

#[test]
fn an_unknown_version_or_layout_gives_native_frames_and_a_notice() {
    let version = stdout_of(
        Command::new("/usr/bin/python3").args(["-c", "import sys; print(sys.hexversion)"]),
    );
    let version: u64 = version.trim().parse().unwrap();
    for (minor, notice) in [(99, "this is Python 3.99"), (12, "an unusual build of Python 3.12")] {
        let mut bytes = fs::read("/usr/bin/python3").unwrap();
        let words = bytes.as_chunks_mut().0.iter_mut();
        words.filter(|word| **word == version.to_le_bytes()).for_each(|word| word[2] = minor);
        let directory = tempfile::tempdir().unwrap();
        let (image, program) = (directory.path().join("image"), directory.path().join("python3"));
        // Written by another process, since a child forked meanwhile would keep it open for writing.
        fs::write(&image, bytes).unwrap();
        stdout_of(Command::new("install").args([&image, &program]));

        let mut subject = Subject::start(&mut Python { program }.subject("frames.py"));
        let trace = Trace::attach(subject.pid(), &DETAIL);
        subject.step();
        let books = trace.stop().books();
        books.assert_exact();
        assert!(books["notices"].to_string().contains(notice), "{}", books["notices"]);
        assert!(books.total("malloc.bytes") > 80 * MIB);
        assert_eq!(list(&books["sites"]).iter().flat_map(python_frames).count(), 0);
    }
}

/// Checks each site that `storm.py` still holds a block of, and returns how many there are.
#[track_caller]
fn kept_by_storm(books: &Books) -> usize {
    let mut kept = 0;
    for site in list(&books["sites"]) {
        let Some(frame) = python_frames(site).next() else { continue };
        let Some(name) = frame["function"].as_str().and_then(|it| it.strip_prefix("f_")) else {
            continue;
        };
        let n: u64 = name.parse().unwrap();
        assert_eq!(
            (&frame["file"], &frame["line"]),
            (&json!(format!("<storm-{n}>")), &json!(2 + n % 7))
        );
        let malloc = &site["malloc"];
        assert_eq!(number(&malloc["allocated_bytes"]) % (1000 + n), 0, "{site}");
        kept += usize::from(number(&malloc["bytes"]) != 0);
    }
    kept
}

#[test]
fn code_that_reuses_addresses_is_never_misnamed() {
    for python in Python::all() {
        let mut subject = Subject::start(python.subject("storm.py").args(["0", "1001"]));
        let trace = Trace::attach(subject.pid(), &DETAIL);
        subject.step();
        assert_eq!(kept_by_storm(&trace.stop().books()), 2, "{python:?}");
    }
}

/// Waits until no thread of the tracer has anything to do, so that no event is lost for want of CPU.
fn wait_until_idle(pid: u32) {
    let is_asleep = |task: fs::DirEntry| {
        let stat = fs::read_to_string(task.path().join("stat")).unwrap_or_default();
        !stat.contains(") R ") && !stat.contains(") D ")
    };
    let all_sleep = || fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().all(is_asleep);
    eventually("the tracer to catch up", || (all_sleep() && all_sleep()).then_some(()));
}

#[test]
fn a_storm_of_code_fills_no_table_and_does_not_grow_the_tracer() {
    let mut subject = Subject::start(Python::system().subject("storm.py").args(["0", "250"]));
    let trace = Trace::attach(subject.pid(), &["--level", "detail", "--max-sites", "10000"]);
    // Each half makes at least 15,000 functions.
    let mut resident_after_half = || {
        let end = Instant::now() + Duration::from_secs(storm_seconds() / 2);
        for _ in (0..).take_while(|&step| step < 60 || Instant::now() < end) {
            subject.step();
            wait_until_idle(trace.process.pid());
        }
        proc_bytes(trace.process.pid(), "status", "RssAnon")
    };
    let (warm, later) = (resident_after_half(), resident_after_half());
    println!("{} functions, the tracer at {warm} and {later} bytes", subject.at);
    assert!(later < warm + 6 * MIB, "from {warm} to {later}");
    let books = trace.stop().books();
    books.assert_exact();
    assert_eq!(kept_by_storm(&books), subject.at.parse::<usize>().unwrap().div_ceil(1000).min(101));
    let sites = list(&books["sites"]);
    assert!(sites.iter().any(|it| it["label"] == "no stack: code that has since gone"));
    let allocated = sites.iter().map(|it| number(&it["malloc"]["allocated_bytes"]));
    assert_eq!(allocated.sum::<u64>(), books.total("malloc.allocated_bytes"));
}

#[test]
fn rules_match_functions_and_files_and_the_innermost_frame_decides() {
    let rules = tempfile::NamedTempFile::new().unwrap();
    let category = |name, rule| format!("[[category]]\nname = '{name}'\n{rule}\n");
    let text = [
        category("Cache", "functions = ['Cache.*', 'absent']"),
        category("Sorting", "functions = ['qsort*']"),
        category("Around qsort", "functions = ['sort']"),
        category("Loop", "libraries = ['base_events.py']"),
        category("Mapping", "libraries = ['frames.py']\nfunctions = ['map_pages']"),
    ];
    fs::write(&rules, text.concat()).unwrap();
    let mut subject = Subject::start(&mut Python::system().subject("frames.py"));
    let options = ["--level", "detail", "--rules", rules.path().to_str().unwrap()];
    let trace = Trace::attach(subject.pid(), &options);
    subject.step();
    let books = trace.stop().books();
    books.assert_balanced();
    let place = 40 * 200_000;
    assert_near("Cache", books.of("Cache", "malloc.bytes"), 2 * place, 0.1);
    assert_near("Sorting", books.of("Sorting", "malloc.bytes"), place, 0.1);
    assert_near("Loop", books.of("Loop", "malloc.bytes"), place, 0.1);
    assert!(books.of_or_zero("Around qsort", "malloc.bytes") < place / 100);
    assert_eq!(books.of("Mapping", "mmap.reserved"), 40 * 200_000u64.next_multiple_of(PAGE));
    let of_cache = list(&books["sites"]).iter().filter(|it| it["category"] == "Cache");
    let in_sites: u64 = of_cache.map(|it| number(&it["malloc"]["bytes"])).sum();
    assert_eq!(in_sites, books.of("Cache", "malloc.bytes"));
    let unmatched = list(&books["notices"]).iter().map(Value::to_string);
    let unmatched = Vec::from_iter(unmatched.filter(|it| it.contains("matches nothing")));
    assert!(matches!(&unmatched[..], [only] if only.contains("absent")), "{unmatched:?}");
}
