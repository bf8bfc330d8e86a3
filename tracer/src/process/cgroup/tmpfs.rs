//! The files in memory that some processes hold or can reach. Only their names and sizes are read.

use std::collections::{BTreeMap, HashMap, HashSet};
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
        if files.is_empty() || self.is_late() {
            return;
        }
        let visible = visible(mounts);
        for (link, name) in files {
            if self.is_late() {
                break;
            }
            let path = Path::new(name);
            let around = path.ancestors().find_map(|it| Some(&mounts[*visible.get(it)?]));
            let name = match (name.strip_prefix("/memfd:"), around) {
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
        let visible = visible(mounts);
        let outside = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
        for (index, mount) in mounts.iter().enumerate() {
            if self.is_late() {
                break;
            }
            if mount.fs_type != "tmpfs" || visible[&*mount.mount_point] != index {
                continue;
            }
            let top = fs::symlink_metadata(outside(&mount.mount_point));
            let Some(top) = top.ok().filter(|top| top.is_dir() && self.is_new(top)) else {
                continue;
            };
            let mut directories = vec![mount.mount_point.clone()];
            while let Some(directory) = directories.pop().filter(|_| !self.is_late()) {
                let (mut count, mut bytes, mut largest) = (0, 0, (0, PathBuf::new()));
                let entries = fs::read_dir(outside(&directory)).into_iter().flatten().flatten();
                for entry in entries.take_while(|_| Instant::now() < self.deadline) {
                    let path = directory.join(entry.file_name());
                    // What is mounted here may hang, and a link may lead out of the tmpfs.
                    let file =
                        (!visible.contains_key(&*path)).then(|| entry.metadata().ok()).flatten();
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

    pub fn is_late(&self) -> bool {
        Instant::now() >= self.deadline
    }

    fn is_new(&mut self, file: &Metadata) -> bool {
        self.seen.insert((file.dev(), file.ino()))
    }
}

/// The index of the last mount at each point, which hides those before it.
fn visible(mounts: &[MountInfo]) -> HashMap<&Path, usize> {
    mounts.iter().map(|mount| &*mount.mount_point).zip(0..).collect()
}
