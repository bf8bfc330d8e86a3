//! The memory controller, swap, hugetlb and OOM kills. `cargo xtask vm` runs it on cgroup v2 and on v1.
//! A tracer is slow to start in a guest, so each test asks much of one.

use std::fs;
use std::path::Path;
use std::process::Command;

use nmt_trace_tests::{
    Cgroup, Daemon, MIB, Program, Subject, Trace, assert_near, eventually, nmt_trace, proc_bytes,
    require_guest, stdout_of,
};
use serde_json::Value;

const SWAP_DISK: &str = "/dev/ram0";

fn is_v1() -> bool {
    Path::new("/sys/fs/cgroup/release_agent").exists()
}

/// On v1, every cgroup has every controller.
fn delegate(parent: &Cgroup, controllers: &str) {
    if !is_v1() {
        fs::write(parent.path().join("cgroup.subtree_control"), controllers).unwrap();
    }
}

fn limit(cgroup: &Cgroup, size: &str) {
    let name = if is_v1() { "memory.limit_in_bytes" } else { "memory.max" };
    fs::write(cgroup.path().join(name), size).unwrap();
}

fn charge(cgroup: &Cgroup) -> u64 {
    let name = if is_v1() { "memory.usage_in_bytes" } else { "memory.current" };
    fs::read_to_string(cgroup.path().join(name)).unwrap().trim().parse().unwrap()
}

fn subject(cgroup: &Cgroup, case: &str, file: &str) -> Subject {
    let mut command = Program::new("footprint.c").command();
    Subject::start(cgroup.enter(command.arg(case).env("FILE", file)))
}

/// Huge pages and a swap disk, for as long as it lives.
struct Machine;

impl Machine {
    fn with_huge_pages(count: u32) -> Self {
        require_guest();
        fs::write("/proc/sys/vm/nr_hugepages", count.to_string()).unwrap();
        for tool in ["mkswap", "swapon"] {
            stdout_of(Command::new("/run/busybox").args([tool, SWAP_DISK]));
        }
        Self
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        fs::write("/proc/sys/vm/nr_hugepages", "0").unwrap();
        stdout_of(Command::new("/run/busybox").args(["swapoff", SWAP_DISK]));
    }
}

/// Over the control socket, and so with the names of files.
fn cgroup_of(daemon: &Daemon, subject: &Subject) -> Value {
    let json = daemon.query(&format!("{} --format json", subject.pid()));
    json.parse::<Value>().unwrap()["cgroups"][0].take()
}

fn sum(parts: &Value) -> u64 {
    parts.as_object().unwrap().values().map(|bytes| bytes.as_u64().unwrap()).sum()
}

fn text(finding: &Value) -> &str {
    finding["text"].as_str().unwrap()
}

#[test]
#[ignore = "only in a guest"]
fn the_daemon_names_the_part_by_which_each_cgroup_grows() {
    let _machine = Machine::with_huge_pages(10);
    let parent = Cgroup::with_memory();
    delegate(&parent, "+memory +hugetlb");
    let cases = [
        ("heap", "", "processes", ""),
        ("tmpfs", "/dev/shm/secret-spool", "tmpfs", "/dev/shm/secret-spool"),
        ("memfd", "", "tmpfs", "memfd:secret-frames"),
        ("page_cache", "/dev/ram1", "page_cache", ""),
        ("dentries", "", "kernel", if is_v1() { "" } else { "cached dentries" }),
        ("sockets", "", "sockets", "TCP connections"),
        ("swap", "", "swap", ""),
        ("hugetlb", "", "hugetlb", ""),
    ];
    let cgroups = cases.map(|case| parent.child(case.0));
    for cgroup in cgroups.iter().filter(|_| is_v1()) {
        fs::write(cgroup.path().join("memory.kmem.tcp.limit_in_bytes"), "1G").unwrap();
    }
    let mut subjects =
        Vec::from_iter(cases.iter().zip(&cgroups).map(|(it, at)| subject(at, it.0, it.1)));
    let daemon = Daemon::on(&parent, &[]);
    subjects.iter_mut().for_each(|subject| _ = subject.step());

    for ((case, _, part, cause), (cgroup, subject)) in
        cases.iter().zip(cgroups.iter().zip(&subjects))
    {
        let report = eventually(case, || {
            let report = cgroup_of(&daemon, subject);
            let finding = &report["findings"][0];
            (finding["bytes"].as_u64() > Some(12 * MIB) && text(finding).contains(cause))
                .then_some(report)
        });
        println!(
            "{case}: {} of {}; {}",
            report["parts"],
            charge(cgroup),
            report["findings"][0]["text"]
        );
        assert_eq!(report["findings"][0]["category"], *part, "{report}");
        assert_eq!(report["findings"].as_array().unwrap().len(), 1, "{report}");
        assert_near(case, report["findings"][0]["bytes"].as_u64().unwrap(), 16 * MIB, 0.2);
        assert_near(case, sum(&report["parts"]), charge(cgroup), 0.01);
        // The rest is what makes them add up, so it must be small: the kernel charges in batches.
        assert!(report["parts"]["other"].as_u64().unwrap() < 2 * MIB, "{report}");
    }
    let swapper = daemon.books(subjects[6].pid());
    assert_eq!(
        swapper.of("footprint", "mmap.swap"),
        proc_bytes(subjects[6].pid(), "smaps_rollup", "Swap")
    );

    let metrics = daemon.get("/metrics");
    let served = ["/v1/processes".into(), format!("/v1/processes/{}", subjects[2].pid())];
    for page in served.map(|path| daemon.get(&path)).iter().chain([&metrics]) {
        assert!(page.contains("tmpfs") && !page.contains("secret") && !page.contains("127.0.0.1"));
    }
    assert!(
        metrics.contains("/dentries\",part=\"kernel\"}") && metrics.contains("nmt_swap_bytes{")
    );
    assert!(daemon.query("").contains("/memfd: charged="));
    fs::remove_file(cases[1].1).unwrap();
}

#[test]
#[ignore = "only in a guest"]
fn the_daemon_says_why_a_process_was_killed_and_reports_a_cgroup_that_leaks() {
    let parent = Cgroup::with_memory();
    delegate(&parent, "+memory");
    let [cgroup, leaky] = ["limited", "leaky"].map(|name| parent.child(name));
    let mut trickle = subject(&leaky, "trickle", "");
    trickle.resume();
    limit(&cgroup, "40M");
    let mut subject = subject(&cgroup, "memfd", "");
    let mut daemon = Daemon::on(&parent, &["--growth-window=20s"]);
    subject.step();
    subject.step();
    eventually("a look at both files", || {
        let files = &cgroup_of(&daemon, &subject)["causes"]["tmpfs_files"];
        let has_both = |file: &Value| file["count"] == 2 && file["bytes"].as_u64() > Some(24 * MIB);
        files.as_array()?.iter().any(has_both).then_some(())
    });
    subject.resume();

    let (line, _) = daemon.saved("was killed by the OOM killer");
    let path = line.split_once("; saved ").unwrap().1;
    let saved = fs::read_to_string(path).unwrap().parse::<Value>().unwrap()["cgroups"][0].take();
    assert!(saved["parts"]["tmpfs"].as_u64().unwrap() >= 32 * MIB, "{saved}");
    let brief = stdout_of(nmt_trace().args(["report", "--brief", path]));
    println!("{brief}");
    for words in
        ["at the cgroup's limit of 40.0MB", "tmpfs and shared memory", "memfd:secret-frames"]
    {
        assert!(text(&saved["findings"][0]).contains(words), "{saved}");
    }
    assert!(brief.contains("The OOM killer ended a process"), "{brief}");

    let incidents = eventually("the leak", || {
        Some(daemon.get("/v1/incidents")).filter(|it| it.contains("\"leak\""))
    });
    println!("{incidents}");
    for words in ["at the cgroup's limit", "The cgroup's tmpfs and shared memory grew"] {
        assert!(incidents.contains(words) && !incidents.contains("secret"), "{incidents}");
    }
}

/// Its cgroup has no counter for hugetlb pages on v2, and none for sockets on v1.
#[test]
#[ignore = "only in a guest"]
fn a_trace_of_a_cgroup_finds_sockets_and_hugetlb_pages_and_their_owner() {
    let _machine = Machine::with_huge_pages(100);
    let parent = Cgroup::with_memory();
    delegate(&parent, "+memory");
    let cgroup = parent.child("app");
    let mut subjects = ["sockets", "hugetlb_200"].map(|case| subject(&cgroup, case, ""));
    let options = ["--level=maps", "--format=json", "--cgroup"];
    let trace = Trace::start(nmt_trace().args(options).arg(cgroup.path()));
    subjects.iter_mut().for_each(|subject| _ = subject.step());
    let report = trace.stop();
    println!("{}", report.text(&["--brief"]));

    let found = &report.json["cgroups"][0]["findings"];
    assert_eq!([&found[0]["category"], &found[1]["category"]], ["hugetlb", "sockets"], "{found}");
    assert!(text(&found[1]).contains(&format!("open in process {}", subjects[0].pid())), "{found}");
    assert_near("the parts", sum(&report.json["cgroups"][0]["parts"]), charge(&cgroup), 0.01);
    let books = report.process(subjects[1].pid());
    assert_eq!(books.of("footprint", "mmap.huge"), 200 * MIB);
    assert_eq!(books.of("footprint", "mmap.reserved"), 200 * MIB);
    assert_eq!(
        books.total("mmap.huge"),
        proc_bytes(subjects[1].pid(), "smaps_rollup", "Private_Hugetlb")
    );
}

#[test]
#[ignore = "only in a guest"]
fn why_says_that_the_cgroup_of_a_level_process_grows_towards_its_limit() {
    let cgroup = Cgroup::with_memory();
    limit(&cgroup, "38M");
    let mut subject = subject(&cgroup, "tmpfs", "/dev/shm/spool");
    subject.step();
    let trace =
        Trace::start(nmt_trace().args(["why", &subject.pid().to_string(), "--duration=1h"]));
    subject.step();
    let brief = trace.stop().stdout;
    fs::remove_file("/dev/shm/spool").unwrap();
    println!("{brief}");
    let words = Vec::from_iter(brief.split_whitespace()).join(" ");
    for expected in
        ["of its 38.0MB limit", "Near the limit", "at this rate", "see /dev/shm/spool (32.0MB)"]
    {
        assert!(words.contains(expected), "{brief}");
    }
}
