//! The totals that the kernel keeps for a process. Reading them walks no page table.

use std::fs;

use procfs::FromRead;
use procfs::process::Status;

use super::target::View;

pub(crate) fn read(view: View) -> Option<Status> {
    // The process's name may hold any bytes.
    let text = fs::read(view.path("status")).ok()?;
    Status::from_read(String::from_utf8_lossy(&text).as_bytes()).ok()
}

/// Anonymous memory in RAM, in swap and in hugetlb pages.
pub(crate) fn anonymous(view: View) -> Option<u64> {
    let status = read(view)?;
    Some((status.rssanon? + status.vmswap.unwrap_or(0) + status.hugetlbpages.unwrap_or(0)) * 1024)
}
