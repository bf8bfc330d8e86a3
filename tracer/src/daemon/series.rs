//! Bounding the number of series: the largest processes and categories, with the rest summed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::placement::service;
use crate::model::snapshot::{MallocState, Process};
use crate::model::usage::Usage;
use crate::model::words::printable;

/// The label value of a sum. HotSpot already has a category called `Other`.
pub const REST: &str = "(rest)";
const MAX_LABEL_CHARS: usize = 128;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most processes with series of their own, and the most services that sum the others.
    pub processes: usize,
    pub categories: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub reserved: u64,
    pub committed: u64,
    pub resident: Option<u64>,
    pub pss: Option<u64>,
    pub private_dirty: Option<u64>,
    pub swap: Option<u64>,
    pub lazy_free: Option<u64>,
    pub huge: Option<u64>,
    pub malloc_bytes: Option<u64>,
    pub malloc_blocks: Option<u64>,
    /// Peaks do not add up, so a sum has none.
    pub committed_peak: Option<u64>,
    pub malloc_peak: Option<u64>,
}

impl Figures {
    pub fn of(process: &Process, usage: &Usage) -> Self {
        // Frozen figures would pass for current ones.
        let live = !matches!(process.malloc_state, MallocState::Frozen | MallocState::Untraced);
        let malloc = if live { usage.malloc } else { Default::default() };
        Self {
            reserved: usage.mmap.reserved,
            committed: usage.mmap.committed,
            resident: usage.mmap.resident,
            pss: usage.mmap.pss,
            private_dirty: usage.mmap.private_dirty,
            swap: usage.mmap.swap,
            lazy_free: usage.mmap.lazy_free,
            huge: usage.mmap.huge,
            malloc_bytes: malloc.bytes,
            malloc_blocks: malloc.count,
            committed_peak: Some(usage.mmap.peak_committed),
            malloc_peak: malloc.peak_bytes,
        }
    }

    fn plus(self, other: Self) -> Self {
        let add =
            |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        Self {
            reserved: self.reserved.saturating_add(other.reserved),
            committed: self.committed.saturating_add(other.committed),
            resident: add(self.resident, other.resident),
            pss: add(self.pss, other.pss),
            private_dirty: add(self.private_dirty, other.private_dirty),
            swap: add(self.swap, other.swap),
            lazy_free: add(self.lazy_free, other.lazy_free),
            huge: add(self.huge, other.huge),
            malloc_bytes: add(self.malloc_bytes, other.malloc_bytes),
            malloc_blocks: add(self.malloc_blocks, other.malloc_blocks),
            committed_peak: None,
            malloc_peak: None,
        }
    }

    /// A library's malloc bytes are resident under `Allocator`, yet they must keep it listed.
    fn weight(&self) -> u64 {
        let others = [self.malloc_bytes, self.swap, self.huge].into_iter().flatten();
        others.fold(self.resident.unwrap_or(self.committed), u64::max)
    }
}

/// One process, or the sum of several. No two groups have the same labels.
#[derive(Debug)]
pub struct Group<'a> {
    pub service: String,
    pub pid: String,
    pub comm: String,
    pub members: Vec<&'a Process>,
    pub categories: BTreeMap<String, Figures>,
}

impl<'a> Group<'a> {
    fn new(labels: [&str; 3], members: Vec<&'a Process>, max_categories: usize) -> Self {
        let mut all = BTreeMap::new();
        for process in &members {
            for category in &process.categories {
                add(&mut all, label(&category.name), Figures::of(process, &category.usage));
            }
        }
        let mut ranked: Vec<_> = all.into_iter().collect();
        ranked.sort_by_key(|(_, figures)| Reverse(figures.weight()));
        let mut categories = BTreeMap::new();
        for (rank, (name, figures)) in ranked.into_iter().enumerate() {
            add(&mut categories, if rank < max_categories { name } else { REST.into() }, figures);
        }
        let [service, pid, comm] = labels.map(str::to_owned);
        Self { service, pid, comm, members, categories }
    }

    /// None for a sum.
    pub fn process(&self) -> Option<&'a Process> {
        self.members.first().copied().filter(|_| self.pid != REST)
    }
}

pub fn groups(processes: &[Process], limits: Limits) -> Vec<Group<'_>> {
    let mut ranked: Vec<_> = processes.iter().filter(|process| !process.exited).collect();
    ranked.sort_by_key(|process| (Reverse(weight(process)), process.pid));
    let small = ranked.split_off(limits.processes.min(ranked.len()));

    // Small processes keep their service where they can, so that sums by service stay whole.
    let mut services: BTreeMap<String, Vec<&Process>> = BTreeMap::new();
    for process in small {
        services.entry(label(service(process))).or_default().push(process);
    }
    let mut nameless = services.remove(REST).unwrap_or_default();
    let mut services: Vec<_> = services.into_iter().collect();
    services.sort_by_cached_key(|(_, all)| Reverse(all.iter().map(|p| weight(p)).sum::<u64>()));
    let overflow = services.split_off(limits.processes.min(services.len()));
    nameless.extend(overflow.into_iter().flat_map(|(_, members)| members));
    services.extend((!nameless.is_empty()).then(|| (REST.to_owned(), nameless)));

    let single = ranked.into_iter().map(|process| {
        let (service, comm) = (label(service(process)), label(&process.comm));
        Group::new([&service, &process.pid.to_string(), &comm], vec![process], limits.categories)
    });
    let summed = services
        .into_iter()
        .map(|(service, members)| Group::new([&service, REST, REST], members, limits.categories));
    single.chain(summed).collect()
}

pub fn weight(process: &Process) -> u64 {
    process.total.resident.unwrap_or(process.total.usage.mmap.committed)
}

/// Prometheus reads an empty value as no label at all.
pub fn label(text: &str) -> String {
    let text = if text.is_empty() { "(unnamed)" } else { text };
    printable(text).chars().take(MAX_LABEL_CHARS).collect()
}

fn add(categories: &mut BTreeMap<String, Figures>, name: String, figures: Figures) {
    categories.entry(name).and_modify(|sum| *sum = sum.plus(figures)).or_insert(figures);
}

#[cfg(test)]
pub(super) mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::model::snapshot::Category;
    use crate::model::usage::Mmap;

    pub fn process(pid: u32, comm: &str, categories: &[(&str, u64)]) -> Process {
        let usage = |bytes| Usage {
            mmap: Mmap {
                reserved: 4 * bytes,
                committed: 2 * bytes,
                peak_committed: 3 * bytes,
                resident: Some(bytes),
                ..Mmap::default()
            },
            ..Usage::default()
        };
        let mut process =
            Process { pid, comm: comm.into(), threads: Some(2), ..Process::default() };
        for &(name, bytes) in categories {
            let category =
                Category { name: name.into(), usage: usage(bytes), ..Category::default() };
            process.categories.push(category);
        }
        process.total.usage = usage(categories.iter().map(|(_, bytes)| bytes).sum());
        process.total.resident = process.total.usage.mmap.resident;
        process
    }

    #[test]
    fn sums_survive_any_limits_and_labels_stay_distinct() {
        let names = ["a", "b", REST, "", "(unnamed)", "c"];
        let processes: Vec<_> = (1..=40)
            .map(|pid| {
                let categories: Vec<_> = names.into_iter().zip(u64::from(pid)..).collect();
                process(pid, names[pid as usize % names.len()], &categories)
            })
            .collect();
        let total: u64 = processes.iter().map(weight).sum();
        for limit in 0..8 {
            let groups = groups(&processes, Limits { processes: limit, categories: limit });
            assert!(groups.len() <= 2 * limit + 1);
            assert!(groups.iter().all(|group| group.categories.len() <= limit + 1));
            let labels: HashSet<_> = groups.iter().map(|g| (&g.service, &g.pid)).collect();
            assert_eq!(labels.len(), groups.len());
            let figures = groups.iter().flat_map(|group| group.categories.values());
            assert_eq!(figures.filter_map(|figures| figures.resident).sum::<u64>(), total);
        }
    }

    #[test]
    fn small_processes_keep_their_service_and_sums_have_no_peak() {
        let processes = [
            process(1, "web", &[("x", 1)]),
            process(2, "db", &[("x", 100)]),
            process(3, "web", &[("x", 2)]),
        ];
        let groups = groups(&processes, Limits { processes: 1, categories: 5 });
        let row = |group: &Group| {
            let x = group.categories["x"];
            format!("{} {} {:?} {:?}", group.service, group.pid, x.resident, x.committed_peak)
        };
        let rows: Vec<_> = groups.iter().map(row).collect();
        assert_eq!(rows, ["db 2 Some(100) Some(300)", "web (rest) Some(3) None"]);
    }
}
