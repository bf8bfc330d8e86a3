//! A cgroup of the test's own.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

/// On drop, the processes in it are killed and it is removed.
pub struct Cgroup(PathBuf);

impl Cgroup {
    /// In cgroup v2.
    #[track_caller]
    pub fn create() -> Self {
        let mounts = fs::read_to_string("/proc/self/mounts").expect("read the mount table");
        let mut mounts = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
        let mount = mounts.find(|fields| fields[2] == "cgroup2").expect("cgroup v2 is mounted");
        Self::create_in(mount[1])
    }

    /// One with the memory controller, in whichever version of cgroups the guest has.
    #[track_caller]
    pub fn with_memory() -> Self {
        crate::require_guest();
        Self::create_in("/sys/fs/cgroup")
    }

    #[track_caller]
    fn create_in(root: &str) -> Self {
        let directory = tempfile::Builder::new().prefix("nmt-test-").tempdir_in(root);
        Self(directory.expect("create a cgroup").keep())
    }

    /// A group inside this one, such as `web.service`. Drop it first.
    #[track_caller]
    pub fn child(&self, name: &str) -> Self {
        fs::create_dir(self.0.join(name)).expect("create a cgroup");
        Self(self.0.join(name))
    }

    /// Its directory in the cgroup file system.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Makes the command join the group before it execs.
    #[track_caller]
    pub fn enter<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let members = File::options().write(true).open(self.0.join("cgroup.procs"));
        let mut members = members.expect("open cgroup.procs");
        // SAFETY: the closure makes one write call, which is async-signal-safe.
        unsafe { command.pre_exec(move || members.write_all(b"0")) }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::write(self.0.join("cgroup.kill"), "1");
        let deadline = Instant::now() + Duration::from_secs(10);
        while fs::remove_dir(&self.0).is_err() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
