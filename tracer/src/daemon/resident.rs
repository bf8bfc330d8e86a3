//! Choosing whose resident figures to read. Reading them walks page tables, about 6 ms a GB;
//! the kernel's running totals are almost free, and tell who has changed.

use std::fs::File;
use std::io::Read;
use std::time::{Duration, Instant};

use crate::process::resident;

/// Pages can move between categories while the totals stand still.
const MAX_AGE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub anonymous: u64,
    /// Files and shared memory.
    pub shared: u64,
}

impl Totals {
    pub fn read(pid: u32) -> Option<Self> {
        Self::read_file(format!("/proc/{pid}/statm")).or_else(|| {
            // Once the main thread has exited, only the others have memory.
            let mut threads = std::fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
            threads.find_map(|thread| Self::read_file(thread.path().join("statm")))
        })
    }

    fn read_file(path: impl AsRef<std::path::Path>) -> Option<Self> {
        let mut buffer = [0; 160];
        let length = File::open(path).ok()?.read(&mut buffer).ok()?;
        let mut pages = str::from_utf8(&buffer[..length]).ok()?.split(' ').map(str::parse::<u64>);
        let mut next = || Some(pages.next()?.ok()? * procfs::page_size());
        let (size, resident, shared) = (next()?, next()?, next()?);
        (size > 0).then_some(Self { anonymous: resident.saturating_sub(shared), shared })
    }
}

/// A process's totals now, and when its resident figures were last read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Freshness {
    pub now: Totals,
    last_read: Option<(Instant, Totals)>,
}

impl Freshness {
    pub fn mark_read(&mut self) {
        self.last_read = Some((Instant::now(), self.now));
    }

    /// The age below which its figures are not read again, whoever asks. Only whole gigabytes
    /// count, so that a query about a smaller process always gets its present figures.
    pub fn min_interval(&self) -> Duration {
        resident::min_interval((self.now.anonymous + self.now.shared) >> 30 << 30, 0)
    }

    /// How badly the figures need reading; none if they do not. Waiting counts too, so that
    /// every process has its turn.
    pub fn urgency(&self, tolerance: u64) -> Option<u64> {
        let Some((at, then)) = self.last_read else { return Some(u64::MAX) };
        let drift =
            self.now.anonymous.abs_diff(then.anonymous) + self.now.shared.abs_diff(then.shared);
        let age = at.elapsed();
        let due = age >= self.min_interval() && (drift > tolerance || age > MAX_AGE);
        due.then(|| (drift + 1).saturating_mul(age.as_secs() + 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_process_rests_between_readings() {
        let mut freshness = Freshness::default();
        freshness.mark_read();
        freshness.now.anonymous = 200 << 30;
        assert_eq!((freshness.min_interval().as_secs(), freshness.urgency(0)), (122, None));
    }

    #[test]
    fn the_unread_come_first_then_the_most_changed() {
        let changed_by = |anonymous| {
            let mut freshness = Freshness::default();
            freshness.mark_read();
            freshness.now.anonymous = anonymous;
            freshness.urgency(100)
        };
        assert_eq!(changed_by(100), None);
        assert!(changed_by(101).is_some() && changed_by(101) < changed_by(9000));
        assert!(changed_by(9000) < Freshness::default().urgency(100));
    }
}
