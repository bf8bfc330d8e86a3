//! The files and sockets behind the parts of a charge that no mapping shows.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::charge::Part;
use crate::model::scale::human;

/// Each list is short, and has what gained most first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Causes {
    /// Memfd files, and the tmpfs files that the processes can reach. Another cgroup may be charged
    /// for some of the latter.
    pub tmpfs_files: Vec<Holder>,
    /// Open descriptors, by process and kind. They have no bytes.
    pub open_files: Vec<Holder>,
    /// TCP and UDP sockets with queued bytes, by process and address.
    pub sockets: Vec<Holder>,
}

/// Some like things: the files of one directory, or the connections to one address.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holder {
    pub name: String,
    /// The process that has them open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    pub count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// Since the first look: bytes, or else the count.
    pub gained: u64,
    /// The largest file of a directory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest: Option<String>,
}

impl Holder {
    fn size(&self) -> u64 {
        self.bytes.unwrap_or(self.count)
    }

    /// `/dev/shm/cache (40.0MB)`, or `900 sockets, open in process 12`.
    pub(crate) fn words(&self) -> String {
        let Self { name, count, largest, .. } = self;
        let what = match (self.bytes.map(human), largest) {
            (None, _) => format!("{count} {name}"),
            (Some(size), Some(file)) if *count == 1 => format!("{file} ({size})"),
            (Some(size), Some(file)) => format!("{count} files in {name} ({size}), such as {file}"),
            (Some(size), None) if *count == 1 => format!("{name} ({size})"),
            (Some(size), None) => format!("{name} ({count} of them, {size})"),
        };
        self.pid.map_or(what.clone(), |pid| format!("{what}, open in process {pid}"))
    }
}

impl Causes {
    /// Fills in what each holder gained since `first`, and keeps those that matter most.
    pub(crate) fn since(mut self, first: &Self, kept: usize) -> Self {
        for (now, then) in self.lists_beside(first) {
            for holder in now.iter_mut() {
                let old =
                    then.iter().find(|old| (&old.name, old.pid) == (&holder.name, holder.pid));
                holder.gained = holder.size().saturating_sub(old.map_or(0, Holder::size));
            }
            now.sort_by_key(|holder| Reverse(holder.gained.saturating_add(holder.size() / 8)));
            now.truncate(kept);
        }
        self
    }

    /// Takes what these processes hold from an `earlier` look, and not from this one.
    pub(crate) fn restore_holders_of(&mut self, pids: &[u32], earlier: &Self) {
        let is_theirs = |holder: &Holder| holder.pid.is_some_and(|pid| pids.contains(&pid));
        for (now, then) in self.lists_beside(earlier) {
            now.retain(|holder| !is_theirs(holder));
            now.extend(then.iter().filter(|holder| is_theirs(holder)).cloned());
        }
    }

    fn lists_beside<'a>(&'a mut self, other: &'a Self) -> [(&'a mut Vec<Holder>, &'a [Holder]); 3] {
        [
            (&mut self.tmpfs_files, &other.tmpfs_files),
            (&mut self.open_files, &other.open_files),
            (&mut self.sockets, &other.sockets),
        ]
    }

    /// The holder that accounts for a good share of `bytes`, which `part` has gained or else holds.
    pub(crate) fn behind(&self, part: Part, bytes: u64, is_gain: bool) -> Option<&Holder> {
        /// A pipe's buffer: about the most that a descriptor commonly holds.
        const BYTES_A_DESCRIPTOR: u64 = 64 << 10;
        const MANY_DESCRIPTORS: u64 = 50;
        let (holders, least) = match part {
            Part::Tmpfs => (&self.tmpfs_files, bytes / 8),
            Part::Sockets => (&self.sockets, bytes / 16),
            Part::Kernel => {
                (&self.open_files, (bytes / BYTES_A_DESCRIPTOR / 4).max(MANY_DESCRIPTORS))
            }
            _ => return None,
        };
        let size = |holder: &Holder| if is_gain { holder.gained } else { holder.size() };
        // A file that is merely within reach may be another cgroup's, so one that is open comes first.
        let enough = holders.iter().filter(|it| size(it) >= least.max(1));
        enough.max_by_key(|it| (it.pid.is_some() && size(it) >= bytes / 2, size(it)))
    }
}
