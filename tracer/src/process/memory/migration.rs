//! Waiting for pages that the kernel is moving, as it does to compact memory or to balance NUMA nodes.
//! For that moment `pagemap` shows them as swapped out, and they would pass for unreadable.

use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use crate::process::pagemap::{GUARD, SWAPPED};

/// The swap types from here up are no devices, but the kernel's own marks. Their numbers vary.
const FIRST_MARK: u64 = 23;
const SWAP_TYPE: u64 = 31;
const PAUSE: Duration = Duration::from_millis(1);
const MOST_PAUSES: u32 = 100;
/// Some marks never go, such as those of pages in a device. After this many waits in vain, none is made.
const MOST_VAIN_WAITS: u8 = 3;

#[derive(Default)]
pub(super) struct MigrationWait {
    vain_waits: AtomicU8,
}

fn may_be_moving(entry: u64) -> bool {
    entry & (SWAPPED | GUARD) == SWAPPED && entry & SWAP_TYPE >= FIRST_MARK
}

impl MigrationWait {
    /// The `pagemap` entries that `read` gives, each from a moment when its page was not moving.
    pub fn entries(&self, mut read: impl FnMut() -> Option<Vec<u64>>) -> Option<Vec<u64>> {
        let mut entries = read()?;
        for _ in 0..MOST_PAUSES {
            let has_given_up = self.vain_waits.load(Ordering::Relaxed) >= MOST_VAIN_WAITS;
            if has_given_up || !entries.iter().copied().any(may_be_moving) {
                return Some(entries);
            }
            std::thread::sleep(PAUSE);
            let moving = entries.iter_mut().zip(read()?).filter(|(old, _)| may_be_moving(**old));
            moving.for_each(|(old, new)| *old = new);
        }
        self.vain_waits.fetch_add(1, Ordering::Relaxed);
        Some(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::pagemap::PRESENT;

    const MOVING: u64 = SWAPPED | 28;

    #[test]
    fn a_moving_page_is_waited_for_and_one_in_swap_is_not() {
        let readings = [[MOVING, PRESENT, SWAPPED], [PRESENT, MOVING, SWAPPED]];
        let mut readings = readings.into_iter().map(Vec::from);
        let entries = MigrationWait::default().entries(|| readings.next());
        assert_eq!(entries.unwrap(), [PRESENT, PRESENT, SWAPPED]);
    }

    #[test]
    fn a_mark_that_stays_soon_costs_no_more_readings() {
        let wait = MigrationWait::default();
        for _ in 0..MOST_VAIN_WAITS {
            wait.entries(|| Some(vec![MOVING]));
        }
        let mut only_reading = Some(vec![MOVING]);
        assert_eq!(wait.entries(|| only_reading.take()).unwrap(), [MOVING]);
    }
}
