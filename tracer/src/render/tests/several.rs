use super::*;
use crate::model::cgroup::Part;
use crate::model::findings::cgroup::tests::cgroup;
use crate::model::pages::Footprint;

const MB: u64 = 1 << 20;

/// A child of process 1 whose PSS went from `first` to `now` megabytes.
fn process(pid: u32, title: &str, first: u64, now: u64) -> Process {
    let footprint = Footprint {
        bytes: now * MB,
        peak_bytes: now * MB,
        first_bytes: first * MB,
        ..Footprint::default()
    };
    let mut process = Process {
        pid,
        parent_pid: (pid != 1).then_some(1),
        comm: "postgres".into(),
        title: Some(format!("postgres: {title}")).filter(|_| pid != 1),
        footprint: Some(footprint),
        findings: Some(Vec::new()),
        ..Process::default()
    };
    (process.total.resident, process.total.usage.mmap.pss) =
        (Some((now + 100) * MB), Some(now * MB));
    process
}

pub fn database() -> Snapshot {
    let mut processes = vec![process(1, "", 20, 20), process(2, "checkpointer", 9, 9)];
    let backend = |pid| process(pid, &format!("app shop 10.0.0.{pid}(4{pid}) idle"), 10, 11);
    processes.extend((10..18).map(backend));
    processes.push(process(30, "app shop 10.0.0.9(77) SELECT", 10, 90));
    Snapshot { processes, ..Snapshot::default() }
}

fn render(snapshot: &Snapshot, format: Format, brief: bool) -> String {
    let view = View { brief, ..View::default() };
    String::from_utf8(snapshot_in_view(snapshot, &options(format, Scale::KB), view).unwrap())
        .unwrap()
}

fn squeezed(text: &str, lines: usize) -> Vec<String> {
    text.lines().take(lines).map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

#[test]
fn like_workers_are_summed_and_the_odd_one_is_shown() {
    let expected = [
        "postgres (1) and 10 more: 207MB in all (PSS)",
        "PID process PSS growth peak",
        "1 postgres 20.0MB 0 20.0MB",
        "30 postgres: app shop 10.0.0.9(77) SELECT 90.0MB +80.0MB 90.0MB",
        "8 x postgres: app shop 88.0MB +8.0MB 11.0MB",
        "2 postgres: checkpointer 9.0MB 0 9.0MB",
        "Total 207MB +88.0MB 90.0MB",
    ];
    assert_eq!(squeezed(&render(&database(), Format::Text, false), 7), expected);
    assert_eq!(squeezed(&render(&database(), Format::Text, true), 6), expected[..6]);
    let page = render(&database(), Format::Html, false);
    assert_holds(&page, &["8 x postgres: app shop", "href=\"#process-11\">postgres: app shop 10"]);
}

#[test]
fn a_short_table_still_adds_up_whatever_the_parents_are() {
    let mut snapshot = database();
    snapshot.processes[0].parent_pid = Some(2);
    let mut tree = tree::Tree::new(tree::Member::since_attach(&snapshot.processes));
    tree.shorten(3);
    assert_eq!(tree.rows.len(), 3);
    assert_eq!(tree.rows.iter().filter_map(tree::Row::pss).sum::<u64>(), 207 * MB);
    assert!(tree.rows.iter().any(|row| row.pid() == Some(30)));
}

#[test]
fn a_finding_that_workers_share_is_stated_once() {
    let mut snapshot = database();
    for process in &mut snapshot.processes[2..6] {
        process.findings = None;
        process.footprint.as_mut().unwrap().unshared = 10 * MB;
    }
    let text = render(&snapshot, Format::Text, true);
    assert_holds(&text, &["1. UNSHARED of 40.0MB in 4 processes"]);
    assert_eq!(text.matches("since a fork").count(), 1, "{text}");
}

#[test]
fn a_processs_own_cgroup_is_mentioned_only_if_it_adds_something() {
    let brief = |part, megabytes: &[u64], implied| {
        let mut snapshot = edited(|process| process.findings = Some(Vec::new()));
        snapshot.cgroups.push(cgroup(part, megabytes.iter().copied()));
        snapshot.cgroups[0].implied = implied;
        render(&snapshot, Format::Text, true)
    };
    assert!(!brief(Part::Tmpfs, &[5, 5], true).contains("Cgroup"));
    assert!(!brief(Part::PageCache, &[5, 300], true).contains("Cgroup"));
    assert!(
        brief(Part::Tmpfs, &[5, 5], false).starts_with("Cgroup /web: 105MB of its 1000MB limit")
    );
    assert_holds(&brief(Part::Tmpfs, &[800, 800], true), &["Near the limit: 100MB is left"]);
    let grows = brief(Part::Tmpfs, &Vec::from_iter(0..31), true);
    assert_holds(&grows, &["1. LEAK: The cgroup's tmpfs", "lasts 14m", "In the process itself: "]);
    assert!(grows.lines().count() <= 40 && grows.lines().all(|line| line.chars().count() <= 100));
}

#[test]
fn a_diff_has_each_parts_change_in_every_format() {
    let with = |megabytes| Snapshot { cgroups: vec![cgroup(Part::Tmpfs, [megabytes])], ..sample() };
    let changes = |format| {
        String::from_utf8(diff(&with(10), &with(50), &options(format, Scale::MB)).unwrap()).unwrap()
    };
    let lines = squeezed(&changes(Format::Text), 12);
    assert!(lines.contains(&"tmpfs and shared memory 50MB +40MB".into()), "{lines:?}");
    assert_holds(&changes(Format::Html), &["Cgroup /web", "+40.0MB"]);
    let json: serde_json::Value = changes(Format::Json).parse().unwrap();
    assert_eq!(json["cgroups"][0]["parts"]["tmpfs"]["delta"], 40 * MB);
}

#[test]
fn figures_beside_resident_are_printed_only_where_they_matter() {
    let text = |pss: u64, swap: u64| {
        let snapshot = edited(|process| {
            let mmap = &mut process.categories[0].usage.mmap;
            (mmap.pss, mmap.private_dirty, mmap.swap) = (Some(pss * MB), Some(MB), Some(swap * MB));
        });
        render(&snapshot, Format::Text, false)
    };
    assert!(!text(39, 0).contains("pss="));
    assert_holds(&text(10, 0), &["(pss=10240KB, private dirty=1024KB)"]);
    assert_holds(&text(39, 2), &["(swap=2048KB)"]);
}
