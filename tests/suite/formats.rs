//! Profiles in `go tool pprof`, and flame graphs in Chromium.

use std::path::Path;
use std::process::Command;

use nmt_trace_tests::{Browser, Program, Trace, render_to, sample_snapshot, stdout_of};

const HOSTILE: &str = "<script>document.title='run'</script><img src=x onerror=alert(1)>";

fn pprof(profile: &Path, options: &[&str]) -> String {
    stdout_of(Command::new("go").args(["tool", "pprof"]).args(options).arg(profile))
}

#[test]
fn pprof_totals_equal_the_reports() {
    let directory = tempfile::tempdir().unwrap();
    let script = format!(".read {}", Program::source("workload.sql").display());
    let report =
        Trace::launch(&["--level", "detail"], Command::new("sqlite3").args([":memory:", &script]));
    let books = report.books();
    let profile = render_to(directory.path(), "heap.pb.gz", &[report.json.to_string()]);
    for (sample, figure, unit) in [
        ("inuse_space", "malloc.bytes", "B"),
        ("inuse_objects", "malloc.count", ""),
        ("alloc_space", "malloc.allocated_bytes", "B"),
        ("alloc_objects", "malloc.allocations", ""),
    ] {
        let top = pprof(&profile, &["-top", "-unit=B", &format!("-sample_index={sample}")]);
        let expected = books.total(figure);
        let top = if unit.is_empty() { top.replace("B total", " total") } else { top };
        assert!(
            expected > 0 && top.contains(&format!(" of {expected}{unit} total")),
            "{expected}: {top}"
        );
    }
    assert!(pprof(&profile, &["-top"]).starts_with("File: sqlite3\n"));
    let focused =
        ["-top", "-unit=B", "-nodefraction=0", "-alloc_space", "-tagfocus=category=libsqlite3"];
    let expected = books.of("libsqlite3.so.0", "malloc.allocated_bytes");
    let top = pprof(&profile, &focused);
    assert!(
        top.contains(&format!("accounting for {expected}B")) && top.contains("sqlite3_step"),
        "{top}"
    );
}

#[test]
fn pprof_reads_inlined_frames_and_lines() {
    let directory = tempfile::tempdir().unwrap();
    let profile = render_to(directory.path(), "heap.pprof", &[sample_snapshot().to_string()]);
    let traces = pprof(&profile, &["-traces", "-lines"]);
    let words = Vec::from_iter(traces.split_whitespace()).join(" ");
    assert!(
        words.contains("20MB deflateInit2_ open_stream gzip.c:12 (inline) respond http.c:88 main"),
        "{traces}"
    );
}

/// The sample, with a function named in markup that holds a twentieth of the memory.
fn hostile_snapshot(bytes: u64) -> String {
    let mut snapshot = sample_snapshot();
    let process = &mut snapshot["processes"][0];
    process["comm"] = HOSTILE.into();
    process["sites"][2]["stack"][0]["function"] = HOSTILE.into();
    process["sites"][2]["malloc"]["bytes"] = bytes.into();
    snapshot.to_string()
}

#[test]
fn the_svg_flame_graph_loads_cleanly_and_keeps_names_as_text() {
    let (directory, mut browser) = (tempfile::tempdir().unwrap(), Browser::start());
    browser.open(&render_to(directory.path(), "flame.svg", &[hostile_snapshot(1 << 20)]));
    let titles = browser
        .evaluate("[...document.querySelectorAll('#frames title')].map(t => t.textContent).join()");
    assert!(titles.as_str().unwrap().contains(&format!("{HOSTILE} (1,048,576 bytes")), "{titles}");
    assert!(browser.complaints.is_empty(), "{:?}", browser.complaints);
}
