//! What is left of a peak: `retention` if the allocator kept the memory, `spike` if it is gone.

use super::groups::Group;
use super::runtime::Role;
use super::trend::Trend;
use crate::model::finding::{Basis, Finding, FindingKind};
use crate::model::scale::human;
use crate::model::snapshot::{MallocState, Process, builtin};

/// Less is not worth a finding, nor is less than a quarter of the process.
const LEAST_BYTES: u64 = 16 << 20;

pub(super) fn find(process: &Process, groups: &[Group]) -> Vec<Finding> {
    let size = Trend::anonymous(process).map(|it| it.last()).or(process.total.resident);
    let least = LEAST_BYTES.max(size.unwrap_or(0) / 4);
    let [blocks, mappings] = [true, false].map(|malloc| Peak::of(process, groups, malloc));
    let retention = blocks.as_ref().and_then(|peak| retention(process, peak, least));
    let retained = retention.as_ref().map_or(0, |it| it.bytes);
    let blocks = blocks.filter(|peak| retained < peak.released() / 2);
    let freed = blocks.as_ref().map_or(retained, Peak::released);
    // The allocator's mappings peak along with its blocks.
    let mappings = mappings.filter(|peak| freed < peak.released() / 2);
    let spikes = [blocks, mappings].into_iter().flatten();
    let spikes = spikes.filter(|peak| peak.released() >= least.max(peak.now / 2));
    retention.into_iter().chain(spikes.map(|peak| spike(&peak))).collect()
}

/// The peak of malloc's blocks, or of committed mappings.
struct Peak<'a> {
    is_malloc: bool,
    bytes: u64,
    now: u64,
    /// The group that has released the most since, and how much.
    holder: Option<(&'a Group<'a>, u64)>,
}

impl<'a> Peak<'a> {
    fn of(process: &Process, groups: &'a [Group<'a>], is_malloc: bool) -> Option<Self> {
        let total = &process.total.usage;
        let groups = || groups.iter().filter(|group| group.is_malloc() == is_malloc);
        let (bytes, live) = match is_malloc {
            true if process.malloc_state == MallocState::Frozen || process.bursts.is_some() => {
                return None;
            }
            true => total.malloc.peak_bytes.zip(total.malloc.bytes)?,
            false => (total.mmap.peak_committed, total.mmap.committed),
        };
        // What a program frees as it exits was no spike.
        let torn_down = |group: &Group| group.bytes - group.sum(|site| Some(site.live_bytes()));
        let now = groups().map(torn_down).fold(live, u64::saturating_add);
        let released = |group: &'a Group<'a>| {
            let then = group.sum(|site| site.bytes_at_peak.or(Some(site.peak_bytes())));
            (group, then.min(bytes).saturating_sub(group.bytes))
        };
        let holders = groups().filter(|group| group.role != Role::Heap).map(released);
        let holder = holders.max_by_key(|it| it.1);
        let holder = holder.filter(|it| it.1 >= bytes.saturating_sub(now) / 10);
        let knows_teardown = !process.exited || process.sites.is_some();
        knows_teardown.then_some(Self { is_malloc, bytes, now, holder })
    }

    fn released(&self) -> u64 {
        self.bytes.saturating_sub(self.now)
    }

    fn finding(&self, kind: FindingKind, bytes: u64) -> Finding {
        match self.holder {
            Some((group, _)) => group.finding(kind, bytes),
            None => Finding { kind, bytes, basis: Basis::Totals, ..Finding::default() },
        }
    }
}

fn spike(peak: &Peak) -> Finding {
    let what = if peak.is_malloc { "Allocated" } else { "Mapped" };
    let (then, now) = (human(peak.bytes), human(peak.now));
    let holder =
        peak.holder.map(|(it, bytes)| format!("; {} held {} of it", it.place(), human(bytes)));
    let advice = match peak.holder {
        Some(_) => "Work in smaller batches there, or set the memory limit above the peak.",
        None => {
            "Set the memory limit above the peak. `--level detail --sort peak` lists the sites."
        }
    };
    Finding {
        text: format!(
            "{what} memory peaked at {then} and fell to {now}{}.",
            holder.unwrap_or_default()
        ),
        evidence: Some(
            "Peaks are taken at every call. Pages that were never touched count too.".into(),
        ),
        advice: Some(advice.into()),
        ..peak.finding(FindingKind::Spike, peak.released())
    }
}

fn retention(process: &Process, peak: &Peak, least: u64) -> Option<Finding> {
    let heap = process.categories.iter().find(|it| it.name == builtin::ALLOCATOR)?;
    // After an exit, the resident figure is from before the teardown.
    let resident = heap.usage.mmap.resident.filter(|_| !process.exited)?;
    // Lazily freed pages have been given back.
    let resident = resident.saturating_sub(heap.usage.mmap.lazy_free.unwrap_or(0));
    // Blocks from before attach are in use, though not counted.
    let gained = Trend::of(process).filter(|_| process.late_attach).map(|trend| trend.rise());
    let idle = resident.min(gained.unwrap_or(u64::MAX)).saturating_sub(peak.now);
    let bytes = Some(idle.min(peak.released())).filter(|&it| it >= least.max(peak.now / 2))?;

    let uses = |name: &str| process.allocators.iter().any(|it| it.contains(name));
    let (allocator, remedy) = if uses("jemalloc") {
        (
            "jemalloc",
            "MALLOC_CONF=background_thread:true,dirty_decay_ms:1000 returns free pages sooner.",
        )
    } else if uses("tcmalloc") {
        (
            "tcmalloc",
            "TCMALLOC_RELEASE_RATE=10, or a call of ReleaseFreeMemory, returns free pages.",
        )
    } else if uses("mimalloc") {
        ("mimalloc", "MIMALLOC_PURGE_DELAY=0, or a call of mi_collect, returns free pages.")
    } else if uses("glibc") {
        ("glibc", "Call malloc_trim(0) after the peak, or try MALLOC_ARENA_MAX=2 or jemalloc.")
    } else {
        ("The allocator", "Try jemalloc, which returns free pages.")
    };
    let holder = peak.holder.map(|(it, _)| format!(", most of it allocated by {}", it.place()));
    Some(Finding {
        text: format!(
            "{allocator} has not given back {} that the program freed{}.",
            human(bytes),
            holder.unwrap_or_default()
        ),
        category: Some(builtin::ALLOCATOR.into()),
        evidence: Some(format!(
            "Live blocks fell from {} to {}, yet {} of the heap is resident. It will be reused.",
            human(peak.bytes),
            human(peak.now),
            human(resident)
        )),
        advice: Some(format!("{remedy} A page stays while any block on it lives.")),
        ..peak.finding(FindingKind::Retention, bytes)
    })
}
