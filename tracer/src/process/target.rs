//! A process as /proc shows it.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use nix::time::{ClockId, clock_gettime};
use procfs::FromRead;
use procfs::process::{Stat, StatFlags, Status};

use super::maps::{self, Mapping};

#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub pid: u32,
    /// Tells it from a later process with the same pid.
    start_ticks: u64,
}

/// What changes while a process runs.
#[derive(Clone, Debug, Default)]
pub struct Vitals {
    pub comm: String,
    pub threads: u64,
    pub heap_start: u64,
}

/// A live thread of a process. Once the main thread has ended, only another shows the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    pub thread: u32,
}

/// Whether `pid` can be traced; if not, why, and what to do.
pub fn check(pid: u32) -> Result<()> {
    Target::open(pid).map(drop)
}

/// Whether any thread of the process with this pid is alive.
pub(crate) fn is_running(pid: u32) -> bool {
    stat(pid).is_some_and(|stat| Target { pid, start_ticks: stat.starttime }.view().is_some())
}

fn stat(thread: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{thread}/task/{thread}/stat")).ok()
}

fn link_to(handle: &File) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

impl Target {
    #[cfg(test)]
    pub(crate) fn imaginary(pid: u32) -> Self {
        Self { pid, start_ticks: 0 }
    }

    pub fn open(pid: u32) -> Result<Self> {
        let found = stat(pid).zip(View { thread: pid }.status().map(|it| it.tgid as u32));
        let (stat, process) = found
            .with_context(|| format!("no such process: {pid}; find its pid with `pgrep NAME`"))?;
        ensure!(process == pid, "{pid} is a thread of process {process}: use --pid {process}");
        ensure!(
            stat.flags & StatFlags::PF_KTHREAD.bits() == 0,
            "{pid} is a kernel thread, which has no memory of its own: name a user process"
        );
        ensure!(pid != std::process::id(), "{pid} is nmt-trace itself: name another process");
        let target = Self { pid, start_ticks: stat.starttime };
        let view = target.view().with_context(|| format!("process {pid} has already exited"))?;
        if view.is_32_bit() {
            bail!("{pid} is a 32-bit process: only 64-bit x86 programs can be traced");
        }
        Ok(target)
    }

    pub fn started_at(self) -> Timestamp {
        let since_boot =
            clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::ZERO, Duration::from);
        let start = Duration::from_millis(self.start_ticks * 1000 / procfs::ticks_per_second());
        Timestamp::now() - since_boot.saturating_sub(start)
    }

    /// The main thread, else the oldest. None once the process has ended.
    pub fn view(self) -> Option<View> {
        let main = stat(self.pid).filter(|stat| stat.starttime == self.start_ticks)?;
        if main.vsize != 0 {
            return Some(View { thread: self.pid });
        }
        self.threads().map(|thread| View { thread }).find(|view| view.is_alive())
    }

    /// Its last thread is past every tracepoint.
    pub fn has_ended(self) -> bool {
        let main = stat(self.pid).filter(|stat| stat.starttime == self.start_ticks);
        main.is_none_or(|stat| stat.state == 'Z' && stat.num_threads == 1)
    }

    pub fn threads(self) -> impl Iterator<Item = u32> {
        let entries = fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten();
        entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
    }

    pub fn vitals(self) -> Option<Vitals> {
        let main = stat(self.pid).filter(|stat| stat.starttime == self.start_ticks)?;
        let ended = main.vsize == 0;
        let heap_start = if ended { stat(self.view()?.thread)?.start_brk } else { main.start_brk };
        let threads = (main.num_threads as u64).saturating_sub(ended.into());
        Some(Vitals { comm: main.comm, threads, heap_start: heap_start.unwrap_or(0) })
    }

    pub fn children(self) -> Vec<u32> {
        let list =
            |thread| fs::read_to_string(format!("/proc/{}/task/{thread}/children", self.pid));
        let lists = self.threads().filter_map(|thread| list(thread).ok()).collect::<String>();
        lists.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
    }

    /// True too where the kernel cannot say.
    pub fn shares_memory_with(self, other: u32) -> bool {
        super::tracee::same_memory(self.pid as i32, other as i32).unwrap_or(true)
    }

    /// Each thread has filters of its own.
    pub fn is_under_seccomp(self) -> bool {
        self.threads().any(|thread| View { thread }.status().and_then(|it| it.seccomp) > Some(0))
    }

    /// The pid by which the process knows itself.
    pub fn inner_pid(self) -> u32 {
        let pids = View { thread: self.pid }.status().and_then(|it| it.nspid);
        pids.and_then(|mut it| it.pop()).map_or(self.pid, |pid| pid as u32)
    }
}

impl View {
    pub fn path(self, entry: &str) -> PathBuf {
        format!("/proc/{}/{entry}", self.thread).into()
    }

    /// Reading it walks no page table.
    pub(crate) fn status(self) -> Option<Status> {
        // The thread's name may hold any bytes.
        let text = fs::read(self.path("status")).ok()?;
        Status::from_read(String::from_utf8_lossy(&text).as_bytes()).ok()
    }

    /// Anonymous memory in RAM, in swap and in hugetlb pages.
    pub(crate) fn anonymous_bytes(self) -> Option<u64> {
        let status = self.status()?;
        Some(
            (status.rssanon? + status.vmswap.unwrap_or(0) + status.hugetlbpages.unwrap_or(0))
                * 1024,
        )
    }

    pub fn is_alive(self) -> bool {
        stat(self.thread).is_some_and(|stat| stat.vsize != 0)
    }

    pub fn is_32_bit(self) -> bool {
        // Its file would say so too, but may be on a file system that hangs.
        stat(self.thread).is_some_and(|stat| (1..1 << 32).contains(&stat.startstack))
    }

    pub fn mappings(self) -> io::Result<Vec<Mapping>> {
        self.read_mappings("maps")
    }

    /// Takes some milliseconds for each resident gigabyte.
    pub fn mappings_with_resident(self) -> io::Result<Vec<Mapping>> {
        self.read_mappings("smaps")
    }

    fn read_mappings(self, entry: &str) -> io::Result<Vec<Mapping>> {
        let mappings = maps::parse(BufReader::new(File::open(self.path(entry))?))?;
        // The list just stops where the process's teardown overtakes the reader.
        if self.is_alive() { Ok(mappings) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    /// The very file that is mapped, whatever has become of its path.
    pub fn mapped_file(self, mapping: &Mapping) -> PathBuf {
        self.path(&format!("map_files/{:x}-{:x}", mapping.range.start, mapping.range.end))
    }

    /// Opens it, unless it is a device or the like, for which even that may have effects.
    pub(crate) fn open_mapped(self, mapping: &Mapping) -> Option<File> {
        Self::open_regular(&self.mapped_handle(mapping).ok()?).ok()?
    }

    /// Refers to the mapped file without opening it.
    pub(crate) fn mapped_handle(self, mapping: &Mapping) -> io::Result<File> {
        File::options().read(true).custom_flags(libc::O_PATH).open(self.mapped_file(mapping))
    }

    /// Opens what a handle refers to, if that is a regular file.
    pub(crate) fn open_regular(handle: &File) -> io::Result<Option<File>> {
        // Opening a file on which someone holds a lease would otherwise wait for that to end.
        let open =
            || File::options().read(true).custom_flags(libc::O_NONBLOCK).open(link_to(handle));
        handle.metadata()?.is_file().then(open).transpose()
    }

    pub(crate) fn path_of(handle: &File) -> io::Result<PathBuf> {
        fs::read_link(link_to(handle))
    }

    /// Keeps the process's root directory reachable after its end.
    pub fn root(self) -> io::Result<File> {
        File::options().read(true).custom_flags(libc::O_PATH).open(self.path("root"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_on_one_worker_thread_counts() {
        let worker = std::thread::spawn(|| {
            let code = (libc::BPF_RET | libc::BPF_K) as u16;
            let mut allow = libc::sock_filter { code, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };
            let program = libc::sock_fprog { len: 1, filter: &raw mut allow };
            // SAFETY: the filter outlives the call, allows everything, and ends with this thread.
            let failed = unsafe {
                libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
                    | libc::prctl(
                        libc::PR_SET_SECCOMP,
                        libc::SECCOMP_MODE_FILTER,
                        &raw const program,
                    )
            };
            assert_eq!(failed, 0);
            Target { pid: std::process::id(), start_ticks: 0 }.is_under_seccomp()
        });
        assert!(worker.join().unwrap());
    }
}
