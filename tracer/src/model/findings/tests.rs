//! Made-up traces of 30 seconds, each a kind of program that is easy to misjudge.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::gate::{Gate, judge};
use super::*;
use crate::model::finding::FindingKind::{Leak, Retention, Spike, Unexplained};
use crate::model::site::{Frame, Site, SiteKind};
use crate::model::snapshot::{Category, Level, MallocState};
use crate::model::timeline::Recorder;
use crate::model::verdict::{FloorHistory, Floors};

pub(super) const MB: u64 = 1 << 20;
const SECONDS: u64 = 30;
const TICK: Duration = Duration::from_secs(1);

/// Each frame as `module function line`.
pub(super) fn site(frames: &[&str], block: u64, live: impl Fn(u64) -> u64) -> Site {
    let frame = |text: &&str| {
        let mut words = text.split(' ');
        let (module, function) = (words.next().unwrap().into(), words.next().map(String::from));
        let line = words.next().map(|line| line.parse().unwrap());
        Arc::new(Frame {
            module,
            function,
            line,
            file: line.map(|_| "a.c".into()),
            ..Frame::default()
        })
    };
    let mut floors = Floors::starting_at(0);
    (0..SECONDS).for_each(|second| floors.push(live(second), live(second + 1)));
    let judged = floors.judge(TICK, 0);
    let mut site = Site {
        stack: frames.iter().map(frame).collect(),
        verdict: Some(judged.verdict),
        leak_bytes_per_hour: judged.leak_bytes_per_hour,
        floors: Some(FloorHistory { floors, tick: TICK }),
        ..Site::default()
    };
    site.category = site.stack[0].module.clone();
    let malloc = &mut site.usage.malloc;
    (malloc.bytes, malloc.count) = (Some(live(SECONDS)), Some(live(SECONDS).div_ceil(block)));
    (malloc.allocated_bytes, malloc.allocations) = (malloc.bytes, malloc.count);
    malloc.peak_bytes = (0..=SECONDS).map(live).max();
    site
}

fn mapping(frames: &[&str], live: impl Fn(u64) -> u64) -> Site {
    let mut site = Site { kind: SiteKind::Mmap, ..site(frames, 1, live) };
    site.usage.mmap.committed = std::mem::take(&mut site.usage.malloc).bytes.unwrap();
    site
}

/// Attached late, with the resident size of each category over time.
pub(super) fn process(
    comm: &str,
    sites: Vec<Site>,
    resident: &[(&str, &dyn Fn(u64) -> u64)],
) -> Process {
    let mut recorder = Recorder::default();
    let sizes = |second| resident.iter().map(move |(name, size)| (*name, 20 * MB + size(second)));
    for second in 0..=SECONDS {
        recorder.record(Timestamp::from_second(second as i64).unwrap(), sizes(second));
        recorder.record_anonymous(sizes(second).map(|it| it.1).sum());
        recorder.record_resident(sizes(second));
    }
    let mut process = Process {
        comm: comm.into(),
        level: Level::Detail,
        late_attach: true,
        malloc_state: MallocState::Exact,
        timeline: Some(recorder.timeline()),
        ..Process::default()
    };
    for (name, bytes) in sizes(SECONDS) {
        let mut category = Category { name: name.into(), ..Category::default() };
        category.usage.mmap.resident = Some(bytes);
        process.categories.push(category);
    }
    let sum = |figure: fn(&Site) -> Option<u64>| Some(sites.iter().filter_map(figure).sum());
    process.total.usage.malloc.bytes = sum(|site| site.usage.malloc.bytes);
    process.total.usage.malloc.peak_bytes = sum(|site| site.usage.malloc.peak_bytes);
    Process { sites: Some(sites), ..process }
}

pub(super) fn rising(second: u64) -> u64 {
    second * MB
}

#[track_caller]
fn assert_finds(process: &Process, expected: &[(FindingKind, &str)]) {
    let found = find(process);
    let agrees = |(found, (kind, part)): (&Finding, &(FindingKind, &str))| {
        found.kind == *kind && format!("{} {:?}", found.text, found.evidence).contains(part)
    };
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(agrees), "{found:#?}");
}

#[test]
fn the_sites_of_one_library_call_are_one_finding_with_the_whole_rate_even_once_saved() {
    let streams =
        (1..=5).map(|line| site(&[&format!("libz.so.1 deflateInit2_ {line}")], MB, rising));
    let mut process = process("app", streams.collect(), &[("Allocator", &|t| 5 * rising(t))]);
    for _ in ["traced", "saved"] {
        assert_finds(&process, &[(Leak, "deflateInit2_")]);
        let found = find(&process).remove(0);
        assert_eq!((found.bytes, found.bytes_per_hour), (150 * MB, Some(5 * 3600 * MB)));
        process.sites.iter_mut().flatten().for_each(|site| site.floors = None);
    }
}

#[test]
fn a_leak_spread_over_stacks_that_each_rise_once_is_caught() {
    let once = |second| {
        let caller = format!("app caller{second}");
        site(&["app remember 7", &caller], 4096, |t| if t > second { MB } else { 0 })
    };
    let process = process("app", (0..SECONDS).map(once).collect(), &[("Allocator", &rising)]);
    assert_finds(&process, &[(Leak, "remember (a.c:7) kept 30.0MB")]);
}

#[test]
fn lines_that_build_one_object_are_joined_and_small_ones_are_summed() {
    let sites = vec![
        site(&["app open 7"], MB, rising),
        site(&["app open 8"], MB / 4, |t| rising(t) / 4),
        site(&["app log 20"], 100, |t| t * 1024),
        site(&["app count 30"], 100, |t| t * 1024),
    ];
    let process = process("app", sites, &[("Allocator", &|t| rising(t) * 5 / 4)]);
    assert_finds(&process, &[(Leak, "open (a.c:7) kept 37.5MB")]);
    assert_eq!(beside(&process, &find(&process)), ["2 small sites also rose, to 60.0KB in all."]);
}

#[test]
fn functions_that_call_each_other_are_one_cause_and_a_mere_caller_is_another() {
    let sites = vec![
        site(&["app copy_node", "app copy_list", "app prepare"], 4096, |t| 2 * rising(t)),
        site(&["app copy_list", "app copy_node", "app prepare"], 4096, rising),
        site(&["app prepare"], 4096, rising),
    ];
    let process = process("app", sites, &[("Allocator", &|t| 4 * rising(t))]);
    assert_finds(&process, &[(Leak, "copy_node (app) kept 90.0MB"), (Leak, "prepare")]);
}

#[test]
fn a_callee_is_part_of_the_object_only_if_it_is_called_from_the_same_line() {
    let with_call_at = |caller| {
        let task = site(&["app spawn 12", caller], 1024, |t| rising(t) / 4);
        let sites = vec![site(&["app handle 8"], 4096, rising), task];
        process("app", sites, &[("Allocator", &|t| rising(t) * 5 / 4)])
    };
    assert_finds(&with_call_at("app handle 8"), &[(Leak, "handle (a.c:8) kept 37.5MB")]);
    assert_finds(&with_call_at("app handle 9"), &[(Leak, "handle"), (Leak, "spawn")]);
}

#[test]
fn a_cache_that_replaces_older_entries_is_told_from_a_leak() {
    let cache = || site(&["app cache 1"], 4096, |t| 3 * rising(t) / 2);
    let level = process("app", vec![cache()], &[("Allocator", &|_| 0)]);
    assert_finds(&level, &[]);
    assert!(beside(&level, &[])[0].contains("cache (a.c:1) rose to 45.0MB"));
    // With no older block freed, it can only be filling holes in the heap.
    assert_finds(&Process { earlier_frees: Some(3), ..level }, &[(Leak, "cache")]);

    let both = vec![cache(), site(&["app leak 2"], 4096, rising)];
    assert_finds(&process("app", both, &[("Allocator", &rising)]), &[(Leak, "leak (a.c:2)")]);
}

#[test]
fn a_growing_python_heap_does_not_vouch_for_a_cache_of_blocks() {
    let sites = vec![
        site(&["libcache.so.1 put"], 4096, rising),
        mapping(&["python3.11 _PyObject_Malloc"], |t| rising(t) * 3 / 4),
    ];
    let sizes: [(&str, &dyn Fn(u64) -> u64); 2] =
        [("Allocator", &|_| 0), ("python3.11", &|t| rising(t) * 3 / 4)];
    assert_finds(&process("python3", sites, &sizes), &[(Leak, "The Python heap")]);
}

#[test]
fn a_queue_that_falls_behind_is_named_though_it_also_replaces_older_blocks() {
    let queue = vec![site(&["app send 4"], 4096, |t| 3 * rising(t))];
    let process = process("app", queue, &[("Allocator", &rising)]);
    assert_finds(
        &process,
        &[(Unexplained, "30.0MB in 30s (3.5GB an hour), mostly in memory from send")],
    );
}

#[test]
fn a_heap_that_grows_in_steps_has_not_levelled_off_between_two() {
    let steps = |t: u64| t.min(22) / 7 * 8 * MB;
    assert_finds(&process("node", vec![], &[("node", &steps)]), &[(Unexplained, "the V8 heap")]);
}

#[test]
fn a_cache_that_levels_off_is_not_accused() {
    let filling = |t: u64| ((1.0 - (t as f64 / -15.0).exp()) * 1e8) as u64;
    let slowing =
        process("app", vec![site(&["app put 1"], 4096, filling)], &[("Allocator", &filling)]);
    assert_finds(&slowing, &[(Unexplained, "a cache")]);
    let full = |t: u64| rising(t.min(19));
    let full = process("app", vec![site(&["app put 1"], 4096, full)], &[("Allocator", &full)]);
    assert_finds(&full, &[]);
    assert!(why_none(&full).contains("gained 19.0MB in 30s, about as much as put (a.c:1) holds"));
}

#[test]
fn a_vector_that_doubles_once_is_a_leak_and_one_that_never_does_is_unexplained() {
    let vector = site(&["app append 3"], 1 << 40, |t| if t > 18 { 128 * MB } else { 0 });
    let seen = process("app", vec![vector], &[("Allocator", &rising)]);
    assert_finds(&seen, &[(Leak, "append (a.c:3) kept 30.0MB")]);
    assert_finds(
        &process("app", vec![], &[("Unknown", &rising)]),
        &[(Unexplained, "before attach")],
    );
}

#[test]
fn the_call_that_extends_the_python_heap_is_not_accused() {
    let arenas = mapping(&["python3.11 _PyObject_Malloc", "libbystander.so.1 parse"], rising);
    let mut process = process("python3", vec![arenas], &[("python3.11", &rising)]);
    assert_finds(&process, &[(Leak, "The Python heap grew by 30.0MB")]);
    conclude(&mut process);
    assert!(process.findings.unwrap()[0].frame.is_none());
    assert_eq!(process.sites.unwrap()[0].verdict, Some(Verdict::Undecided));
}

#[test]
fn a_batch_that_refills_the_python_heap_is_no_leak() {
    let new_arenas = |t: u64| if t < 13 { rising(t) } else { rising(t - 8) };
    let arenas = mapping(&["python3.11 _PyObject_Malloc"], new_arenas);
    let sizes: [(&str, &dyn Fn(u64) -> u64); 2] =
        [("python3.11", &new_arenas), ("Unknown", &|t| if t < 13 { 12 * MB } else { 0 })];
    let found = find(&process("python3", vec![arenas], &sizes));
    assert!(found.iter().all(|it| it.kind != Leak), "{found:#?}");
}

#[test]
fn growth_is_placed_in_its_heap_though_older_memory_changed_its_category() {
    let moved = |t| if t > 0 { 64 * MB } else { 0 };
    let sizes: [(&str, &dyn Fn(u64) -> u64); 3] =
        [("Allocator", &moved), ("Unknown", &|t| 64 * MB - moved(t) + rising(t)), ("node", &|_| 0)];
    assert_finds(&process("node", vec![], &sizes), &[(Unexplained, "the V8 heap")]);
}

#[test]
fn buffers_that_mostly_die_young_are_not_accused_while_the_v8_heap_grows() {
    let mut buffers = site(&["node Allocate"], 65536, |t| rising(t) / 4);
    buffers.usage.malloc.allocated_bytes = Some(900 * MB);
    let sizes: [(&str, &dyn Fn(u64) -> u64); 2] =
        [("node", &rising), ("Allocator", &|t| rising(t) / 4)];
    let mut process = process("node", vec![buffers], &sizes);
    assert_finds(&process, &[(Unexplained, "the V8 heap")]);
    conclude(&mut process);
    assert_eq!(process.sites.unwrap()[0].verdict, Some(Verdict::Undecided));
}

#[test]
fn what_the_last_collection_freed_is_garbage_however_long_it_has_piled_up_since() {
    let garbage = |t: u64| rising(if t < 4 { t } else { t - 4 });
    for stack in
        [&["libjvm.so Unsafe_AllocateMemory0"][..], &["libz.so.1 deflateInit2_", "libjvm.so"]]
    {
        let process =
            process("java", vec![site(stack, 65536, garbage)], &[("Allocator", &garbage)]);
        assert_finds(&process, &[(Unexplained, "garbage")]);
    }
}

#[test]
fn a_peak_is_a_spike_if_the_memory_went_and_retention_if_it_stayed() {
    let query = || vec![site(&["app query 9"], 1024, |t| if t == 10 { 256 * MB } else { 4 * MB })];
    let gone = process("app", query(), &[("Allocator", &|t| if t == 10 { 256 * MB } else { 0 })]);
    assert_finds(&gone, &[(Spike, "query (a.c:9) held 252MB")]);
    let mut kept =
        process("app", query(), &[("Allocator", &|t| if t >= 10 { 256 * MB } else { 0 })]);
    kept.allocators = vec!["glibc".into()];
    assert_finds(&kept, &[(Retention, "glibc has not given back 252MB")]);
}

#[test]
fn the_gate_judges_a_run_before_its_teardown() {
    let until_exit = |t| if t < SECONDS - 1 { rising(t) } else { 0 };
    let sites = vec![site(&["app keep 1"], 4096, until_exit)];
    let exited = Process { exited: true, ..process("app", sites, &[("Allocator", &until_exit)]) };
    assert_finds(&exited, &[(Leak, "keep")]);
    assert!(matches!(judge(&[exited], 20 * MB), Gate::Leak(_)));
}

#[test]
fn the_gate_does_not_pass_growth_that_it_could_not_see() {
    let step = process("app", vec![], &[("Allocator", &|t| if t > 2 { 14 * MB } else { 0 })]);
    let lossy = [Process { lost: [("blocks".into(), 1)].into(), ..step.clone() }];
    let untraced = [Process { malloc_state: MallocState::Untraced, ..step.clone() }];
    let partial = [Process { malloc_state: MallocState::Partial, ..step.clone() }];
    assert!(matches!(judge(&partial, MB), Gate::Unseen { .. }));
    assert_eq!(judge(&partial, 20 * MB), Gate::Pass);
    assert_eq!(judge(&[step], MB), Gate::Pass);
    assert_eq!(judge(&lossy, 20 * MB), Gate::Pass);
    assert!(matches!(
        [judge(&lossy, MB), judge(&untraced, MB)],
        [Gate::Unseen { .. }, Gate::Unseen { .. }]
    ));
}

#[test]
fn memory_that_only_changes_its_category_is_no_growth() {
    let moved = |t| if t > 25 { 1024 * MB } else { 0 };
    let sizes: [(&str, &dyn Fn(u64) -> u64); 2] =
        [("Allocator", &moved), ("Unknown", &|t| 1024 * MB - moved(t))];
    assert_finds(&process("app", vec![], &sizes), &[]);
}

#[test]
fn a_cache_that_has_just_filled_explains_the_growth_though_its_heap_still_settles() {
    let filling = |second: u64| second.min(18) * 3 * MB;
    let mut cache = site(&["app remember 7"], 4096, filling);
    cache.usage.malloc.allocations = cache.usage.malloc.count.map(|count| 2 * count);
    let heap = |second: u64| filling(second) + second * MB / 8;
    assert_finds(&process("app", vec![cache], &[("Allocator", &heap)]), &[]);
}

#[test]
fn a_java_heap_that_levels_off_at_its_limit_is_still_named() {
    let mut jvm = process("java", vec![], &[("Java Heap", &|second| rising(second.min(12)))]);
    jvm.jvm = Some(Default::default());
    jvm.categories[0].usage.mmap.reserved = 1024 * MB;
    assert_finds(&jvm, &[]);
    jvm.categories[0].usage.mmap.reserved = 32 * MB;
    assert_finds(&jvm, &[(Unexplained, "now takes all of its 32.0MB")]);
}

#[test]
fn a_java_heap_that_was_full_before_the_trace_is_said_to_hide_leaks() {
    let mut jvm = process("java", vec![], &[("Java Heap", &|_| 32 * MB)]);
    jvm.jvm = Some(Default::default());
    jvm.categories[0].usage.mmap.resident = Some(32 * MB);
    jvm.categories[0].usage.mmap.reserved = 64 * MB;
    assert_eq!(beside(&jvm, &find(&jvm)), [""; 0]);
    jvm.categories[0].usage.mmap.reserved = 32 * MB;
    assert!(beside(&jvm, &find(&jvm))[0].contains("already takes all of its 32.0MB"));
}

#[test]
fn blocks_that_only_refill_the_heap_are_a_leak_unless_a_collector_frees_them() {
    let refilling = |comm, frames: &[&str]| Process {
        earlier_frees: Some(0),
        ..process(comm, vec![site(frames, 30_000, |it| 3 * rising(it))], &[("Allocator", &|_| 0)])
    };
    assert_finds(&refilling("app", &["app keep 3"]), &[(Leak, "keep")]);
    assert_finds(&refilling("node", &["node node::Buffer::New"]), &[]);
}
