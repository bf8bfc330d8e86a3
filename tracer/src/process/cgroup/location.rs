//! Where a cgroup is in each mounted hierarchy, and which processes it has.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use procfs::FromBufRead;
use procfs::process::{MountInfo, MountInfos};

/// A target with a mount namespace of its own decides how long its table is.
const MOST_MOUNT_BYTES: u64 = 4 << 20;

/// The cgroup file systems that this process sees.
#[derive(Clone, Debug)]
pub struct Hierarchies(Vec<MountInfo>);

/// One cgroup. On cgroup v1 each controller has a directory of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// As in /proc/PID/cgroup.
    pub path: String,
    /// Where its processes are listed.
    pub(super) directory: PathBuf,
    pub(super) memory: PathBuf,
    pub(super) hugetlb: PathBuf,
    /// Whether hugetlb pages are charged to the memory controller too.
    pub(super) charges_hugetlb: bool,
}

/// The mount table of `process`, which is a pid or `self`. A path may hold any bytes.
pub(super) fn mounts_of(process: &str) -> Result<Vec<MountInfo>> {
    let path = format!("/proc/{process}/mountinfo");
    File::open(&path)
        .map_err(Into::into)
        .and_then(read_mounts)
        .with_context(|| format!("cannot read {path}"))
}

/// The whole lines within the first `MOST_MOUNT_BYTES`.
pub(super) fn read_mounts(table: impl Read) -> Result<Vec<MountInfo>> {
    let mut text = Vec::new();
    table.take(MOST_MOUNT_BYTES).read_to_end(&mut text)?;
    text.truncate(memchr::memrchr(b'\n', &text).map_or(0, |end| end + 1));
    Ok(MountInfos::from_buf_read(String::from_utf8_lossy(&text).as_bytes())?.0)
}

impl Hierarchies {
    pub fn read() -> Result<Self> {
        mounts_of("self").map(Self::among)
    }

    pub(super) fn among(mut mounts: Vec<MountInfo>) -> Self {
        mounts.retain(|mount| mount.fs_type.starts_with("cgroup"));
        Self(mounts)
    }

    /// From a directory, or a path as in /proc/PID/cgroup.
    pub fn find(&self, name: &Path) -> Result<Location> {
        let is_cgroup = |directory: &PathBuf| directory.join("cgroup.procs").exists();
        if let Some(directory) = name.canonicalize().ok().filter(is_cgroup) {
            let around = self.0.iter().filter(|mount| directory.starts_with(&mount.mount_point));
            let path = around.max_by_key(|mount| &mount.mount_point).and_then(|mount| {
                Some(Path::new(&mount.root).join(directory.strip_prefix(&mount.mount_point).ok()?))
            });
            return Ok(self.locate(&path.unwrap_or(directory.clone()), directory));
        }
        let path = Path::new("/").join(name);
        let candidates = [self.directory(None, &path), self.directory(Some("memory"), &path)];
        match candidates.into_iter().flatten().find(is_cgroup) {
            Some(directory) => Ok(self.locate(&path, directory)),
            None if self.0.is_empty() => bail!("no cgroup file system is mounted"),
            None => bail!(
                "{} is not a cgroup, neither as a directory nor as a path from /proc/PID/cgroup",
                name.display()
            ),
        }
    }

    /// The cgroup that is charged for the process's memory. None for the root, which is the host.
    /// None too for the cgroup that we run in, whose growth would be ours.
    pub fn of_other_process(&self, pid: u32) -> Option<Location> {
        self.of_process(&pid.to_string()).filter(|it| Some(it) != self.of_process("self").as_ref())
    }

    /// `process` is a pid or `self`.
    pub(super) fn of_process(&self, process: &str) -> Option<Location> {
        let listing = fs::read(format!("/proc/{process}/cgroup")).ok()?;
        self.of_listing(&String::from_utf8_lossy(&listing))
    }

    pub(super) fn of_listing(&self, listing: &str) -> Option<Location> {
        let path_in = |wanted: &str| {
            listing.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                controllers.split(',').any(|it| it == wanted).then_some(Path::new(path))
            })
        };
        let (controller, path) = match path_in("memory") {
            Some(path) => (Some("memory"), path),
            None => (None, path_in("")?),
        };
        // Without the controller, a cgroup's memory is charged to the nearest ancestor that has it.
        path.ancestors().find_map(|path| {
            let directory = self.directory(controller, path)?;
            // Unlike the root of a container's namespace, the host's has neither file.
            let is_charged = match controller {
                Some(_) => directory.exists() && !directory.join("release_agent").exists(),
                None => directory.join("memory.current").exists(),
            };
            is_charged.then(|| self.locate(path, directory))
        })
    }

    fn locate(&self, path: &Path, directory: PathBuf) -> Location {
        let in_v1 = |controller| self.directory(Some(controller), path).filter(|it| it.exists());
        let has_option =
            |mount: &MountInfo| mount.super_options.contains_key("memory_hugetlb_accounting");
        Location {
            path: path.components().collect::<PathBuf>().to_string_lossy().into_owned(),
            memory: in_v1("memory").unwrap_or(directory.clone()),
            hugetlb: in_v1("hugetlb").unwrap_or(directory.clone()),
            charges_hugetlb: self.0.iter().any(has_option),
            directory,
        }
    }

    /// Where `path` is in a controller's v1 hierarchy, or with None in the v2 one.
    fn directory(&self, controller: Option<&str>, path: &Path) -> Option<PathBuf> {
        let mut mounts = self.0.iter().filter(|mount| match controller {
            Some(name) => mount.fs_type == "cgroup" && mount.super_options.contains_key(name),
            None => mount.fs_type == "cgroup2",
        });
        mounts.find_map(|mount| {
            let below = path.strip_prefix(&mount.root).ok()?;
            let stays_inside = below.components().all(|part| matches!(part, Component::Normal(_)));
            stays_inside.then(|| mount.mount_point.join(below))
        })
    }
}

impl Location {
    /// With those of the cgroups below it. Empty once it has vanished.
    pub fn processes(&self) -> BTreeSet<u32> {
        self.walk().0
    }

    /// The same, and how many cgroups had to be read for that.
    pub fn walk(&self) -> (BTreeSet<u32>, usize) {
        let (mut pids, mut directories, mut count) =
            (BTreeSet::new(), vec![self.directory.clone()], 0);
        while let Some(directory) = directories.pop() {
            count += 1;
            pids.extend(listed_in(&directory));
            let entries = fs::read_dir(directory).into_iter().flatten().flatten();
            let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            directories.extend(below.map(|entry| entry.path()));
        }
        (pids, count)
    }

    /// Whether the process is in it or below it, without a walk.
    pub fn holds(&self, pid: u32) -> bool {
        let listing = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
        let paths = listing.lines().filter_map(|line| line.splitn(3, ':').nth(2));
        // Another hierarchy may have a cgroup of the same path.
        let mut below = paths.filter_map(|path| Path::new(path).strip_prefix(&self.path).ok());
        below.any(|below| listed_in(&self.directory.join(below)).contains(&pid))
    }

    pub fn exists(&self) -> bool {
        self.directory.join("cgroup.procs").exists()
    }
}

fn listed_in(directory: &Path) -> Vec<u32> {
    let listed = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
    // A process outside our pid namespace is listed as 0.
    listed.lines().filter_map(|line| line.parse().ok()).filter(|&pid| pid != 0).collect()
}
