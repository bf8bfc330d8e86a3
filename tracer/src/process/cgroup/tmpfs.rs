//! The files in memory that some processes hold or can reach. Only their names and sizes are read.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use procfs::process::MountInfo;

use crate::model::cgroup::Holder;

const BLOCK: u64 = 512;

pub(super) struct Search {
    deadline: Instant,
    /// The device and inode of each file and mount that was counted.
    seen: HashSet<(u64, u64)>,
    pub found: Vec<Holder>,
}

impl Search {
    pub fn until(deadline: Instant) -> Self {
        Self { deadline, seen: HashSet::new(), found: Vec::new() }
    }

    /// Adds the process's memfd files, and its deleted ones that are on a tmpfs.
    pub fn add_deleted(&mut self, pid: u32, files: &[(PathBuf, String)], mounts: &[MountInfo]) {
        let mut groups = BTreeMap::<String, (u64, u64)>::new();
        for (link, name) in files {
            let path = Path::new(name);
            let around = mounts.iter().filter(|mount| path.starts_with(&mount.mount_point));
            let name = match (name.strip_prefix("/memfd:"), around.max_by_key(|it| &it.mount_point))
            {
                (Some(name), _) => format!("memfd:{name}"),
                (None, Some(mount)) if mount.fs_type == "tmpfs" => {
                    format!("deleted files in {}", path.parent().unwrap_or(path).display())
                }
                _ => continue,
            };
            if let Some(file) = fs::metadata(link).ok().filter(|file| self.is_new(file)) {
                let group = groups.entry(name).or_default();
                *group = (group.0 + 1, group.1 + file.blocks() * BLOCK);
            }
        }
        self.found.extend(groups.into_iter().map(|(name, (count, bytes))| Holder {
            name,
            pid: Some(pid),
            count,
            bytes: Some(bytes),
            ..Holder::default()
        }));
    }

    /// Adds each directory of the tmpfs mounts among `mounts`, which are below `root`.
    pub fn add_mounted(&mut self, root: &Path, mounts: &[MountInfo]) {
        let points: HashSet<&Path> = mounts.iter().map(|mount| &*mount.mount_point).collect();
        let outside = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
        let is_hidden = |index: usize| {
            mounts[index + 1..].iter().any(|later| later.mount_point == mounts[index].mount_point)
        };
        for (index, mount) in mounts.iter().enumerate() {
            if mount.fs_type != "tmpfs" || is_hidden(index) {
                continue;
            }
            let top = fs::symlink_metadata(outside(&mount.mount_point));
            let Some(top) = top.ok().filter(|top| top.is_dir() && self.is_new(top)) else {
                continue;
            };
            let mut directories = vec![mount.mount_point.clone()];
            while let Some(directory) = directories.pop() {
                let (mut count, mut bytes, mut largest) = (0, 0, (0, PathBuf::new()));
                let entries = fs::read_dir(outside(&directory)).into_iter().flatten().flatten();
                for entry in entries.take_while(|_| Instant::now() < self.deadline) {
                    let path = directory.join(entry.file_name());
                    // What is mounted here may hang, and a link may lead out of the tmpfs.
                    let file = (!points.contains(&*path)).then(|| entry.metadata().ok()).flatten();
                    let Some(file) = file.filter(|file| file.dev() == top.dev()) else { continue };
                    if file.is_dir() {
                        directories.push(path);
                    } else if file.blocks() != 0 && self.seen.insert((file.dev(), file.ino())) {
                        (count, bytes) = (count + 1, bytes + file.blocks() * BLOCK);
                        largest = largest.max((file.blocks(), path));
                    }
                }
                self.found.extend((count != 0).then(|| Holder {
                    name: directory.to_string_lossy().into_owned(),
                    count,
                    bytes: Some(bytes),
                    largest: Some(largest.1.to_string_lossy().into_owned()),
                    ..Holder::default()
                }));
            }
        }
    }

    fn is_new(&mut self, file: &Metadata) -> bool {
        self.seen.insert((file.dev(), file.ino()))
    }
}
