use jiff::Timestamp;

use super::*;
use crate::model::cgroup::{Causes, Charge, Holder};

const MB: u64 = 1 << 20;

/// A cgroup limited to 1,000 MB, with 100 MB of process memory, and this much of `part` each second.
pub(crate) fn cgroup(part: Part, megabytes: impl IntoIterator<Item = u64>) -> Cgroup {
    let (mut history, mut charge) = (History::default(), Charge::default());
    for (second, size) in (0..).zip(megabytes) {
        charge = Charge {
            read_at: Timestamp::from_second(second).ok(),
            parts: [(Part::Processes, 100 * MB), (part, size * MB)].into(),
            limit: Some(1000 * MB),
            ..Charge::default()
        };
        charge.current = Some(charge.parts.values().sum());
        (charge.working_set, charge.room) = (charge.current, Some(1000 * MB - charge.needed()));
        history.record(&charge);
    }
    let growth = history.growth(charge.room);
    let file = Holder {
        name: "/dev/shm".into(),
        largest: Some("/dev/shm/secret".into()),
        count: 1,
        bytes: charge.part(part),
        ..Holder::default()
    };
    let causes = Causes { tmpfs_files: vec![file], ..Causes::default() };
    let causes = Some(causes.since(&Causes::default(), 5));
    let mut cgroup = Cgroup { path: "/web".into(), charge, growth, causes, ..Cgroup::default() };
    cgroup.conclude();
    cgroup
}

#[test]
fn a_part_that_grows_is_a_finding_with_its_cause_and_the_time_left() {
    let cgroup = cgroup(Part::Tmpfs, (0..=30).map(|second| 2 * second));
    let [finding] = &cgroup.findings[..] else { panic!("{:?}", cgroup.findings) };
    assert_eq!((finding.kind, finding.category.as_deref()), (FindingKind::Leak, Some("tmpfs")));
    assert_eq!(
        finding.text,
        "The cgroup's tmpfs and shared memory grew by 60.0MB in 30s (7.0GB an hour) to 60.0MB; see /dev/shm/secret (60.0MB)."
    );
    assert_eq!(cgroup.growth.unwrap().seconds_left, Some(420));
}

#[test]
fn batches_and_noise_are_not_and_page_cache_never_runs_out() {
    assert_eq!(cgroup(Part::Tmpfs, (0..30).map(|second| second % 5 * 20)).findings, []);
    assert_eq!(cgroup(Part::Kernel, (0..30).map(|second| second / 20)).findings, []);
    let step = cgroup(Part::Kernel, (0..30).map(|second| second / 20 * 40));
    assert_eq!(step.findings[0].kind, FindingKind::Unexplained);
    let cache = cgroup(Part::PageCache, (0..30).map(|second| second * 20));
    assert_eq!(cache.findings[0].kind, FindingKind::Retention);
    assert_eq!(cache.growth.unwrap().seconds_left, None);
}

#[test]
fn a_day_of_readings_keeps_its_first_and_its_last() {
    let cgroup = cgroup(Part::Kernel, (0..=86_400).map(|second| second / 100));
    let growth = cgroup.growth.unwrap();
    assert_eq!(growth.duration().as_secs(), 86_400);
    assert_eq!(growth.parts[&Part::Kernel], PartGrowth { bytes: 864 * MB, steady: true });
}

#[test]
fn names_leave_every_field_and_the_rest_survives_saving() {
    let mut cgroup = cgroup(Part::Tmpfs, (0..30).map(|second| second * 31));
    cgroup.oom_kill = Some(OomKill { at_limit: true, charge: cgroup.charge.clone() });
    cgroup.conclude();
    let text = &cgroup.findings[0].text;
    assert!(text.contains("limit of 1000MB") && text.contains("see /dev/shm/secret"), "{text}");
    let json = serde_json::to_string(&cgroup).unwrap();
    assert_eq!(serde_json::from_str::<Cgroup>(&json).unwrap(), cgroup);
    for part in Part::ALL {
        assert_eq!(serde_json::to_value(part).unwrap(), part.name());
    }

    cgroup.remove_names();
    assert_eq!(cgroup.findings.len(), 2);
    assert!(!serde_json::to_string(&cgroup).unwrap().contains("/dev/shm"));
}

#[test]
fn a_file_that_is_open_is_a_likelier_cause_than_a_larger_one_within_reach() {
    let mut cgroup = cgroup(Part::Tmpfs, 0..31);
    let (name, bytes) = ("memfd:frames".into(), 29 * MB);
    let open =
        Holder { name, pid: Some(7), count: 1, bytes: Some(bytes), gained: bytes, largest: None };
    cgroup.causes.as_mut().unwrap().tmpfs_files.insert(0, open);
    cgroup.conclude();
    assert!(cgroup.findings[0].text.ends_with("see memfd:frames (29.0MB), open in process 7."));
}
