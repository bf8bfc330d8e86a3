//! Lines two snapshots up: processes, then categories, then sites.

mod category;
pub(crate) mod census;
mod identity;
mod pair;
mod reassigned;
mod sites;

use std::collections::{HashMap, HashSet};

pub use category::CategoryDiff;
use identity::same_process;
pub(crate) use identity::same_start_time;
pub use pair::Pair;
pub use sites::SiteDiff;

use super::snapshot::{MallocState, Process, Snapshot};
use super::usage::{Malloc, Mmap, Usage};

pub struct ProcessDiff<'a> {
    /// None on the side where the process is absent.
    pub sides: Pair<Option<&'a Process>>,
    /// The later side that is present.
    pub process: &'a Process,
    pub total: Pair<Usage>,
    /// In the later report's order, then those that vanished.
    pub categories: Vec<CategoryDiff<'a>>,
    /// Largest change first, but the allocator's mappings last. None unless both sides have sites.
    pub sites: Option<Vec<SiteDiff<'a>>>,
    /// Where the comparison falls short, a sentence each.
    pub notices: Vec<String>,
}

/// Pairs each process with itself, else with another run of the same command.
pub fn compare<'a>(before: &'a Snapshot, after: &'a Snapshot) -> Vec<ProcessDiff<'a>> {
    let only_two = before.processes.len() == 1 && after.processes.len() == 1;
    let same_command = |old: &Process, new: &Process| only_two || old.comm == new.comm;
    let likenesses = [&same_process as &dyn Fn(&Process, &Process) -> bool, &same_command];

    let mut unpaired: Vec<&Process> = before.processes.iter().collect();
    let mut partners = vec![None; after.processes.len()];
    for alike in likenesses {
        for (new, partner) in after.processes.iter().zip(&mut partners).filter(|(_, p)| p.is_none())
        {
            *partner =
                unpaired.iter().position(|old| alike(old, new)).map(|at| unpaired.remove(at));
        }
    }
    let present = after.processes.iter().zip(partners).map(|(new, old)| (new, old, Some(new)));
    let gone = unpaired.into_iter().map(|old| (old, Some(old), None));
    (present.chain(gone))
        .map(|(process, before, after)| ProcessDiff::new(process, Pair { before, after }))
        .collect()
}

impl<'a> ProcessDiff<'a> {
    /// A process against itself, without sites: lets one layout serve reports and diffs.
    pub fn unchanged(process: &'a Process) -> Self {
        let categories = (process.categories.iter()).map(|category| CategoryDiff {
            name: &category.name,
            usage: Pair::same(category.usage.clone()),
        });
        Self {
            sides: Pair::same(Some(process)),
            process,
            total: Pair::same(process.total.usage.clone()),
            categories: categories.collect(),
            sites: None,
            notices: Vec::new(),
        }
    }

    fn new(process: &'a Process, sides: Pair<Option<&'a Process>>) -> Self {
        let both = sides.map(|side| side.unwrap_or(process));
        let with_malloc = traces_malloc(both.before)
            && traces_malloc(both.after)
            && !restarted_malloc(both.before, both.after);
        let comparable = |usage: Option<&Usage>| match usage {
            Some(usage) if with_malloc => usage.clone(),
            Some(usage) => mappings_only(usage),
            None if with_malloc => Usage { malloc: Malloc::ZERO, ..nothing() },
            None => nothing(),
        };

        let listed = sides.map(|side| side.map_or(&[][..], |process| &process.categories));
        let by_name: Pair<HashMap<&str, &Usage>> =
            listed.map(|list| list.iter().map(|c| (c.name.as_str(), &c.usage)).collect());
        let mut seen = HashSet::new();
        let mut categories: Vec<CategoryDiff> = (listed.after.iter().chain(listed.before))
            .map(|category| category.name.as_str())
            .filter(|&name| seen.insert(name))
            .map(|name| CategoryDiff {
                name,
                usage: by_name.map(|side| comparable(side.get(name).copied())),
            })
            .collect();
        let rebased = reassigned::rebase(both, &mut categories);

        let with_sites = both.before.sites.is_some() && both.after.sites.is_some();
        Self {
            sides,
            process,
            total: sides.map(|side| comparable(side.map(|process| &process.total.usage))),
            categories,
            sites: with_sites.then(|| sites::compare(sides, with_malloc)),
            notices: notices(sides).into_iter().chain(rebased).collect(),
        }
    }

    /// A figure on both sides; zero on a side where the process is absent.
    pub fn figure<T: Default>(&self, read: impl Fn(&Process) -> Option<T>) -> Pair<Option<T>> {
        let absent = || read(self.process).map(|_| T::default());
        self.sides.map(|side| side.map_or_else(absent, &read))
    }

    /// The less exact of the two sides, since a delta is no better than either.
    pub fn malloc_state(&self) -> MallocState {
        match self.sides.before {
            Some(old) if self.process.malloc_state == MallocState::Exact => old.malloc_state,
            _ => self.process.malloc_state,
        }
    }
}

fn traces_malloc(process: &Process) -> bool {
    process.malloc_state != MallocState::Untraced
}

/// The two come from one attach, but count malloc from different moments.
fn restarted_malloc(old: &Process, new: &Process) -> bool {
    (old.pid, old.attached_at) == (new.pid, new.attached_at)
        && old.level_changed_at != new.level_changed_at
}

fn nothing() -> Usage {
    Usage {
        mmap: Mmap::with_pages(Default::default(), Some(Default::default())),
        ..Usage::default()
    }
}

/// The figures as the `maps` level keeps them, with the allocator gross.
fn mappings_only(usage: &Usage) -> Usage {
    let mmap = usage.mmap;
    Usage { reserved: mmap.reserved, committed: mmap.committed, mmap, ..Default::default() }
}

fn notices(sides: Pair<Option<&Process>>) -> Vec<String> {
    let (old, new) = match (sides.before, sides.after) {
        (Some(old), Some(new)) => (old, new),
        (None, _) => {
            return vec![
                "The baseline does not have this process: all of it counts as growth.".into(),
            ];
        }
        (_, None) => {
            return vec![
                "Only the baseline has this process: all of it counts as released.".into(),
            ];
        }
    };
    let mut notices = Vec::new();
    if !same_process(old, new) {
        notices.push(format!("The baseline is another process: {} ({}).", old.pid, old.comm));
    } else if old.attached_at != new.attached_at {
        notices.push("The snapshots come from separate attaches: each counts malloc, and knows owners, only from its own.".into());
    }
    if traces_malloc(old) != traces_malloc(new) {
        notices.push(format!(
            "Only one snapshot traced malloc (level {}, then {}), so only mappings are compared.",
            old.level, new.level
        ));
    } else if traces_malloc(new) && restarted_malloc(old, new) {
        notices.push("A change of level between the snapshots started the malloc figures afresh, so only mappings are compared.".into());
    } else if old.sample_bytes != new.sample_bytes {
        notices.push("The snapshots were sampled differently: malloc deltas are estimates.".into());
    }
    if old.sites.is_some() != new.sites.is_some() {
        notices.push(format!(
            "Only one snapshot has call sites (level {}, then {}), so sites are not compared.",
            old.level, new.level
        ));
    }
    if old.malloc_state == MallocState::Frozen && new.malloc_state != MallocState::Frozen {
        notices.push("The baseline's malloc figures were frozen before it was taken.".into());
    }
    if !old.lost.is_empty() {
        notices.push("The baseline is incomplete: it lost events.".into());
    }
    notices
}
