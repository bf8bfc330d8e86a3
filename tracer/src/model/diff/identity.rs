//! Whether two snapshots show the same process.

use crate::model::snapshot::Process;

/// Start times are derived from the boot time, which moves a little as the clock is adjusted.
pub fn same_process(old: &Process, new: &Process) -> bool {
    old.pid == new.pid && old.started_at.duration_until(new.started_at).abs().as_secs() < 2
}
