//! Bounds the memory of all the copies that exist at one time, whichever threads make them.

use std::sync::{Condvar, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};

/// A copy that is stuck on a hung file system delays the others by no more than this.
const MAX_WAIT: Duration = Duration::from_secs(10);

static RESERVED: Mutex<u64> = Mutex::new(0);
static RELEASED: Condvar = Condvar::new();

/// Counts towards the limit until it is dropped.
pub struct Reservation(u64);

impl Reservation {
    /// Waits until `bytes` more would keep the total within `limit`.
    pub fn of(bytes: u64, limit: u64) -> Result<Self> {
        ensure!(
            bytes <= limit,
            "{} MB of debug information; the limit is {} MB",
            bytes >> 20,
            limit >> 20
        );
        let is_full = |reserved: &mut u64| *reserved + bytes > limit;
        let (mut reserved, wait) =
            RELEASED.wait_timeout_while(RESERVED.lock().unwrap(), MAX_WAIT, is_full).unwrap();
        ensure!(!wait.timed_out(), "other files take all the memory for debug information");
        *reserved += bytes;
        Ok(Self(bytes))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        *RESERVED.lock().unwrap() -= self.0;
        RELEASED.notify_all();
    }
}
