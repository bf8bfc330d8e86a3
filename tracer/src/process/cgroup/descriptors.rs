//! What a process has open, told by the links in /proc alone: a file system that hangs is not asked.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use crate::model::cgroup::Holder;

#[derive(Default)]
pub(super) struct Descriptors {
    /// How many there are of each kind.
    kinds: HashMap<String, u64>,
    pub socket_inodes: Vec<u64>,
    /// Files without a name, memfd ones too: the link in /proc, and what they were called.
    pub deleted: Vec<(PathBuf, String)>,
}

impl Descriptors {
    /// As many as can be read by `deadline`.
    pub fn read(pid: u32, deadline: Instant) -> Self {
        let mut found = Self::default();
        let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        for link in entries.map(|entry| entry.path()).take_while(|_| Instant::now() < deadline) {
            let Ok(target) = fs::read_link(&link) else { continue };
            let target = target.to_string_lossy();
            *found.kinds.entry(kind(&target)).or_default() += 1;
            if let Some(inode) = target.strip_prefix("socket:[") {
                found.socket_inodes.extend(inode.trim_end_matches(']').parse::<u64>());
            } else if let Some(name) = target.strip_suffix(" (deleted)") {
                found.deleted.push((link, name.into()));
            }
        }
        found
    }

    /// The kind of which it has most.
    pub fn commonest(&self, pid: u32) -> Option<Holder> {
        let (name, &count) = self.kinds.iter().max_by_key(|&(name, count)| (count, name))?;
        Some(Holder { name: name.clone(), pid: Some(pid), count, ..Holder::default() })
    }
}

fn kind(target: &str) -> String {
    match target.split_once(':') {
        Some(("socket", _)) => "sockets".into(),
        Some(("pipe", _)) => "pipe ends".into(),
        Some(("/memfd", _)) => "memfd files".into(),
        Some(("anon_inode", name)) => format!("{} descriptors", name.trim_matches(['[', ']'])),
        _ => format!("files in {}", Path::new(target).parent().unwrap_or("/".as_ref()).display()),
    }
}
