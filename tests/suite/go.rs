//! Go's frames and census, with `runtime.Callers`, `MemStats` and its own pprof as the oracles.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use nmt_trace_tests::{
    Books, MIB, Program, Report, Subject, Trace, assert_near, nmt_trace, stdout_of, target_dir,
};
use serde_json::Value;

/// Names a directory of further installations, each with a `bin/go`.
const MORE_GOS: &str = "NMT_TRACE_TEST_GOS";

#[derive(Clone, Debug)]
struct Build {
    go: PathBuf,
    cgo: bool,
    stripped: bool,
    mode: &'static str,
}

/// Each mode compiles the standard library anew, so each Go is given one.
fn builds() -> Vec<Build> {
    let more = env::var_os(MORE_GOS).map(|it| fs::read_dir(it).expect(MORE_GOS));
    let more = more.into_iter().flatten().map(|it| (it.unwrap().path().join("bin/go"), "pie"));
    let variants = |(go, mode): (PathBuf, _)| {
        [(true, false), (true, true), (false, true)].map(|(cgo, stripped)| Build {
            go: go.clone(),
            cgo,
            stripped,
            mode,
        })
    };
    [("go".into(), "exe")].into_iter().chain(more).flat_map(variants).collect()
}

impl Build {
    fn program(&self, source: &str, directory: &Path) -> PathBuf {
        let program = directory.join("subject");
        stdout_of(
            Command::new(&self.go)
                .current_dir(Program::source(source))
                .env("GOCACHE", target_dir().join("subjects/go/cache"))
                .envs([("CC", "gcc"), ("CGO_ENABLED", if self.cgo { "1" } else { "0" })])
                .args(["build", "-buildvcs=false", "-buildmode", self.mode, "-ldflags"])
                .args([if self.stripped { "-s -w" } else { "" }, "-o"])
                .arg(&program),
        );
        program
    }
}

fn list<'a>(value: &'a Value, field: &str) -> &'a [Value] {
    value[field].as_array().unwrap_or_else(|| panic!("no {field} in {value}"))
}

/// A stack's Go frames, as `main.go` and pprof write them.
fn go_frames(site: &Value) -> impl Iterator<Item = String> {
    let describe = |frame: &Value| {
        let [function, file] = ["function", "file"].map(|it| frame[it].as_str().unwrap());
        format!("{function} {file}:{}", frame["line"])
    };
    list(site, "stack").iter().filter(|it| it["language"] == "go").map(describe)
}

fn take_census(pid: u32) -> Report {
    let options = ["--format", "json", "--level", "maps", "--census", "--duration", "100ms"];
    let trace = Trace::spawn(nmt_trace().args(["--pid", &pid.to_string()]).args(options));
    trace.wait()
}

#[track_caller]
fn assert_stacks(build: &Build, books: &Books, truth: &str) {
    let truth: BTreeMap<String, u64> = serde_json::from_str(truth).unwrap();
    assert_eq!(truth.len(), if build.cgo { 7 } else { 3 });
    let is_own = |it: &String| it.starts_with("main.") && !it.starts_with("main._");
    let mut seen = BTreeMap::new();
    for site in list(books, "sites") {
        let stack = Vec::from_iter(go_frames(site).filter(is_own)).join("\n");
        let is_asked_for = site["category"] == "subject"
            && !go_frames(site).any(|it| it.starts_with("runtime.sys"));
        if is_asked_for && truth.contains_key(&stack) {
            assert_eq!(site["complete"], true, "{build:?}: {site}");
            *seen.entry(stack).or_default() += site["committed"].as_u64().unwrap();
        }
    }
    assert_eq!(seen, truth, "{build:?}: {}", books["sites"]);
}

#[test]
fn frames_equal_the_runtimes_own_in_cgo_and_mapping_stacks() {
    for build in builds() {
        let directory = tempfile::tempdir().unwrap();
        let mut command = Command::new(build.program("go", directory.path()));
        let mut subject = Subject::start(command.arg(directory.path().join("heap.pb.gz")));
        let trace = Trace::attach(subject.pid(), &["--level", "detail"]);
        let truth = subject.step().to_owned();
        subject.step();
        let books = trace.stop().books();
        assert_stacks(&build, &books, &truth);

        let has = |site: &Value, name| go_frames(site).any(|it| it.starts_with(name));
        let grows_heap = |it: &Value| has(it, "runtime.sysMap") && has(it, "main.fillHeap");
        assert!(list(&books, "sites").iter().any(grows_heap), "{build:?}: {}", books["sites"]);
        let mut frames = list(&books, "sites").iter().flat_map(|it| list(it, "stack"));
        assert!(frames.any(|it| it["function"] == "main.middle" && it["inlined"] == true));
    }
}

/// The bytes in use by stack, as `go tool pprof` reads them.
fn read_profile(file: &Path) -> BTreeMap<Vec<String>, u64> {
    let options = ["tool", "pprof", "-traces", "-lines", "-unit=B", "-sample_index=inuse_space"];
    let text = stdout_of(Command::new("go").args(options).arg("-symbolize=none").arg(file));
    let mut stacks = BTreeMap::new();
    for sample in text.split("-----------+").skip(1) {
        let mut lines = sample.lines().skip(1).filter(|it| !it.contains(" bytes: ")).peekable();
        let Some(first) = lines.peek() else { continue };
        let bytes: u64 = first.split_whitespace().next().unwrap().replace('B', "").parse().unwrap();
        // The first line begins with the bytes. The name of a generic function may hold spaces.
        let frame = |(index, line): (usize, &str)| {
            let words = line.trim_end_matches(" (inline)").split_whitespace();
            Vec::from_iter(words.skip((index == 0).into())).join(" ")
        };
        *stacks.entry(comparable(lines.enumerate().map(frame))).or_default() += bytes;
    }
    stacks.retain(|_, bytes| *bytes != 0);
    stacks
}

/// pprof leaves out some of the runtime's own frames. It also gives each function one file, which is
/// wrong for a package's `init`, whose lines come from all its files.
fn comparable(frames: impl Iterator<Item = String>) -> Vec<String> {
    let is_runtime = |it: &str| it.starts_with("runtime.") || it.starts_with("internal/runtime");
    let without_init_file =
        |frame: String| match (frame.split_once(".init "), frame.rsplit_once(':')) {
            (Some((package, _)), Some((_, line))) => format!("{package}.init {line}"),
            _ => frame,
        };
    frames.filter(|it| !is_runtime(it)).map(without_init_file).collect()
}

#[test]
fn the_census_equals_the_runtimes_figures_and_its_heap_profile() {
    for build in builds().into_iter().filter(|it| it.stripped) {
        let directory = tempfile::tempdir().unwrap();
        let profile = directory.path().join("heap.pb.gz");
        let mut subject =
            Subject::start(Command::new(build.program("go", directory.path())).arg(&profile));
        subject.step();
        let [used, objects]: [u64; 2] = serde_json::from_str(subject.step()).unwrap();
        let report = take_census(subject.pid());
        let census = report.books()["census"].clone();
        assert_eq!(census["complete"], true, "{build:?}: {}", census["notes"]);

        let heap = list(&census, "heaps").iter().find(|it| it["kind"] == "go").unwrap();
        assert_near("used", heap["used"].as_u64().unwrap(), used, 0.01);
        assert_near("blocks", heap["blocks"].as_u64().unwrap(), objects, 0.01);
        let orders = list(&census, "classes").iter().find(|it| it["size"] == 48).unwrap();
        assert_near("orders", orders["count"].as_u64().unwrap(), 400_000, 0.01);

        let mut seen = BTreeMap::new();
        for site in list(&census, "sites") {
            let stack = comparable(go_frames(site));
            *seen.entry(stack).or_default() += site["bytes"].as_u64().unwrap();
        }
        let truth = read_profile(&profile);
        assert!(truth.values().sum::<u64>() > 30 * MIB, "{truth:?}");
        assert_eq!(seen, truth, "{build:?}");
        let brief = report.text(&["--brief"]);
        assert!(brief.contains("allocated by main.newOrder (main.go:67)"), "{brief}");
        assert!(census["unnamed"].as_u64().unwrap() < used / 2, "{build:?}: {}", census["unnamed"]);
    }
}

#[test]
fn a_program_without_a_profile_has_its_heap_read_and_is_told_how_to_get_one() {
    let directory = tempfile::tempdir().unwrap();
    let build = Build { go: "go".into(), cgo: false, stripped: true, mode: "exe" };
    let subject = Subject::start(&mut Command::new(build.program("go/plain", directory.path())));
    let census = take_census(subject.pid()).books()["census"].clone();
    assert_near("used", list(&census, "heaps")[0]["used"].as_u64().unwrap(), 64 * MIB, 0.02);
    assert!(census["sites"].is_null(), "{census}");
    assert!(census["notes"].to_string().contains("runtime/pprof"), "{census}");
}

#[test]
fn an_unknown_version_gives_native_frames_and_a_notice() {
    let mut subject = Subject::start(&mut Program::new("future_runtimes.c").command());
    let trace = Trace::attach(subject.pid(), &["--level", "detail", "--census"]);
    subject.step();
    let books = trace.stop().books();
    assert!(books["notices"].to_string().contains("is not read as Go"), "{}", books["notices"]);
    let notes = books["census"]["notes"].to_string();
    assert!(notes.contains("this version of Go cannot be read"), "{notes}");
    let site = list(&books, "sites").iter().find(|it| it["committed"] == 100_000).unwrap();
    assert_eq!((&site["stack"][0]["function"], go_frames(site).count()), (&"main".into(), 0));
}
