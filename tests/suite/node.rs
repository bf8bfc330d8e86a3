//! JavaScript frames, with `Error.stack` as the oracle, and V8's heap in a census.

use std::collections::BTreeMap;
use std::fs;

use nmt_trace_tests::{
    Books, MIB, Node, Program, Service, Subject, Trace, eventually, proc_bytes, storm_seconds,
};
use serde_json::Value;

const DETAIL: [&str; 2] = ["--level", "detail"];
/// Every buffer is far larger than this, so all are recorded. V8's thousands of sites of small blocks
/// mostly are not; on a busy machine their stacks could fill the event buffer.
const LARGE_BLOCKS: [&str; 4] = ["--level", "detail", "--sample-bytes", "1K"];
/// On a busy machine, one could free dead code before the tracer has had its turn to name it.
const NO_FULL_COLLECTION: [&str; 2] = ["--no-memory-reducer", "--initial-old-space-size=512"];

fn sites(books: &Books) -> impl Iterator<Item = &Value> {
    books["sites"].as_array().unwrap().iter()
}

fn frames(site: &Value) -> &[Value] {
    site["stack"].as_array().unwrap()
}

fn javascript(site: &Value) -> impl Iterator<Item = &Value> {
    frames(site).iter().filter(|it| it["language"] == "javascript")
}

fn function(frame: &Value) -> &str {
    frame["function"].as_str().unwrap_or("")
}

/// As `subject.js` writes it.
fn describe(frame: &Value) -> String {
    format!("{} {}:{}", function(frame), frame["file"].as_str().unwrap_or(""), frame["line"])
}

/// Whether the site makes the bytes of an `ArrayBuffer`, rather than V8's record of one.
fn makes_buffers(site: &Value) -> bool {
    let through = |name| frames(site).iter().take(8).any(|it| function(it).contains(name));
    match site["kind"].as_str().unwrap() {
        "malloc" => site["category"] != "Allocator" && through("ArrayBufferAllocator::Allocate"),
        _ => through("BackingStore::TryAllocateAndPartiallyCommitMemory"),
    }
}

/// Every stack that the subject took must have just those bytes, in one site.
#[track_caller]
fn assert_stacks(node: &Node, books: &Books, truth: &str) {
    assert_eq!(books.lost(), 0, "{node:?}: {}", books["lost"]);
    let truth: BTreeMap<String, u64> = serde_json::from_str(truth).unwrap();
    let mut seen: BTreeMap<String, u64> = BTreeMap::new();
    for site in sites(books).filter(|it| makes_buffers(it)) {
        assert_eq!(site["complete"], true, "{node:?}: {site}");
        let stack = Vec::from_iter(javascript(site).map(describe)).join("\n");
        *seen.entry(stack).or_default() += site["committed"].as_u64().unwrap();
    }
    assert!(truth.len() > 2, "{node:?}: {truth:?}");
    let others = Vec::from_iter(seen.iter().filter(|it| *it.1 > 9999 && !truth.contains_key(it.0)));
    for (stack, bytes) in &truth {
        assert_eq!(seen.get(stack), Some(bytes), "{node:?}: {stack:?} is not in {others:#?}");
    }
}

#[test]
fn frames_equal_the_error_stacks_for_every_shape_of_code_and_hold_no_source() {
    for node in Node::all() {
        let mut subject = Subject::start(&mut node.subject_with(&NO_FULL_COLLECTION, "shapes.js"));
        let trace = Trace::attach(subject.pid(), &LARGE_BLOCKS);
        subject.step();
        let report = trace.stop();
        let books = report.books();
        assert_stacks(&node, &books, &subject.at);
        assert!(!report.stdout.contains("a secret") && !report.stderr.contains("a secret"));

        // `JSON.parse` is native code between two JavaScript functions.
        let is_parser = |frame: &Value| function(frame).contains("JsonParse");
        let revives =
            sites(&books).find(|it| makes_buffers(it) && frames(it).iter().any(is_parser));
        let (inside, outside) = frames(revives.unwrap())
            .split_at(frames(revives.unwrap()).iter().position(is_parser).unwrap());
        assert!(inside.iter().any(|it| function(it) == "keep"), "{node:?}: {inside:?}");
        assert!(outside.iter().any(|it| function(it) == "everyShape"), "{node:?}: {outside:?}");
    }
}

#[test]
fn frames_equal_the_error_stacks_while_compiled_inlined_and_deoptimised() {
    for node in Node::all() {
        let mut subject = Subject::start(&mut node.subject_with(&NO_FULL_COLLECTION, "tiers.js"));
        let trace = Trace::attach(subject.pid(), &LARGE_BLOCKS);
        subject.step();
        let books = trace.stop().books();
        assert_stacks(&node, &books, &subject.at);
        let mut calls = sites(&books).filter(|it| makes_buffers(it)).flat_map(javascript);
        assert!(calls.any(|it| function(it) == "inner" && it["inlined"] == true), "{node:?}");

        let is_hot = |site: &&Value| javascript(site).any(|it| function(it) == "hotLoop");
        let hot = Vec::from_iter(sites(&books).filter(|it| makes_buffers(it)).filter(is_hot));
        assert_eq!(hot.len(), 1, "{node:?}: recompiling has split a site: {hot:?}");
    }
}

#[test]
fn an_addons_blocks_are_one_site_however_v8_comes_to_call_it() {
    let addon = Program::new("node/addon.c").library("addon.node").build();
    for node in Node::all() {
        let mut subject = Subject::start(node.subject("pairs.js").arg("10000").arg(&addon));
        let trace = Trace::attach(subject.pid(), &DETAIL);
        for _ in 0..3 {
            subject.step();
        }
        let books = trace.stop().books();
        let own = sites(&books).filter(|it| it["category"] == "addon.node");
        let own =
            own.map(|it| (it["malloc"]["allocations"].as_u64().unwrap(), javascript(it).count()));
        let own = Vec::from_iter(own);
        assert_eq!(own.iter().map(|it| it.0).sum::<u64>(), 30_000, "{node:?}: {own:?}");
        // A probe cannot read a page while the kernel moves it, so a few stacks may lack a frame.
        let whole = Vec::from_iter(own.iter().filter(|it| it.1 >= 30));
        assert!(matches!(whole[..], [(29_900.., 30)]), "{node:?}: {own:?}");
    }
}

#[test]
fn names_outlast_the_process() {
    for node in Node::all() {
        let books = Trace::launch(&LARGE_BLOCKS, &node.subject("brief.js")).books();
        assert_eq!(books["exited"], true);
        let last =
            sites(&books).find(|it| it["malloc"]["peak_bytes"] == 3_000_000 && makes_buffers(it));
        let frame = javascript(last.unwrap()).next().map(describe);
        let file = Program::source("node/brief.js");
        assert_eq!(frame, Some(format!("lastWords {}:5", file.display())), "{node:?}: {last:?}");
    }
}

#[test]
fn a_storm_of_eval_gives_no_wrong_name_and_does_not_grow_the_tracer() {
    const STEPS: usize = 4;
    let seconds = storm_seconds() / STEPS as u64;
    for node in Node::all() {
        let mut subject = Subject::start(node.subject("storm.js").arg(seconds.to_string()));
        let trace = Trace::attach(subject.pid(), &["--level", "detail", "--max-sites", "16384"]);
        let resident = [(); STEPS].map(|()| {
            subject.step();
            proc_bytes(trace.process.pid(), "status", "RssAnon")
        });
        let books = trace.stop().books();
        let (mut named, mut all) = (0, 0);
        for site in sites(&books).filter(|it| makes_buffers(it) && it["malloc"]["allocations"] == 1)
        {
            all += 1;
            let Some(frame) = javascript(site).next() else { continue };
            let Some(number) = function(frame).strip_prefix("made_") else { continue };
            let number: u64 = number.parse().unwrap();
            assert_eq!(
                site["malloc"]["allocated_bytes"],
                20_000 + number % 9973,
                "{node:?}: {site}"
            );
            assert!(frame["line"].as_u64().is_none_or(|it| it == 2 + number % 50), "{site}");
            named += 1;
        }
        println!("{node:?}: {} made, {named} of {all} sites named, {resident:?}", subject.at);
        // Only the last 20 are sure to outlive the tracer's reading.
        assert!(named >= 20, "{node:?}: {named} of {all}");
        assert!(resident[3] < resident[1] + 48 * MIB, "{node:?}: {resident:?}");
        assert!(subject.finish().success());
    }
}

#[test]
fn a_server_that_is_attached_late_names_the_function_that_keeps_buffers() {
    let service = Service { file: "server.js", case: "uploads" };
    let mut subject = service.start(500);
    let trace = Trace::attach(subject.pid(), &LARGE_BLOCKS);
    // Both ends of each upload are in the process, so it reads all that it writes.
    let read = |pid| {
        let counters = fs::read_to_string(format!("/proc/{pid}/io")).unwrap();
        counters.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    };
    let before = read(subject.pid());
    subject.resume();
    eventually("a hundred uploads", || (read(subject.pid()) > before + 2 * MIB).then_some(()));
    let books = trace.stop().books();

    let file = Program::source("verdicts/server.js");
    let culprit = format!("rememberUpload {}:{}", file.display(), service.culprit_line());
    let is_culprit = |site: &&Value| javascript(site).any(|it| describe(it) == culprit);
    let sum = |figure: &str| -> u64 {
        let own = sites(&books).filter(|it| makes_buffers(it)).filter(is_culprit);
        own.filter_map(|it| it["malloc"][figure].as_u64()).sum()
    };
    assert!(sum("count") >= 50 && sum("count") == sum("allocations"), "{}", sum("count"));
    assert_eq!(sum("bytes"), 20_000 * sum("count"));
}

#[test]
fn an_unknown_version_gives_native_frames_and_a_notice() {
    let mut subject = Subject::start(&mut Program::new("future_runtimes.c").command());
    let trace = Trace::attach(subject.pid(), &["--level", "detail", "--census"]);
    subject.step();
    let books = trace.stop().books();
    let notice = "V8 99.1 is not read, as only those of Node 20, 22 and 24 are known.";
    assert!(books["notices"].to_string().contains(notice), "{}", books["notices"]);
    assert!(books["census"]["notes"].to_string().contains(notice), "{}", books["census"]);
    let site = sites(&books).find(|it| it["committed"] == 100_000).unwrap();
    assert_eq!(function(&frames(site)[0]), "main");
}

#[test]
fn the_census_labels_the_heap_with_the_size_that_v8_gives_it() {
    for node in Node::all() {
        // Otherwise pages that V8 no longer counts may be waiting for a thread to unmap them.
        let mut command = node.subject_with(&["--single-threaded-gc"], "heap.js");
        let mut subject = Subject::start(&mut command);
        let report = Trace::attach(subject.pid(), &["--level", "maps", "--census"]).stop();
        let census = &report.books()["census"];
        let heap = census["heaps"].as_array().unwrap().iter().find(|it| it["kind"] == "v8");
        let resident = heap.unwrap()["resident"].as_u64().unwrap();
        // Printing the first reading can start a collection, so the census lies between two.
        let touched = |line: &str| line.parse::<u64>().unwrap();
        let (before, after) = (touched(&subject.at), touched(subject.step()));
        let range = before.min(after) / 100 * 97..=before.max(after) / 100 * 103;
        assert!(range.contains(&resident), "{node:?}: {resident} is not in {range:?}");
        assert!(!report.stdout.contains("a secret"));
    }
}
