//! Our report beside the JVM's own.

use nmt_trace_tests::{Books, Jdk, NmtReport, PAGE, Report, Subject, Trace, nmt_trace};

use crate::*;

const WORK: &str = "classes=2000,threads=8,direct=20,heap=20,garbage=64";
const NMT: &str = "Native Memory Tracking";
const SLACK: i64 = 64 << 10;

/// Figures that we read from the JVM or from its mappings, and that must be jcmd's to the byte.
const EXACT: [(&str, &str); 18] = [
    ("Java Heap", "mmap reserved"),
    ("Java Heap", "mmap committed"),
    ("Code", "mmap reserved"),
    ("Code", "mmap committed"),
    ("Class", "classes #"),
    ("Class", "instance classes #"),
    ("Class", "array classes #"),
    ("Class", "mmap reserved"),
    ("Class", "mmap committed"),
    ("Class", "Metadata reserved"),
    ("Class", "Metadata committed"),
    ("Class", "Metadata used"),
    ("Class", "Class space reserved"),
    ("Class", "Class space committed"),
    ("Class", "Class space used"),
    ("Metaspace", "mmap reserved"),
    ("Metaspace", "mmap committed"),
    ("Shared class space", "mmap committed"),
];

/// A snapshot and jcmd's report of one moment. The compilers work on after a step, and jcmd itself
/// starts a thread, so it asks until the JVM says the same before and after.
fn at_rest(jdk: &Jdk, pid: u32, trace: &mut Trace) -> (Report, NmtReport) {
    let committed = |report: &NmtReport| {
        report.names().map(|name| report.or_zero(name, "committed") / 4096).collect::<Vec<_>>()
    };
    let mut before = jdk.jcmd(pid);
    nmt_trace_tests::eventually("the JVM to rest", || {
        let (ours, after) = (trace.now(), jdk.jcmd(pid));
        let before = std::mem::replace(&mut before, NmtReport::parse(&after.text));
        (committed(&before) == committed(&after)).then_some((ours, after))
    })
}

#[track_caller]
fn assert_same_regions(jdk: &Jdk, ours: &NmtReport, jcmd: &NmtReport) {
    let both = format!("JDK {}\n{}\n{}", jdk.version, ours.text, jcmd.text);
    let threads = [("Thread", "threads #")].into_iter().filter(|_| jdk.version > 8);
    let mut compared = 0;
    for (category, name) in EXACT.into_iter().chain(threads) {
        if let Some(mut theirs) = jcmd.figure(category, name) {
            // The archive's first page is a guard, which NMT still counts after its access is removed.
            if category == "Shared class space" && jdk.version >= 25 {
                theirs.value -= PAGE as i64;
            }
            assert_eq!(ours.figure(category, name), Some(theirs), "{name} of {category}, {both}");
            compared += 1;
        }
    }
    assert!(compared >= if jdk.version == 8 { 7 } else { 16 }, "{compared} figures, {both}");
}

#[test]
fn attached_figures_are_jcmds() {
    for (jdk, collector) in setups() {
        let mut subject = Subject::start(&mut jdk.subject(&[NMT_ON, collector], &["idle", WORK]));
        let mut trace = Trace::watch(subject.pid(), &[]);
        let (first, jcmd_first) = at_rest(jdk, subject.pid(), &mut trace);
        subject.step();
        let (last, jcmd) = at_rest(jdk, subject.pid(), &mut trace);
        let (ours_first, ours) = (text("report", &[&first]), text("report", &[&last]));
        last.books().assert_exact();
        last.books().assert_sums();
        assert_same_regions(jdk, &ours, &jcmd);

        let mut worst = (0, String::new());
        for tag in jcmd.names().filter(|&tag| tag != NMT) {
            for kind in ["malloc", "arena"] {
                let growth = |first: &NmtReport, last: &NmtReport| {
                    last.or_zero(tag, kind) - first.or_zero(tag, kind)
                };
                let (mine, theirs) = (growth(&ours_first, &ours), growth(&jcmd_first, &jcmd));
                let what = format!("{kind} of {tag} grew by {mine}, and by {theirs} for jcmd");
                // Every 5 s the JVM frees its pool of chunks, of which we never saw the older ones.
                let older = jcmd_first.or_zero(tag, kind) - ours_first.or_zero(tag, kind);
                let pooled = if tag == "Arena Chunk" { older } else { 0 };
                let allowed = (theirs.abs() / 100).max(SLACK);
                let near = (-allowed..=allowed + pooled).contains(&(mine - theirs));
                assert!(near, "JDK {} {collector}: {what}", jdk.version);
                if tag == "Arena Chunk" && kind == "malloc" {
                    println!("JDK {} {collector}: {what}", jdk.version);
                } else {
                    worst = worst.max(((mine - theirs).abs(), what));
                }
            }
        }
        println!("JDK {} {collector}: of the rest, at worst {}", jdk.version, worst.1);
        let in_order: Vec<_> =
            jcmd.names().filter(|tag| ours.names().any(|it| it == *tag)).collect();
        let in_order: Vec<_> = in_order.into_iter().filter(|&tag| tag != "Unknown").collect();
        assert_eq!(ours.names().filter(|it| in_order.contains(it)).collect::<Vec<_>>(), in_order);
    }
}

/// Launches the subject under the tracer, and returns the report at its exit.
fn launch(jdk: &Jdk, options: &[&str], meanwhile: impl FnOnce(u32)) -> Report {
    let output = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    let java = jdk.subject(options, &[WORK]);
    let mut tracer = nmt_trace();
    tracer.arg("-o").arg(output.path()).arg("--").arg(java.get_program()).args(java.get_args());
    let mut subject = Subject::start(&mut tracer);
    meanwhile(checkpoint(&subject).0);
    let status = subject.finish();
    assert!(status.success(), "{status}");
    let json = serde_json::from_slice(&std::fs::read(output.path()).unwrap()).unwrap();
    Report { json, stdout: String::new(), stderr: String::new(), status }
}

/// Committed bytes without the stacks, of which NMT counts only the pages in use.
fn without_stacks(report: &NmtReport, category: &str) -> i64 {
    report.or_zero(category, "committed") - report.or_zero(category, "stack committed")
}

#[test]
fn a_launched_jvm_has_its_memory_where_jcmd_has_it() {
    for (jdk, collector) in setups() {
        let mut jcmd = None;
        let report = launch(jdk, &[NMT_ON, collector], |pid| jcmd = Some(jdk.jcmd(pid)));
        let (ours, jcmd) = (text("report", &[&report]), jcmd.unwrap());
        report.books().assert_sums();
        let share = |left_out: &[&str]| {
            let tags = || jcmd.names().filter(|tag| !left_out.contains(tag));
            let same = tags().map(|tag| without_stacks(&jcmd, tag).min(without_stacks(&ours, tag)));
            same.sum::<i64>() as f64
                / tags().map(|tag| without_stacks(&jcmd, tag)).sum::<i64>() as f64
        };
        // The heap is so large that it could hide any error in the rest.
        let (all, native) = (share(&[NMT]), share(&[NMT, "Java Heap"]));
        println!("JDK {} {collector}: {all:.4} of all, {native:.4} without the heap", jdk.version);
        assert!(all >= 0.95 && native >= 0.9, "{}\n{}", ours.text, jcmd.text);
        for category in ["Java Heap", "GC", "Code"] {
            let [mine, theirs] = [&ours, &jcmd].map(|it| it.or_zero(category, "mmap committed"));
            assert!(
                mine <= theirs + theirs / 20 + SLACK,
                "{category}\n{}\n{}",
                ours.text,
                jcmd.text
            );
        }
    }
}

#[test]
fn a_twin_without_nmt_gives_the_same_picture() {
    // A fixed heap, and no compiler, whose timing would make any two runs differ.
    let options = [G1, "-Xms256m", "-Xint", NMT_ON];
    let twin = |options| launch(&Jdk::system(), options, |_| ()).books();
    let (on, off): (Books, Books) = (twin(&options), twin(&options[..3]));
    assert!(on.of(NMT, "committed") > 0 && off.of_or_zero(NMT, "committed") < 4096);
    for category in ["Java Heap", "Class", "Code", "GC", "Other", "Symbol", "Metaspace", "Module"] {
        let (on, off) = (on.of(category, "committed"), off.of(category, "committed"));
        assert!(on.abs_diff(off) <= (on / 100).max(SLACK as u64), "{category}: {on} and {off}");
    }
}

#[test]
fn counters_and_regions_need_no_probes() {
    let jdk = Jdk::system();
    let mut subject = Subject::start(&mut jdk.subject(&[NMT_ON, G1], &["idle", WORK]));
    let mut trace = Trace::watch(subject.pid(), &["--level", "maps"]);
    subject.step();
    let (report, jcmd) = at_rest(&jdk, subject.pid(), &mut trace);
    // At once, since the JVM gives pooled chunks back every few seconds.
    report.books().assert_balanced();
    assert_same_regions(&jdk, &text("report", &[&report]), &jcmd);
    assert_eq!(report.books()["malloc_state"], "untraced");
}
