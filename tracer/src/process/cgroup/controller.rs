//! The files of the memory controller, v1 and v2, as one charge.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use jiff::Timestamp;

use super::location::Location;
use crate::model::cgroup::{Charge, KernelMemory, Part};
use crate::model::host::add_up_to;

/// Cgroup v1 writes "no limit" as a number near the largest.
const UNLIMITED: u64 = 1 << 62;

/// The names that differ between the two versions.
struct Version {
    current: &'static str,
    limit: &'static str,
    peak: &'static str,
    /// Has `oom_kill`.
    events: &'static str,
    hugetlb_suffix: &'static str,
    // Keys of `memory.stat`. On v1 each also has the prefix `total_`, which is dropped.
    anonymous: &'static str,
    file: &'static str,
    unwritten: [&'static str; 2],
}

const V2: Version = Version {
    current: "memory.current",
    limit: "memory.max",
    peak: "memory.peak",
    events: "memory.events",
    hugetlb_suffix: "current",
    anonymous: "anon",
    file: "file",
    unwritten: ["file_dirty", "file_writeback"],
};

const V1: Version = Version {
    current: "memory.usage_in_bytes",
    limit: "memory.limit_in_bytes",
    peak: "memory.max_usage_in_bytes",
    events: "memory.oom_control",
    hugetlb_suffix: "usage_in_bytes",
    anonymous: "rss",
    file: "cache",
    unwritten: ["dirty", "writeback"],
};

/// A file of `name number` lines.
struct Counters(HashMap<String, u64>);

impl Counters {
    fn read(directory: &Path, name: &str) -> Option<Self> {
        let text = fs::read_to_string(directory.join(name)).ok()?;
        let counter = |line: &str| {
            let (name, number) = line.split_once(' ')?;
            Some((name.trim_start_matches("total_").to_owned(), number.parse().ok()?))
        };
        // The totals of v1 come last, and replace the figures without the cgroups below.
        Some(Self(text.lines().filter_map(counter).collect()))
    }

    fn get(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }

    fn sum(&self, names: &[&str]) -> u64 {
        names.iter().filter_map(|name| self.get(name)).fold(0, u64::saturating_add)
    }

    fn page_cache(&self, version: &Version) -> u64 {
        self.sum(&[version.file]).saturating_sub(self.sum(&["shmem"]))
    }
}

fn number(directory: &Path, name: &str) -> Option<u64> {
    fs::read_to_string(directory.join(name)).ok()?.trim_end().parse().ok()
}

/// The charge alone, which costs a tenth of a whole reading.
pub(super) fn current(location: &Location) -> Option<u64> {
    number(&location.memory, V2.current).or_else(|| number(&location.memory, V1.current))
}

/// None if the cgroup has no memory controller, or has vanished.
pub(super) fn read(location: &Location) -> Option<Charge> {
    let directory = &*location.memory;
    let is_v2 = directory.join(V2.current).exists();
    let version = if is_v2 { &V2 } else { &V1 };
    let stat = Counters::read(directory, "memory.stat")?;
    let current = number(directory, version.current)?;
    let page_cache = stat.page_cache(version);
    let mut parts = BTreeMap::from([
        (Part::Processes, stat.sum(&[version.anonymous])),
        (Part::PageCache, page_cache),
        (Part::Tmpfs, stat.sum(&["shmem"])),
    ]);
    let mut outside = BTreeMap::new();
    let hugetlb = stat.get("hugetlb").or_else(|| hugetlb(&location.hugetlb, version));
    let charged = if is_v2 && location.charges_hugetlb { &mut parts } else { &mut outside };
    charged.extend(hugetlb.map(|bytes| (Part::Hugetlb, bytes)));
    if is_v2 {
        // Before Linux 5.18 there is no sum.
        let kinds = ["slab", "kernel_stack", "pagetables", "percpu", "vmalloc"];
        parts.insert(Part::Kernel, stat.get("kernel").unwrap_or(stat.sum(&kinds)));
        parts.insert(Part::Sockets, stat.sum(&["sock"]));
        outside.extend(number(directory, "memory.swap.current").map(|bytes| (Part::Swap, bytes)));
    } else {
        parts.extend(number(directory, "memory.kmem.usage_in_bytes").map(|it| (Part::Kernel, it)));
        outside.extend(stat.get("swap").map(|bytes| (Part::Swap, bytes)));
        // Sockets are counted only once they have been given a limit of their own.
        let has_limit =
            number(directory, "memory.kmem.tcp.limit_in_bytes").is_some_and(|it| it < UNLIMITED);
        let sockets =
            number(directory, "memory.kmem.tcp.usage_in_bytes").filter(|&it| has_limit || it != 0);
        outside.extend(sockets.map(|bytes| (Part::Sockets, bytes)));
    }
    add_up_to(current, &mut parts, Part::Other);

    let evictable = stat.sum(&["active_file", "inactive_file"]).min(parts[&Part::PageCache]);
    let events = Counters::read(directory, version.events);
    let mut charge = Charge {
        read_at: Some(Timestamp::now()),
        current: Some(current),
        working_set: Some(current.saturating_sub(stat.sum(&["inactive_file"]))),
        peak: number(directory, version.peak),
        reclaimable_page_cache: Some(evictable.saturating_sub(stat.sum(&version.unwritten))),
        kernel: is_v2.then(|| KernelMemory {
            slab_reclaimable: stat.sum(&["slab_reclaimable"]),
            slab_unreclaimable: stat.sum(&["slab_unreclaimable"]),
            page_tables: stat.sum(&["pagetables", "sec_pagetables"]),
            stacks: stat.sum(&["kernel_stack"]),
        }),
        oom_kills: events.and_then(|events| events.get("oom_kill")),
        parts,
        outside,
        ..Charge::default()
    };
    add_limit(&mut charge, location, version);
    Some(charge)
}

/// An ancestor's limit is shared with the other cgroups below it.
fn add_limit(charge: &mut Charge, location: &Location, version: &Version) {
    let ancestors = location.memory.ancestors().zip(Path::new(&location.path).ancestors());
    let limits = ancestors.filter_map(|(directory, path)| {
        Some((number(directory, version.limit).filter(|&it| it < UNLIMITED)?, directory, path))
    });
    let Some((limit, directory, path)) = limits.min_by_key(|it| it.0) else { return };
    let is_own = directory == location.memory;
    let needed = match is_own {
        true => Some(charge.needed()),
        false => Counters::read(directory, "memory.stat").and_then(|stat| {
            Some(number(directory, version.current)?.saturating_sub(stat.page_cache(version)))
        }),
    };
    charge.limit = Some(limit);
    charge.limit_path = (!is_own).then(|| path.to_string_lossy().into_owned());
    charge.room = needed.map(|needed| limit.saturating_sub(needed));
    let hits = Counters::read(directory, V2.events).and_then(|events| events.get("oom"));
    // With a limit on memory and swap together, v1 counts the failures there.
    let failures = ["memory.failcnt", "memory.memsw.failcnt"].into_iter();
    charge.limit_hits = hits.or_else(|| {
        failures.filter_map(|name| number(directory, name)).reduce(u64::saturating_add)
    });
}

/// None without the hugetlb controller.
fn hugetlb(directory: &Path, version: &Version) -> Option<u64> {
    let of_size = |size| number(directory, &format!("hugetlb.{size}.{}", version.hugetlb_suffix));
    ["2MB", "1GB"].into_iter().filter_map(of_size).reduce(u64::saturating_add)
}
