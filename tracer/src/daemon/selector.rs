//! Which processes to watch, and finding them as they start.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use globset::{Glob, GlobSet};
use procfs::FromRead;
use procfs::process::{Stat, StatFlags};

use crate::process::cgroup::{Hierarchies, Location};

/// The kernel cuts a command name to this many bytes.
const COMM_LENGTH: usize = 15;
/// A process usually execs or renames itself within its first scans; later it is looked at less.
const YOUNG_SCANS: u64 = 5;
const RECHECK_SCANS: u64 = 30;
/// A tree of more cgroups is walked only once in `RECHECK_SCANS`. In between, each new process is
/// asked for its cgroup.
const FEW_CGROUPS: usize = 20;

/// A process is watched if any one of these names it.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct Selector {
    /// Watch every process on the host
    #[arg(long)]
    pub all: bool,
    /// Watch this cgroup and those below it: a directory, or a path as in /proc/PID/cgroup
    #[arg(long, value_name = "PATH")]
    pub cgroup: Vec<PathBuf>,
    /// Watch processes whose name matches
    #[arg(long, value_name = "GLOB")]
    pub comm: Vec<Glob>,
    /// Watch these processes
    #[arg(long, short, value_name = "PID", value_delimiter = ',')]
    pub pid: Vec<u32>,
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Yields each selected process once. Kernel threads, zombies, the caller and its forks are left out.
pub struct Discovery {
    all: bool,
    cgroups: Vec<Location>,
    /// How many cgroups the last walk read.
    walked: usize,
    comms: GlobSet,
    /// Yielded by the first scan only: a later process with the same pid is a stranger.
    pids: Vec<u32>,
    seen: HashMap<u32, Seen>,
    scans: u64,
}

#[derive(Clone, Copy)]
enum Seen {
    Settled,
    Unmatched { since_scan: u64 },
}

impl Discovery {
    /// Fails if a cgroup or a pid does not exist.
    pub fn new(selector: &Selector) -> Result<Self> {
        for pid in &selector.pid {
            ensure!(Path::new(&format!("/proc/{pid}")).exists(), "there is no process {pid}");
        }
        let find = |path: &PathBuf| Hierarchies::read()?.find(path);
        Ok(Self {
            all: selector.all,
            cgroups: selector.cgroup.iter().map(find).collect::<Result<_>>()?,
            walked: 0,
            comms: GlobSet::new(&selector.comm)?,
            pids: selector.pid.clone(),
            seen: HashMap::new(),
            scans: 0,
        })
    }

    /// The selected processes that no earlier scan returned. Meant to be called once a second.
    pub fn scan(&mut self) -> Vec<u32> {
        self.scans += 1;
        let walks = self.walked <= FEW_CGROUPS || self.scans.is_multiple_of(RECHECK_SCANS);
        let members = if walks { self.walk() } else { HashSet::new() };
        let mut present = members.clone();
        if self.all || !self.comms.is_empty() || self.walked > FEW_CGROUPS {
            present.extend(every_pid());
        }
        present.remove(&std::process::id());
        self.seen.retain(|pid, _| present.contains(pid));

        let mut found = std::mem::take(&mut self.pids);
        self.seen.extend(found.iter().map(|&pid| (pid, Seen::Settled)));
        for pid in present {
            let first_sight = Seen::Unmatched { since_scan: self.scans };
            let Seen::Unmatched { since_scan } = *self.seen.entry(pid).or_insert(first_sight)
            else {
                continue;
            };
            let selected = self.all || members.contains(&pid);
            if !selected && !is_due_for_recheck(pid, since_scan, self.scans) {
                continue;
            }
            let selected = selected || !walks && self.cgroups.iter().any(|it| it.holds(pid));
            let Some(comm) = user_process_name(pid) else { continue };
            if selected || self.name_matches(pid, &comm) {
                self.seen.insert(pid, Seen::Settled);
                found.push(pid);
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    /// A cgroup may vanish at any moment, and come back when its service restarts.
    fn walk(&mut self) -> HashSet<u32> {
        let walks = Vec::from_iter(self.cgroups.iter().map(Location::walk));
        self.walked = walks.iter().map(|(_, count)| count).sum();
        walks.into_iter().flat_map(|(pids, _)| pids).collect()
    }

    /// Those that the selector names.
    pub(super) fn cgroups(&self) -> &[Location] {
        &self.cgroups
    }

    /// Call when a process has ended, so that the next one with its pid is found.
    pub fn forget(&mut self, pid: u32) {
        self.seen.remove(&pid);
    }

    fn name_matches(&self, pid: u32, comm: &str) -> bool {
        let file_matches = || {
            let exe = fs::read_link(format!("/proc/{pid}/exe"));
            exe.is_ok_and(|exe| exe.file_name().is_some_and(|name| self.comms.is_match(name)))
        };
        self.comms.is_match(comm) || (comm.len() >= COMM_LENGTH && file_matches())
    }
}

/// Whether to read again a fact that a process may change. Old processes take turns.
pub(super) fn is_due_for_recheck(pid: u32, first_scan: u64, scan: u64) -> bool {
    scan - first_scan < YOUNG_SCANS || (scan + u64::from(pid)).is_multiple_of(RECHECK_SCANS)
}

/// None for a kernel thread, a process that has ended, or a fork of ours.
pub(super) fn user_process_name(pid: u32) -> Option<String> {
    let stat = Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
    // A main thread that exits before the others is a zombie too.
    let ended = matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1;
    (!ended && stat.flags & StatFlags::PF_KTHREAD.bits() == 0 && !is_our_fork(&stat))
        .then_some(stat.comm)
}

/// The tracer tries its probes on such a child. Watching it too would take its counts away.
fn is_our_fork(stat: &Stat) -> bool {
    let program = |pid: i32| fs::read_link(format!("/proc/{pid}/exe")).ok();
    stat.ppid == std::process::id().cast_signed() && program(stat.pid) == program(stat.ppid)
}

fn every_pid() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Child, Command, Stdio};

    use nix::unistd::{ForkResult, fork};

    use super::*;

    /// A shell that has taken this name, and ends when its stdin closes.
    fn named(name: &str) -> Child {
        let mut child = Command::new("sh")
            .args(["-c", "printf %s \"$0\" > /proc/$$/comm; echo; read _", name])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        child
    }

    #[test]
    fn a_glob_yields_each_match_once_as_it_starts() {
        let prefix = format!("n{}", std::process::id());
        let comm = vec![Glob::new(&format!("{prefix}-*")).unwrap()];
        let mut discovery = Discovery::new(&Selector { comm, ..Selector::default() }).unwrap();
        let mut first = named(&format!("{prefix}-a) Z"));
        let mut other = named(&format!("x{prefix}-a"));
        assert_eq!(discovery.scan(), [first.id()]);
        let mut second = named(&format!("{prefix}-b"));
        assert_eq!(discovery.scan(), [second.id()]);
        discovery.forget(first.id());
        assert_eq!(discovery.scan(), [first.id()]);
        for child in [&mut first, &mut second, &mut other] {
            child.wait().unwrap();
        }
        assert!(discovery.scan().is_empty());
        assert!(!discovery.seen.contains_key(&first.id()));
    }

    #[test]
    fn a_cgroup_includes_those_below_it() {
        let (mut outer, mut inner) = (named("outer"), named("inner"));
        let tree = tempfile::tempdir().unwrap();
        fs::create_dir(tree.path().join("below")).unwrap();
        fs::write(tree.path().join("cgroup.procs"), format!("0\n{}\n", outer.id())).unwrap();
        fs::write(tree.path().join("below/cgroup.procs"), format!("{}\n", inner.id())).unwrap();
        let selector = Selector { cgroup: vec![tree.path().into()], ..Selector::default() };
        let found: HashSet<u32> = Discovery::new(&selector).unwrap().scan().into_iter().collect();
        assert_eq!(found, HashSet::from([outer.id(), inner.id()]));
        outer.wait().unwrap();
        inner.wait().unwrap();
    }

    #[test]
    fn a_pid_is_not_followed_to_its_next_owner() {
        let mut child = named("once");
        let selector = Selector { pid: vec![child.id()], ..Selector::default() };
        let mut discovery = Discovery::new(&selector).unwrap();
        assert_eq!(discovery.scan(), [child.id()]);
        discovery.forget(child.id());
        assert!(discovery.scan().is_empty());
        child.wait().unwrap();
    }

    #[test]
    fn a_fork_of_ours_is_not_found() {
        nix::sys::prctl::set_name(c"nmt-own-fork").unwrap();
        let selector =
            Selector { comm: vec![Glob::new("nmt-own-fork").unwrap()], ..Selector::default() };
        // SAFETY: the child only waits to be killed.
        let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
            loop {
                nix::unistd::pause();
            }
        };
        let mut other = named("nmt-own-fork");
        let found = Discovery::new(&selector).unwrap().scan();
        nix::sys::signal::kill(child, nix::sys::signal::SIGKILL).unwrap();
        nix::sys::wait::waitpid(child, None).unwrap();
        other.wait().unwrap();
        assert_eq!(found, [other.id()]);
    }
}
