//! Whether two snapshots show the same process.

use jiff::Timestamp;

use crate::model::snapshot::Process;

pub fn same_process(old: &Process, new: &Process) -> bool {
    old.pid == new.pid && same_start_time(old.started_at, new.started_at)
}

/// Start times are derived from the boot time, which moves a little as the clock is adjusted.
pub(crate) fn same_start_time(one: Timestamp, other: Timestamp) -> bool {
    one.duration_until(other).abs().as_secs() < 2
}
