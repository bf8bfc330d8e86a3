//! One look at what a cgroup's processes hold besides their mappings.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::BufReader;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::descriptors::Descriptors;
use super::location::mounts_of;
use super::{sockets, tmpfs};
use crate::model::cgroup::{Causes, Charge, Part};
use crate::model::pages::Pages;
use crate::process::maps;
use crate::process::target::View;

/// A smaller part is not looked into.
const LEAST: u64 = 1 << 20;
/// So many of each kind are kept, to tell later what gained.
const KEPT: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Survey {
    pub causes: Causes,
    /// Figures for the parts that have no counter in this cgroup.
    pub uncounted: BTreeMap<Part, u64>,
    /// The processes that did not live to the end of the survey.
    pub ended: Vec<u32>,
}

/// `time` is for the descriptors, and again for the files. What it does not reach is left out.
pub(super) fn take(pids: &[u32], charge: &Charge, time: Duration) -> Survey {
    let deadline = Instant::now() + time;
    let open = Vec::from_iter(pids.iter().map(|&pid| (pid, Descriptors::read(pid, deadline))));
    let open_files = open.iter().filter_map(|(pid, open)| open.commonest(*pid)).collect();
    let (mut causes, mut uncounted) = (Causes { open_files, ..Causes::default() }, BTreeMap::new());

    if charge.part(Part::Sockets).is_none_or(|bytes| bytes >= LEAST) {
        let owners: HashMap<u64, u32> = (open.iter().rev())
            .flat_map(|(pid, open)| open.socket_inodes.iter().map(|&inode| (inode, *pid)))
            .collect();
        let with_sockets = open.iter().filter(|it| !it.1.socket_inodes.is_empty()).map(|it| it.0);
        for pids in by_namespace(with_sockets, "net") {
            causes.sockets.extend(sockets::queued(pids[0], &owners));
        }
        uncounted.insert(Part::Sockets, causes.sockets.iter().filter_map(|it| it.bytes).sum());
    }
    if charge.part(Part::Tmpfs).is_some_and(|bytes| bytes >= LEAST) {
        let mut search = tmpfs::Search::until(Instant::now() + time);
        for pids in by_namespace(pids.iter().copied(), "mnt") {
            if search.is_late() {
                break;
            }
            let mounts = mounts_of(&pids[0].to_string()).unwrap_or_default();
            for (pid, open) in open.iter().filter(|it| pids.contains(&it.0)) {
                search.add_deleted(*pid, &open.deleted, &mounts);
            }
            search.add_mounted(&View { thread: pids[0] }.path("root"), &mounts);
        }
        causes.tmpfs_files = search.found;
    }
    if charge.part(Part::Hugetlb).is_none() {
        uncounted.insert(Part::Hugetlb, hugetlb(pids));
    }
    let ended = pids.iter().copied().filter(|&thread| !View { thread }.is_alive()).collect();
    Survey { causes: causes.since(&Causes::default(), KEPT), uncounted, ended }
}

fn by_namespace(pids: impl Iterator<Item = u32>, kind: &str) -> impl Iterator<Item = Vec<u32>> {
    let mut groups = BTreeMap::<PathBuf, Vec<u32>>::new();
    for pid in pids {
        if let Ok(namespace) = fs::read_link(format!("/proc/{pid}/ns/{kind}")) {
            groups.entry(namespace).or_default().push(pid);
        }
    }
    groups.into_values()
}

/// The shared pages are taken to be the same in every process, as a database's buffers are.
fn hugetlb(pids: &[u32]) -> u64 {
    let pages = pids.iter().filter_map(|&thread| -> Option<Pages> {
        let view = View { thread };
        view.status()?.hugetlbpages.filter(|&kilobytes| kilobytes != 0)?;
        let rollup = BufReader::new(File::open(view.path("smaps_rollup")).ok()?);
        Some(maps::parse(rollup).ok()?.first()?.pages)
    });
    let (private, shared) = pages.fold((0, 0), |(private, shared), pages| {
        (private + pages.private_hugetlb, pages.shared_hugetlb.max(shared))
    });
    private + shared
}
