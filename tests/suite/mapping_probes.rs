//! The probes on the mmap lock work out each call's result. The system call tracepoints are told it.

use std::collections::BTreeMap;

use nmt_trace_tests::{Books, MIB, PAGE, Program, Subject, Trace, mapping_case, nmt_trace};

const AT_TRACEPOINTS: [&str; 4] = ["--level", "maps", "--syscall-probes", "tracepoints"];

/// At the mmap lock, even on a kernel where that is not the default.
fn watch_the_lock(pid: u32) -> Trace {
    let options = ["--format", "json", "--interval", "100ms", "--level", "maps", "--pid"];
    Trace::start(nmt_trace().env("NMT_TRACE_MMAP_LOCK", "1").args(options).arg(pid.to_string()))
}

fn figures(books: &Books, fields: &[&str]) -> BTreeMap<String, Vec<u64>> {
    let names = books.categories().iter().map(|it| it["name"].as_str().unwrap());
    let of = |name| fields.iter().map(|field| books.of(name, field)).collect();
    names.map(|name| (name.into(), of(name))).collect()
}

#[test]
fn the_mmap_lock_gives_the_figures_of_the_tracepoints() {
    let mapper = Program::new("mapper.c").library("libfirst.so").build();
    for seed in ["1", "2"] {
        let mut command = Program::new("random_mappings.c").command();
        let mut subject = Subject::start(command.arg(seed).arg(&mapper));
        let mut traces =
            [watch_the_lock(subject.pid()), Trace::watch(subject.pid(), &AT_TRACEPOINTS)];
        while subject.at != "together" {
            subject.step();
            let [ours, theirs] = traces.each_mut().map(|trace| trace.now().books());
            assert_eq!([ours.lost(), theirs.lost()], [0; 2], "{} {}", ours["lost"], theirs["lost"]);
            ours.assert_balanced();
            // The two kinds of probe may order two threads' calls differently, and so their peaks.
            let fields = ["mmap.reserved", "mmap.committed", "mmap.peak_committed"];
            let fields = if subject.at == "together" { &fields[..2] } else { &fields };
            assert_eq!(figures(&ours, fields), figures(&theirs, fields), "{seed}, {}", subject.at);
            for name in ["random_mappings", "libfirst.so", "Shared Memory"] {
                assert!(ours.of(name, "mmap.committed") > 0, "{name}");
            }
        }
    }
}

#[test]
fn a_segment_has_its_length_while_another_thread_changes_mappings() {
    let mut subject = mapping_case("contended_segments");
    let trace = Trace::attach(subject.pid(), &AT_TRACEPOINTS);
    subject.step();
    let books = trace.stop().books();
    let figures = ["mmap.committed", "mmap.peak_committed"].map(|it| books.of("Shared Memory", it));
    assert_eq!((figures, books.lost()), ([10 * MIB, 109 * MIB], 0), "{}", books["lost"]);
}

/// A loss is allowed: before Linux 6.12 the refused mmap leaves a hole, which only /proc shows.
#[test]
fn a_commit_that_is_refused_after_a_split_leaves_no_peak() {
    let mut subject = mapping_case("commit_too_much");
    let traces = [watch_the_lock(subject.pid()), Trace::watch(subject.pid(), &AT_TRACEPOINTS)];
    let granted = subject.step().parse().unwrap();
    for mut trace in traces {
        let books = trace.now().books();
        let figures =
            ["reserved", "mmap.peak_committed"].map(|it| books.of_or_zero("mapping_cases", it));
        assert_eq!(figures, [0, granted]);
        books.assert_balanced();
    }
}

#[test]
fn an_mprotect_that_fails_at_a_hole_counts_as_far_as_it_got() {
    let mut subject = mapping_case("half_protected");
    let mut trace = watch_the_lock(subject.pid());
    subject.step();
    let books = trace.now().books();
    let pages = ["reserved", "committed"].map(|field| books.of("mapping_cases", field) / PAGE);
    assert_eq!(pages, [29, 10]);
    books.assert_balanced();
}

/// Whether a tracer with these options has a program on the tracepoint that every system call passes.
fn hooks_every_call(options: &[&str]) -> bool {
    let subject = Subject::start(Program::new("stress.c").command().args(["null_syscalls", "1"]));
    let trace = Trace::attach(subject.pid(), &[&["--level", "maps"], options].concat());
    let descriptors = std::fs::read_dir(format!("/proc/{}/fdinfo", trace.process.pid())).unwrap();
    let mut texts = descriptors.flat_map(|it| std::fs::read_to_string(it.unwrap().path()));
    texts.any(|text| text.lines().any(|line| line == "tp_name:\tsys_enter"))
}

#[test]
fn other_system_calls_are_left_alone_unless_page_faults_take_the_mmap_lock() {
    let types = std::fs::read("/sys/kernel/btf/vmlinux").unwrap();
    let faults_lock_one_mapping = String::from_utf8_lossy(&types).contains("\0vm_lock_seq\0");
    assert_eq!(hooks_every_call(&[]), !faults_lock_one_mapping);
    assert!(hooks_every_call(&["--syscall-probes", "tracepoints"]));
}
