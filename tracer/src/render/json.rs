//! Snapshots and diffs as JSON. In a diff every figure is `{before, after, delta}`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::cgroup::CgroupDiff;
use super::{Options, census};
use crate::model::diff::{Pair, ProcessDiff, SiteDiff, compare};
use crate::model::jvm::{Jvm, MetaspaceUsage};
use crate::model::site::{Frame, SiteKind, Verdict};
use crate::model::snapshot::{FORMAT, Level, MallocState, Snapshot};
use crate::model::usage::Usage;

pub fn document(value: &impl Serialize, options: &Options) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    options.write_json(value, &mut bytes)?;
    Ok(bytes)
}

pub fn diff(before: &Snapshot, after: &Snapshot, options: &Options) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    options.write_json_diff(before, after, &mut bytes)?;
    Ok(bytes)
}

/// The text of a snapshot is many times its size in memory, so it goes straight to its file.
impl Options {
    pub(crate) fn write_json(&self, value: &impl Serialize, mut to: impl Write) -> io::Result<()> {
        if self.one_line {
            serde_json::to_writer(&mut to, value)?;
        } else {
            serde_json::to_writer_pretty(&mut to, value)?;
        }
        to.write_all(b"\n")
    }

    pub(crate) fn write_json_diff(
        &self,
        before: &Snapshot,
        after: &Snapshot,
        to: impl Write,
    ) -> io::Result<()> {
        self.write_json(&whole_diff(before, after, &compare(before, after)), to)
    }
}

fn whole_diff<'a>(
    before: &'a Snapshot,
    after: &'a Snapshot,
    processes: &'a [ProcessDiff],
) -> Diff<'a> {
    let tracer = Pair { before: before.tracer, after: after.tracer };
    Diff {
        format: FORMAT,
        baseline: Origin { host: &before.host, taken_at: before.taken_at },
        origin: Origin { host: &after.host, taken_at: after.taken_at },
        tracer: Figures::from([
            ("resident", tracer.map(|memory| memory.resident)),
            ("kernel_bytes", tracer.map(|memory| memory.kernel_bytes)),
        ]),
        processes: processes.iter().map(process).collect(),
        cgroups: after.cgroups.iter().map(|cgroup| CgroupDiff::new(cgroup, before)).collect(),
    }
}

type Figure = Pair<Option<u64>>;
type Figures = BTreeMap<&'static str, Figure>;

#[derive(Serialize)]
struct Diff<'a> {
    format: u32,
    baseline: Origin<'a>,
    #[serde(flatten)]
    origin: Origin<'a>,
    tracer: Figures,
    processes: Vec<Process<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cgroups: Vec<CgroupDiff<'a>>,
}

#[derive(Serialize)]
struct Origin<'a> {
    host: &'a str,
    taken_at: Timestamp,
}

#[derive(Serialize)]
struct Process<'a> {
    pid: u32,
    baseline_pid: Option<u32>,
    comm: &'a str,
    level: Level,
    exited: bool,
    malloc_state: MallocState,
    lost: &'a BTreeMap<String, u64>,
    notices: Vec<&'a String>,
    threads: Figure,
    /// `classes`, `metadata` and `class_space`, for a JVM.
    #[serde(flatten)]
    jvm: BTreeMap<&'static str, Figures>,
    total: Total,
    categories: Vec<Category<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sites: Option<Vec<Site<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    census: Option<serde_json::Value>,
}

#[derive(Serialize)]
struct Total {
    #[serde(flatten)]
    usage: Change,
    resident: Figure,
    page_tables: Figure,
}

#[derive(Serialize)]
struct Category<'a> {
    name: &'a str,
    #[serde(flatten)]
    usage: Change,
}

#[derive(Serialize)]
struct Site<'a> {
    category: &'a str,
    kind: SiteKind,
    #[serde(flatten)]
    usage: Change,
    complete: bool,
    stack: &'a [Arc<Frame>],
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    verdict: Option<Verdict>,
}

#[derive(Serialize)]
struct Change {
    reserved: Figure,
    committed: Figure,
    malloc: Figures,
    mmap: Figures,
    #[serde(skip_serializing_if = "Option::is_none")]
    arena: Option<Figures>,
}

fn process<'a>(diff: &'a ProcessDiff) -> Process<'a> {
    let process = diff.process;
    let classes = process.classes.map(|_| {
        Figures::from([
            ("instance", diff.figure(|p| Some(p.classes?.instance))),
            ("array", diff.figure(|p| p.classes?.array)),
        ])
    });
    let space = |read: fn(&Jvm) -> Option<MetaspaceUsage>| {
        let space = diff.figure(|p| read(p.jvm.as_ref()?));
        space.after.map(|_| {
            Figures::from([
                ("reserved", space.map(|side| side.map(|space| space.reserved))),
                ("committed", space.map(|side| side.map(|space| space.committed))),
                ("used", space.map(|side| side.map(|space| space.used))),
            ])
        })
    };
    let jvm = [
        ("classes", classes),
        ("metadata", space(|jvm| jvm.metadata)),
        ("class_space", space(|jvm| jvm.class_space)),
    ];
    Process {
        pid: process.pid,
        baseline_pid: diff.sides.before.map(|old| old.pid),
        comm: &process.comm,
        level: process.level,
        exited: process.exited,
        malloc_state: diff.malloc_state(),
        lost: &process.lost,
        notices: diff.notices.iter().chain(&process.notices).collect(),
        threads: diff.figure(|p| p.threads),
        jvm: jvm.into_iter().filter_map(|(name, figures)| Some((name, figures?))).collect(),
        total: Total {
            usage: change(&diff.total),
            resident: diff.figure(|p| p.total.resident),
            page_tables: diff.figure(|p| p.total.page_tables),
        },
        categories: (diff.categories.iter())
            .map(|category| Category { name: category.name, usage: change(&category.usage) })
            .collect(),
        sites: diff.sites.as_ref().map(|sites| sites.iter().map(site).collect()),
        census: census::json::diff(diff),
    }
}

fn site<'a>(diff: &'a SiteDiff) -> Site<'a> {
    Site {
        category: &diff.site.category,
        kind: diff.site.kind,
        usage: change(&diff.usage),
        complete: diff.site.complete,
        stack: &diff.site.stack,
        label: diff.site.label.as_deref(),
        verdict: diff.site.verdict.filter(|_| !diff.vanished),
    }
}

fn change(usage: &Pair<Usage>) -> Change {
    Change {
        reserved: usage.map(|u| Some(u.reserved)),
        committed: usage.map(|u| Some(u.committed)),
        malloc: Figures::from([
            ("bytes", usage.map(|u| u.malloc.bytes)),
            ("count", usage.map(|u| u.malloc.count)),
            ("allocations", usage.map(|u| u.malloc.allocations)),
            ("allocated_bytes", usage.map(|u| u.malloc.allocated_bytes)),
        ]),
        mmap: Figures::from([
            ("reserved", usage.map(|u| Some(u.mmap.reserved))),
            ("committed", usage.map(|u| Some(u.mmap.committed))),
            ("resident", usage.map(|u| u.mmap.resident)),
            ("pss", usage.map(|u| u.mmap.pss)),
            ("private_dirty", usage.map(|u| u.mmap.private_dirty)),
            ("swap", usage.map(|u| u.mmap.swap)),
            ("lazy_free", usage.map(|u| u.mmap.lazy_free)),
            ("huge", usage.map(|u| u.mmap.huge)),
            ("hugetlb", usage.map(|u| u.mmap.hugetlb)),
        ]),
        arena: usage.map(|u| u.arena).or_zero().map(|arena| {
            Figures::from([
                ("bytes", arena.map(|arena| Some(arena.bytes))),
                ("count", arena.map(|arena| Some(arena.count))),
            ])
        }),
    }
}
