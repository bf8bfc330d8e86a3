//! Java frames, with `StackWalker` as the oracle.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use nmt_trace_tests::{Books, Jdk, MIB, Subject, Trace, proc_bytes, storm_seconds};
use serde_json::Value;

use crate::*;

const DETAIL: [&str; 2] = ["--level", "detail"];

fn readable_jdks() -> impl Iterator<Item = &'static Jdk> {
    Jdk::all().iter().filter(|jdk| jdk.version >= 11)
}

fn sites(books: &Books) -> impl Iterator<Item = &Value> {
    books["sites"].as_array().unwrap().iter()
}

fn frames(site: &Value) -> &[Value] {
    site["stack"].as_array().unwrap()
}

fn function(frame: &Value) -> &str {
    frame["function"].as_str().unwrap_or("")
}

/// A site's Java frames as `Stacks.java` prints them, from the line that took the stack outwards.
fn java_stack(site: &Value) -> String {
    let is_callee =
        |frame: &&Value| !function(frame).starts_with("shop.") || frame["line"].is_null();
    let java = frames(site).iter().filter(|frame| frame["language"] == "java");
    let place = |frame: &Value| {
        let (file, line) = (frame["file"].as_str().unwrap_or("null"), frame["line"].as_u64());
        format!("{}@{file}:{}", function(frame), line.unwrap_or(0))
    };
    Vec::from_iter(java.skip_while(is_callee).map(place)).join(" ")
}

/// The sites of the three ways in which `Stacks.java` keeps memory.
fn keeping_sites(books: &Books) -> impl Iterator<Item = &Value> {
    let keeps = [
        "Java_shop_Stacks_malloc",
        "Java_shop_Stacks_mmap",
        "jdk.internal.misc.Unsafe.allocateMemory0",
    ];
    // A stripped libjvm's blocks have no tag.
    let is_kept = |site: &&Value| {
        ["libshop.so", "Other", "libjvm.so"].iter().any(|it| site["category"] == *it)
    };
    sites(books).filter(is_kept).filter(move |site| {
        frames(site).iter().take(3).any(|frame| keeps.contains(&function(frame)))
    })
}

/// Every stack that the subject took must be one site with just those bytes.
#[track_caller]
fn assert_stacks(what: &str, books: &Books, truth: &str) {
    let mut seen: BTreeMap<String, Vec<u64>> = BTreeMap::new();
    for site in keeping_sites(books) {
        assert_eq!(site["complete"], true, "{what}: {site}");
        seen.entry(java_stack(site)).or_default().push(site["committed"].as_u64().unwrap());
    }
    let truth = Vec::from_iter(truth.split(';').filter_map(|entry| entry.split_once(' ')));
    assert!(truth.len() > 20, "{what}: {truth:?}");
    for (bytes, stack) in truth {
        let bytes = vec![bytes.parse().unwrap()];
        assert_eq!(seen.get(stack), Some(&bytes), "{what}: {stack} is not in {seen:#?}");
    }
    books.assert_exact();
}

fn attach_to_stacks(jdk: &Jdk, options: &[&str]) -> Books {
    // Compiling in the foreground changes nothing but when, so each phase meets the code it is about.
    let mut subject = Subject::start(&mut jdk.shop(&[&["-Xbatch"], options].concat(), "Stacks"));
    let trace = Trace::attach(subject.pid(), &DETAIL);
    subject.step();
    let books = trace.stop().books();
    assert_stacks(&format!("JDK {} {options:?}", jdk.version), &books, &subject.at);
    books
}

#[test]
fn frames_need_no_symbols_in_libjvm() {
    let jdk = Jdk::system();
    let (mut subject, _directory) = start_stripped(&jdk, &jdk.shop(&["-Xbatch"], "Stacks"));
    let trace = Trace::attach(subject.pid(), &DETAIL);
    subject.step();
    let report = trace.stop();
    assert!(notices(&report).contains("stripped"), "{}", notices(&report));
    assert_stacks("stripped", &report.books(), &subject.at);
}

#[test]
fn frames_equal_the_stack_walkers_while_interpreted_compiled_and_deoptimised() {
    for jdk in readable_jdks() {
        let books = attach_to_stacks(jdk, &[]);
        let has_inlined = |site: &Value| {
            frames(site).iter().any(|it| it["language"] == "java" && it["inlined"] == true)
        };
        assert!(keeping_sites(&books).any(has_inlined), "JDK {} inlined nothing", jdk.version);

        let deoptimised = keeping_sites(&books).find(|site| site["committed"] == 1 << 20).unwrap();
        let mut names = frames(deoptimised).iter().map(function);
        for name in [
            "Java_shop_Stacks_malloc",
            "shop.Stacks.malloc",
            "shop.Stacks.calledBack",
            "JavaCalls::call_helper",
            "Java_shop_Stacks_callBack",
            "shop.Stacks.callBack",
            "shop.Stacks.assumesOneShape",
            "shop.Stacks.main",
            "JavaMain",
        ] {
            assert!(names.any(|it| it.starts_with(name)), "{name} is out of place: {deoptimised}");
        }
    }
}

#[test]
fn other_compilers_and_collectors_give_the_same_frames() {
    let newest = readable_jdks().max_by_key(|jdk| jdk.version).unwrap();
    attach_to_stacks(newest, &["-XX:TieredStopAtLevel=1", ZGC]);
    attach_to_stacks(&Jdk::system(), &["-XX:-TieredCompilation", "-Xshare:off", PARALLEL]);
}

#[test]
fn a_launched_jvm_has_its_frames_from_the_start_and_after_its_end() {
    // With an empty stdin the subject runs through its checkpoints, and exits at once after the last.
    let report = Trace::launch(&DETAIL, &Jdk::system().shop(&[], "Stacks"));
    let truth = report.stdout.lines().find(|line| line.contains("shop.Stacks.main")).unwrap();
    assert_stacks("launched", &report.books(), truth);
}

#[test]
fn a_late_attach_names_the_methods_that_keep_direct_buffers_and_inflaters() {
    let subject = Subject::start(&mut Jdk::system().shop(&[], "Gateway"));
    let options = [&DETAIL[..], &["--age-unit", "250ms"]].concat();
    let mut trace = Trace::watch(subject.pid(), &options);
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        let books = trace.now().books();
        let findings = books["findings"].as_array().unwrap().iter();
        let leaks = findings.filter(|it| it["kind"] == "leak").map(|it| function(&it["frame"]));
        let leaks = Vec::from_iter(leaks.take(2));
        if leaks == ["shop.Gateway.rememberBody", "shop.Gateway.rememberDecoder"] {
            break;
        }
        assert!(Instant::now() < deadline, "{}", books["findings"]);
    }
}

#[test]
fn a_storm_of_class_loaders_gives_no_wrong_name_and_no_growth() {
    const STEPS: u64 = 4;
    let seconds = storm_seconds();
    let options =
        ["-Xbatch", "-XX:CompileThresholdScaling=0.05", "-XX:TieredStopAtLevel=1", SERIAL];
    for jdk in readable_jdks() {
        let mut java = jdk.shop(&options, "Loaders");
        let mut subject = Subject::start(java.arg((seconds / STEPS).to_string()));
        let trace = Trace::attach(subject.pid(), &DETAIL);
        let resident = [(); STEPS as usize].map(|()| {
            subject.step();
            proc_bytes(trace.process.pid(), "status", "RssAnon")
        });
        let books = trace.stop().books();
        let (loaded, unloaded) = checkpoint(&subject);
        assert!(unloaded > u64::from(loaded) / 2, "{}", subject.at);
        assert!(subject.finish().success());
        books.assert_exact();

        let (mut all, mut named, mut stacks) = (0, 0, BTreeSet::new());
        for site in sites(&books).filter(|site| site["category"] == "libshop.so") {
            let figure = |name| site["malloc"][name].as_u64().unwrap();
            all += figure("allocations");
            let places = frames(site).iter().map(|it| (function(it), it["line"].as_u64()));
            let is_named = frames(site).iter().all(|it| it["module"] != "[unreadable Java frame]");
            assert!(!is_named || stacks.insert(Vec::from_iter(places)), "twice: {site}");
            let plugins = frames(site).iter().map(function);
            let plugins = plugins.filter_map(|it| it.strip_prefix("shop.Loaders$Plugin"));
            for (number, method) in plugins.map(|it| it.split_once('.').unwrap()) {
                let size = 1000 + number.parse::<u64>().unwrap() % 37;
                assert_eq!(figure("allocated_bytes"), size * figure("allocations"), "{site}");
                named += if method == "work" { figure("allocations") } else { 0 };
            }
        }
        assert_eq!(all, u64::from(loaded) * 30, "JDK {}", jdk.version);
        // Any other class may be gone before its name is read. Compiled code may be, too.
        let of_kept_classes = STEPS * 10 * 30;
        assert!(
            named >= of_kept_classes / 2,
            "JDK {}: {named} of {all} blocks have a name",
            jdk.version
        );
        println!("JDK {}: {loaded} classes, {named} of {all} named, {resident:?}", jdk.version);
        if seconds >= 60 {
            // Its bounded hash tables take minutes to double for the last time.
            assert!(resident[3] < resident[1] + 8 * MIB, "the tracer grew: {resident:?}");
        }
    }
}

#[test]
fn a_jdk_that_is_too_old_has_native_frames_and_a_notice() {
    for jdk in Jdk::all() {
        let mut subject = Subject::start(&mut jdk.subject(&[], &["direct=1", "direct=3"]));
        let trace = Trace::attach(subject.pid(), &DETAIL);
        subject.step();
        let report = trace.stop();
        let books = report.books();
        let site = sites(&books).find(|site| site["malloc"]["bytes"] == 3 << 20).unwrap();
        let has_java = frames(site).iter().any(|frame| frame["language"] == "java");
        let has_notice = notices(&report).contains("no Java frames");
        assert_eq!((has_java, has_notice), (jdk.version >= 11, jdk.version < 11), "{site}");
    }
}
