//! The host's whole memory and its cgroups, for the answer to a query without a pid.

use std::cmp::Reverse;
use std::fmt::{self, Write};

use crate::model::cgroup::{Cgroup, list_parts};
use crate::model::host::{HostMemory, PARTS};
use crate::model::printable;
use crate::model::snapshot::Snapshot;

/// Words a size, given what it was at the baseline and what it is now.
pub type Amount<'a> = &'a dyn Fn(u64, u64) -> String;

/// Nothing for a snapshot without /proc/meminfo's figures.
pub fn memory(out: &mut String, before: &Snapshot, now: &Snapshot, amount: Amount) -> fmt::Result {
    let Some(host) = &now.host_memory else { return Ok(()) };
    let sides = [(before, before.host_memory.as_ref().unwrap_or(host)), (now, host)];
    let size = |figure: &dyn Fn(&Snapshot, &HostMemory) -> u64| {
        let [before, now] = sides.map(|(snapshot, host)| figure(snapshot, host));
        amount(before, now)
    };
    let part = |host: &HostMemory, name: &str| host.parts.get(name).copied().unwrap_or(0);
    let (total, available) = (size(&|_, it| it.total), size(&|_, it| it.available.unwrap_or(0)));
    writeln!(
        out,
        "Host: total={total}, available={available}, swap={}",
        size(&|_, it| it.swap_used)
    )?;
    for (name, title) in PARTS {
        writeln!(out, "{title:>28}: {}", size(&|_, host| part(host, name)))?;
    }

    let watched = |snapshot: &Snapshot, host: &HostMemory| {
        let sizes = snapshot.processes.iter().filter_map(|it| it.total.usage.mmap.pss);
        sizes.fold(0, u64::saturating_add).min(host.mapped)
    };
    let unowned = |_: &Snapshot, host: &HostMemory| {
        let accounted = [host.mapped, part(host, "free"), part(host, "hugetlb")];
        accounted.into_iter().fold(host.total, u64::saturating_sub)
    };
    writeln!(
        out,
        "Of that, watched processes have {} (PSS) and others {}.",
        size(&watched),
        size(&|snapshot, host| host.mapped - watched(snapshot, host))
    )?;
    writeln!(out, "No process owns {}: the kernel's, and files that nobody maps.\n", size(&unowned))
}

/// Those nearest their limits first, then the largest.
pub fn cgroups(
    out: &mut String,
    before: &Snapshot,
    now: &Snapshot,
    amount: Amount,
    top: usize,
) -> fmt::Result {
    let mut cgroups = Vec::from_iter(now.cgroups.iter().filter(|it| it.charge.current.is_some()));
    cgroups.sort_by_key(|it| Reverse((it.charge.is_near_limit(), it.charge.current)));
    for cgroup in cgroups.iter().take(top) {
        let earlier = before.cgroups.iter().find(|old| old.path == cgroup.path);
        let current = |cgroup: &Cgroup| cgroup.charge.current.unwrap_or(0);
        let charged = amount(earlier.map_or(0, current), current(cgroup));
        let limit = cgroup.charge.limit.map_or("none".into(), |limit| amount(limit, limit));
        let near = if cgroup.charge.is_near_limit() { " (near it)" } else { "" };
        writeln!(
            out,
            "\nCgroup {}: charged={charged}, limit={limit}{near}",
            printable(&cgroup.path)
        )?;
        writeln!(out, "    {}", list_parts(cgroup.charge.main_parts().into_iter().take(4)))?;
        for finding in cgroup.findings.iter().take(1) {
            writeln!(out, "    {}", printable(&finding.text))?;
        }
    }
    match cgroups.len().saturating_sub(top) {
        0 => Ok(()),
        more => writeln!(out, "(more cgroups #{more}; --top lists them)"),
    }
}
