//! The readers, on directories laid out as the kernel's are.

use std::fs::{self, File};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::fd::FromRawFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use procfs::process::MountInfo;

use super::{Hierarchies, Monitor, survey, tmpfs};
use crate::model::cgroup::{Cgroup, Charge, Part};

const MB: u64 = 1 << 20;

/// A host with v2 in `unified`, and with `v1` the memory controller in `memory`.
struct Host {
    root: tempfile::TempDir,
    hierarchies: Hierarchies,
}

fn mount(point: &Path, kind: &str, options: &str) -> MountInfo {
    MountInfo::from_line(&format!("1 1 0:1 / {} rw - {kind} none {options}", point.display()))
        .unwrap()
}

impl Host {
    fn new(v1: bool, v2_options: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let mut mounts = vec![mount(&root.path().join("unified"), "cgroup2", v2_options)];
        mounts.extend(v1.then(|| mount(&root.path().join("memory"), "cgroup", "rw,memory")));
        Self { root, hierarchies: Hierarchies::among(mounts) }
    }

    /// Makes a cgroup with these files. A number that ends in M stands for so many megabytes.
    fn write(&self, directory: &str, files: &[(&str, &str)]) -> PathBuf {
        let directory = self.root.path().join(directory);
        fs::create_dir_all(&directory).unwrap();
        for (name, text) in [("cgroup.procs", "")].iter().chain(files) {
            let lines = text.split(", ").map(|line| match line.strip_suffix('M') {
                Some(line) => {
                    let (key, size) = line.split_at(line.rfind(' ').map_or(0, |at| at + 1));
                    format!("{key}{}\n", size.parse::<u64>().unwrap() * MB)
                }
                None => format!("{line}\n"),
            });
            fs::write(directory.join(name), String::from_iter(lines)).unwrap();
        }
        directory
    }

    fn monitor(&self, name: impl AsRef<Path>) -> Monitor {
        let mut monitor = Monitor::new(self.hierarchies.find(name.as_ref()).unwrap(), None);
        monitor.read();
        monitor
    }
}

/// In megabytes: the parts of the charge, then after a bar what is outside it.
fn parts(cgroup: &Cgroup) -> String {
    let lists = [&cgroup.charge.parts, &cgroup.charge.outside].map(|parts| {
        Vec::from_iter(parts.iter().map(|(part, bytes)| format!("{} {}", part.name(), bytes / MB)))
    });
    lists.map(|list| list.join(", ")).join(" | ")
}

const V2_FILES: &[(&str, &str)] = &[
    ("memory.current", "200M"),
    ("memory.max", "max"),
    ("memory.swap.current", "7M"),
    ("memory.events", "oom 0, oom_kill 0"),
    ("hugetlb.2MB.current", "4M"),
    (
        "memory.stat",
        "anon 60M, file 110M, kernel 15M, sock 5M, shmem 30M, file_dirty 8M, inactive_file 50M, active_file 25M",
    ),
];

#[test]
fn v2_adds_up_and_shares_an_ancestors_limit() {
    let host = Host::new(false, "rw");
    let pod = [("memory.max", "500M"), ("memory.current", "450M"), ("memory.stat", "file 80M")];
    host.write("unified/pod", &pod);
    let directory = host.write("unified/pod/web", V2_FILES);
    let cgroup = host.monitor(&directory).report();
    assert_eq!(
        parts(&cgroup),
        "processes 60, page_cache 80, tmpfs 30, kernel 15, sockets 5, other 10 | hugetlb 4, swap 7"
    );
    let Charge { limit, room, working_set, reclaimable_page_cache, .. } = cgroup.charge;
    let figures = [limit, room, working_set, reclaimable_page_cache];
    assert_eq!(figures, [500, 130, 150, 67].map(|size| Some(size * MB)));
    assert_eq!((&*cgroup.path, cgroup.charge.limit_path.as_deref()), ("/pod/web", Some("/pod")));
    for name in ["/pod/web", "pod/web/"] {
        assert_eq!(host.monitor(name).location, host.monitor(&directory).location);
    }
}

#[test]
fn hugetlb_is_a_part_where_it_is_charged() {
    let host = Host::new(false, "rw,memory_hugetlb_accounting");
    let cgroup = host.monitor(host.write("unified/db", V2_FILES)).report();
    assert!(parts(&cgroup).ends_with("hugetlb 4, other 6 | swap 7"), "{}", parts(&cgroup));
}

#[test]
fn v1_counts_the_cgroups_below_and_is_found_from_its_v2_twin() {
    let host = Host::new(true, "rw");
    let stat = "cache 1M, rss 1M, total_cache 50M, total_rss 30M, total_shmem 10M, total_swap 3M, total_inactive_file 35M";
    let files = [
        ("memory.usage_in_bytes", "100M"),
        ("memory.limit_in_bytes", "9223372036854771712"),
        ("memory.kmem.usage_in_bytes", "19M"),
        ("memory.kmem.tcp.usage_in_bytes", "6M"),
        ("memory.stat", stat),
    ];
    host.write("memory/web", &files);
    let cgroup = host.monitor(host.write("unified/web", &[])).report();
    assert_eq!(
        parts(&cgroup),
        "processes 30, page_cache 40, tmpfs 10, kernel 19, other 1 | sockets 6, swap 3"
    );
    assert_eq!((cgroup.charge.limit, cgroup.charge.working_set), (None, Some(65 * MB)));
}

#[test]
fn a_process_is_charged_to_the_nearest_cgroup_with_the_controller_but_never_the_root() {
    let path = |host: &Host, listing| host.hierarchies.of_listing(listing).map(|it| it.path);
    let v2 = Host::new(false, "rw");
    v2.write("unified/web", V2_FILES);
    v2.write("unified/web/worker", &[]);
    assert_eq!(path(&v2, "0::/web/worker\n").as_deref(), Some("/web"));
    assert_eq!([path(&v2, "0::/\n"), path(&v2, "0::/../unified/web\n")], [None, None]);
    let v1 = Host::new(true, "rw");
    v1.write("memory", &[("release_agent", "")]);
    v1.write("memory/db", &[]);
    assert_eq!(path(&v1, "4:memory:/db\n0::/other\n").as_deref(), Some("/db"));
    assert_eq!(path(&v1, "4:memory:/\n0::/db\n"), None);
}

#[test]
fn what_is_missing_is_said() {
    let host = Host::new(false, "rw");
    let error = host.hierarchies.find("nothing".as_ref()).unwrap_err().to_string();
    assert!(error.starts_with("nothing is not a cgroup"), "{error}");
    let bare = host.monitor(host.write("unified/bare", &[])).report();
    assert!(bare.charge.current.is_none() && bare.notices[0].contains("no memory controller"));

    let directory = host.write("unified/web", V2_FILES);
    let mut monitor = host.monitor(&directory);
    fs::remove_dir_all(directory).unwrap();
    monitor.read();
    let last = monitor.report();
    assert!(last.charge.current == Some(200 * MB) && last.notices[0].contains("removed"));
}

#[test]
fn a_kill_is_reported_with_the_reading_before_it() {
    let host = Host::new(false, "rw");
    host.write("unified/web", V2_FILES);
    let mut monitor = host.monitor(host.write("unified/web", &[("memory.max", "200M")]));
    let after = [("memory.current", "1M"), ("memory.events", "oom 1, oom_kill 1")];
    host.write("unified/web", &after);
    let cgroup = monitor.report_oom_kill();
    let text = &cgroup.findings[0].text;
    assert!(text.contains("limit of 200MB") && text.contains("process memory 60.0MB"), "{text}");
    assert_eq!(cgroup.charge.current, Some(200 * MB));
}

#[test]
fn a_process_that_ends_before_the_survey_gets_to_it_keeps_what_it_held() {
    let host = Host::new(false, "rw");
    let mut monitor = host.monitor(host.write("unified/web", V2_FILES));
    let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let pid = child.id();
    let mut holders = || {
        monitor.survey(vec![pid], Duration::from_secs(60));
        Vec::from_iter(monitor.report().causes.unwrap().open_files.iter().map(|it| it.pid))
    };
    assert_eq!(holders(), [Some(pid)]);
    child.wait().unwrap();
    assert_eq!(holders(), [Some(pid)]);
}

#[test]
fn the_processes_are_those_of_the_cgroups_below_too() {
    let host = Host::new(false, "rw");
    host.write("unified/web/a/b", &[("cgroup.procs", "9")]);
    let monitor = host.monitor(host.write("unified/web", &[("cgroup.procs", "0, 7")]));
    assert_eq!(Vec::from_iter(monitor.location.processes()), [7, 9]);
}

#[test]
fn a_search_of_a_tmpfs_counts_a_file_once_and_stays_inside() {
    let host = Host::new(false, "rw");
    let data = "x".repeat(MB as usize - 1);
    let cache = host.write("run/cache", &[("small", "x"), ("large", &data)]);
    host.write("run/disk", &[("larger", &data.repeat(2))]);
    fs::hard_link(cache.join("small"), cache.join("again")).unwrap();
    std::os::unix::fs::symlink(host.root.path().join("run/disk"), cache.join("link")).unwrap();
    let mut search = tmpfs::Search::until(Instant::now() + Duration::from_secs(600));
    let mounts = [mount("/run".as_ref(), "tmpfs", "rw"), mount("/run/disk".as_ref(), "nfs", "rw")];
    search.add_mounted(host.root.path(), &mounts);
    let [found] = &search.found[..] else { panic!("{:?}", search.found) };
    assert_eq!((found.count, found.largest.as_deref()), (3, Some("/run/cache/large")));
}

#[test]
fn a_long_mount_table_is_cut_at_a_line() {
    let line = format!("36 35 0:9 / /{} rw - tmpfs tmpfs rw\n", "x".repeat(3000));
    let mounts = super::location::read_mounts(line.repeat(2000).as_bytes()).unwrap();
    assert_eq!(mounts.len(), (4 << 20) / line.len());
}

#[test]
fn a_survey_finds_a_memfd_and_unread_data() {
    // SAFETY: the name is a C string, and the new descriptor has no other owner.
    let mut memfd = unsafe { File::from_raw_fd(libc::memfd_create(c"frames".as_ptr(), 0)) };
    memfd.write_all(&vec![1; 2 * MB as usize]).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mut client = TcpStream::connect(address).unwrap();
    client.write_all(&[1; 1000]).unwrap();
    let (server, _) = listener.accept().unwrap();
    server.peek(&mut [0]).unwrap();

    let (pid, deadline) = (std::process::id(), Instant::now() + Duration::from_secs(600));
    let open = super::descriptors::Descriptors::read(pid, deadline);
    let mut search = tmpfs::Search::until(deadline);
    search.add_deleted(pid, &open.deleted, &[]);
    let words = Vec::from_iter(search.found.iter().map(|it| it.words()));
    assert!(words.contains(&format!("memfd:frames (2.0MB), open in process {pid}")), "{words:?}");

    let survey = survey::take(&[pid], &Charge::default(), Duration::from_secs(600));
    let name = format!("unread data of TCP connections accepted on {address}");
    assert!(survey.causes.sockets.iter().any(|it| it.name == name && it.bytes == Some(1000)));
    assert!(survey.uncounted[&Part::Sockets] >= 1000);
}
