//! Made-up traces of 30 seconds, with a census at each end.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::census::{Census, Class, Heap, Holder, ProfileSite};
use crate::model::estimate::{Estimate, Survivors};
use crate::model::finding::{Basis, Finding, FindingKind};
use crate::model::findings::tests::{MB, process, rising, site};
use crate::model::snapshot::Process;

fn census_of(kind: &str, name: &str, bytes: u64, growth: u64) -> Census {
    let growth = Some(growth as i64);
    Census {
        taken_at: Timestamp::from_second(30).unwrap(),
        growth_since: Some(Timestamp::UNIX_EPOCH),
        heaps: vec![Heap { kind: kind.into(), used: Some(bytes), growth, ..Heap::default() }],
        classes: vec![Class {
            heap: kind.into(),
            name: name.into(),
            bytes,
            growth,
            ..Class::default()
        }],
        ..Census::default()
    }
}

/// A list of 300 MB that gained a tenth.
fn sessions() -> Census {
    let holder = Holder {
        path: "app.SESSIONS".into(),
        length: 4_200_000,
        bytes: 300 * MB,
        container: Some("list".into()),
        item: Some("app.Session".into()),
        length_growth: Some(420_000),
        growth: None,
    };
    Census { holders: vec![holder], ..census_of("python", "app.Session", 300 * MB, 30 * MB) }
}

fn findings(mut process: Process, census: Census) -> Vec<Finding> {
    process.census = Some(census);
    super::add(&mut process);
    process.findings.unwrap()
}

#[track_caller]
fn only(findings: Vec<Finding>, kind: FindingKind, part: &str) -> Finding {
    assert!(
        matches!(&findings[..], [it] if it.kind == kind && it.text.contains(part)),
        "{findings:#?}"
    );
    findings[0].clone()
}

#[test]
fn a_growing_container_takes_the_place_of_unexplained_growth() {
    let found = findings(process("python3", vec![], &[("Unknown", &rising)]), sessions());
    let text = "app.SESSIONS, a list of 4,200,000 app.Session, grew by 30.0MB in 30s";
    let leak = only(found, FindingKind::Leak, text);
    assert_eq!((leak.basis, leak.earlier_bytes), (Basis::Census, Some(270 * MB)));
}

#[test]
fn a_container_that_has_stopped_growing_is_no_leak() {
    let warm_up = |second: u64| second.min(10) * 3 * MB;
    assert_eq!(findings(process("python3", vec![], &[("Unknown", &warm_up)]), sessions()), []);
}

#[test]
fn a_container_and_the_line_that_fills_it_are_one_finding() {
    let blocks = site(&["python3.11 PyBytes_FromSize", "app.py remember 12"], 4096, rising);
    let found = findings(process("python3", vec![blocks], &[("Allocator", &rising)]), sessions());
    assert_eq!(only(found, FindingKind::Leak, "app.SESSIONS").sites, [0]);
}

#[test]
fn a_container_and_the_librarys_blocks_that_it_holds_are_one_finding() {
    let blocks = site(&["libz.so.1 deflateInit2_", "python3.11", "app.py pack 12"], 4096, rising);
    let found = findings(process("python3", vec![blocks], &[("Allocator", &rising)]), sessions());
    only(found, FindingKind::Leak, "pack (a.c:12) allocates for it");
}

#[test]
fn growth_that_was_not_traced_is_given_its_class() {
    let untraced = || process("shop", vec![], &[("Allocator", &rising)]);
    let orders = |growth| census_of("glibc", "shop::Order", 90 * MB, growth);
    only(findings(untraced(), orders(30 * MB)), FindingKind::Leak, "mostly in shop::Order objects");
    only(findings(untraced(), orders(MB)), FindingKind::Unexplained, "in malloc's heap.");
}

#[test]
fn older_blocks_go_to_a_leak_only_if_their_class_grew_with_it() {
    let older = |size, growth, unreachable_bytes| {
        let leaking = site(&["shop remember 7"], 4096, rising);
        let mut census = census_of("glibc", "shop::Order", 500 * MB, growth);
        census.classes[0] =
            Class { size: Some(size), unreachable_bytes, ..census.classes[0].clone() };
        let found = findings(process("shop", vec![leaking], &[("Allocator", &rising)]), census);
        only(found, FindingKind::Leak, "remember").earlier_bytes.map(|bytes| bytes.div_ceil(MB))
    };
    assert_eq!(older(4104, 30 * MB, Some(0)), Some(470));
    assert_eq!(older(4104, 30 * MB, Some(130 * MB)), Some(100));
    assert_eq!((older(4104, 0, None), older(2056, 30 * MB, None)), (None, None));
}

#[test]
fn a_runtimes_profile_names_the_frame_once() {
    let stack = |caller| site(&["app main.remember 9", caller], 1, rising).stack;
    let grown = |caller| ProfileSite {
        bytes: 50 * MB,
        count: 1,
        stack: stack(caller),
        growth: Some(15 << 20),
    };
    let sites = vec![grown("app main.get 20"), grown("app main.put 30")];
    let census = Census { sites, ..census_of("go", "64-byte blocks", 100 * MB, 30 * MB) };
    let found = findings(process("app", vec![], &[("Unknown", &rising)]), census);
    assert_eq!(only(found, FindingKind::Leak, "kept 30.0MB").basis, Basis::Profile);
}

#[test]
fn trimming_is_advised_only_where_it_would_help() {
    let advice = |releasable| {
        let mut census = census_of("glibc", "24-byte blocks", 50 * MB, 0);
        let heap = &mut census.heaps[0];
        (heap.resident, heap.free_resident, heap.releasable) =
            (Some(150 * MB), Some(100 * MB), Some(releasable));
        let found = findings(Process::default(), census);
        only(found, FindingKind::Retention, "holds 100").advice.unwrap()
    };
    assert!(advice(90 * MB).contains("gives back up to 90.0MB"));
    assert!(advice(MB).contains("cannot give back"));
}

#[test]
fn lost_objects_of_slightly_unequal_sizes_and_their_line_are_one_finding() {
    let blocks = site(&["shop make_node 12"], 336, rising);
    let mut census = census_of("glibc", "shop::Node", 90 * MB, 30 * MB);
    let class = &mut census.classes[0];
    (class.count, class.unreachable_bytes) = (90 * MB / 345, Some(90 * MB));
    let found = findings(process("shop", vec![blocks], &[("Allocator", &rising)]), census);
    assert!(only(found, FindingKind::Leak, "make_node").earlier_bytes > Some(50 * MB));
}

/// Of a process in bursts whose 70,008-byte blocks gained 30 MB, with this one site.
fn with_samples(basis: Basis, samples: u64, mean_bytes: u64, count: u64) -> Vec<Finding> {
    let (duration, by_third) = (Duration::from_secs(30), [samples.div_ceil(3); 3]);
    let survivors = Survivors { duration, by_third, periods: 0xff, ..Survivors::default() };
    let mut sampled = site(&["shop lose 12"], mean_bytes, |it| it * mean_bytes * count / 30);
    sampled.estimate = Some(Estimate { basis, samples, survivors, ..Estimate::default() });
    let mut busy = process("shop", vec![sampled], &[("Allocator", &rising)]);
    busy.bursts = Some(Default::default());
    let mut census = census_of("glibc", "70008-byte blocks", 30 * MB, 30 * MB);
    (census.classes[0].size, census.classes[0].unreachable_bytes) = (Some(70_008), Some(30 * MB));
    findings(busy, census)
}

#[test]
fn the_census_sizes_a_leak_of_which_there_are_few_samples_or_only_the_new_pages() {
    let text = "lose (a.c:12) kept about 30.0MB in 30s";
    only(with_samples(Basis::Bursts, 2, 70_000, 30), FindingKind::Leak, text);
    only(with_samples(Basis::Faults, 420, 36_864, 420), FindingKind::Leak, text);
    only(with_samples(Basis::Bursts, 2, 50_000, 30), FindingKind::Leak, "Nothing points to");
}
