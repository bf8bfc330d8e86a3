//! The host's memory as /proc/meminfo has it, in parts that add up.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostMemory {
    /// `MemTotal`, to which `parts` add up.
    pub total: u64,
    pub parts: BTreeMap<String, u64>,
    /// What all processes map of the first three parts: the sum of their PSS.
    pub mapped: u64,
    pub available: Option<u64>,
    pub swap_used: u64,
}

/// Each part's name and what it is, in the order of a report.
pub(crate) const PARTS: [(&str, &str); 10] = [
    ("processes", "Processes' own memory"),
    ("page_cache", "Page cache"),
    ("tmpfs", "Tmpfs and shared memory"),
    ("hugetlb", "Hugetlb pool"),
    ("slab_reclaimable", "Dentries and other caches"),
    ("slab_unreclaimable", "Kernel objects"),
    ("page_tables", "Page tables"),
    ("kernel_other", "Kernel stacks and vmalloc"),
    ("other", "Drivers, sockets, the rest"),
    ("free", "Free"),
];

impl HostMemory {
    /// None if the text has no `MemTotal`.
    pub(crate) fn from_meminfo(text: &str) -> Option<Self> {
        let figure = |line| {
            let (name, amount) = str::split_once(line, ':')?;
            Some((name, amount.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024))
        };
        let figures: HashMap<&str, u64> = text.lines().filter_map(figure).collect();
        let of = |name: &str| figures.get(name).copied().unwrap_or(0);
        let total = *figures.get("MemTotal")?;
        let mut parts = BTreeMap::from([
            ("processes", of("AnonPages")),
            ("page_cache", (of("Cached") + of("Buffers")).saturating_sub(of("Shmem"))),
            ("tmpfs", of("Shmem")),
            ("hugetlb", of("Hugetlb")),
            ("slab_reclaimable", of("KReclaimable").max(of("SReclaimable"))),
            ("slab_unreclaimable", of("SUnreclaim")),
            ("page_tables", of("PageTables") + of("SecPageTables")),
            // Kernel stacks come from vmalloc, where the kernel is built to guard them.
            ("kernel_other", of("VmallocUsed").max(of("KernelStack")) + of("Percpu")),
            ("free", of("MemFree")),
        ]);
        add_up_to(total, &mut parts, "other");
        Some(Self {
            total,
            parts: parts.into_iter().map(|(name, bytes)| (name.into(), bytes)).collect(),
            mapped: of("AnonPages") + of("Mapped"),
            available: figures.get("MemAvailable").copied(),
            swap_used: of("SwapTotal").saturating_sub(of("SwapFree")),
        })
    }
}

/// Gives `rest` what the parts leave of `total`. The kernel's counters lag a little behind each
/// other, so the parts may be too much; then the largest gives way.
pub(crate) fn add_up_to<K: Ord>(total: u64, parts: &mut BTreeMap<K, u64>, rest: K) {
    let sum = parts.values().copied().fold(0, u64::saturating_add);
    let mut excess = sum.saturating_sub(total);
    while let Some(largest) = parts.values_mut().max().filter(|_| excess != 0) {
        let cut = excess.min(*largest);
        (*largest, excess) = (*largest - cut, excess - cut);
    }
    parts.insert(rest, total.saturating_sub(sum));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_are_those_listed_and_add_up() {
        let text = "MemTotal: 1000 kB\nMemFree: 100 kB\nBuffers: 10 kB\nCached: 300 kB\n\
            AnonPages: 400 kB\nMapped: 50 kB\nShmem: 70 kB\nHugePages_Total: 0\nSUnreclaim: 20 kB\n";
        let host = HostMemory::from_meminfo(text).unwrap();
        let kilobytes = PARTS.map(|(name, _)| host.parts[name] / 1024);
        assert_eq!(kilobytes, [400, 240, 70, 0, 0, 20, 0, 0, 170, 100]);
        assert_eq!((host.parts.len(), host.mapped), (PARTS.len(), 450 << 10));
    }

    #[test]
    fn counters_that_lag_are_cut_to_the_total() {
        let mut parts = BTreeMap::from([("a", 10), ("b", 95)]);
        add_up_to(100, &mut parts, "rest");
        assert_eq!(Vec::from_iter(parts), [("a", 10), ("b", 90), ("rest", 0)]);
    }
}
