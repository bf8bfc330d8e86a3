//! Several processes as one table: their tree, with like workers summed and shared memory counted once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use crate::model::diff::{Pair, ProcessDiff};
use crate::model::snapshot::Process;

/// A worker stands out if it is this much above its like, and half as large again.
const ODD_BYTES: u64 = 4 << 20;
const MOST_ODD: usize = 3;
const DEEPEST_INDENT: usize = 6;

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub process: &'a Process,
    pub is_running: bool,
    /// Its footprint at the start of the comparison, and now.
    pub bytes: Option<Pair<u64>>,
}

pub struct Row<'a> {
    /// How many ancestors are in the table.
    pub depth: usize,
    /// Largest first; never empty.
    pub members: Vec<Member<'a>>,
    pub label: String,
}

pub struct Tree<'a> {
    pub rows: Vec<Row<'a>>,
    /// Every process.
    pub total: Row<'a>,
}

impl<'a> Member<'a> {
    /// Each with its growth since tracing began.
    pub fn since_attach(processes: &'a [Process]) -> Vec<Self> {
        let began = processes.iter().map(|process| process.attached_at).min();
        let member = |process: &'a Process| {
            let bytes = process.footprint.map(|footprint| Pair {
                before: if Some(process.started_at) > began { 0 } else { footprint.first_bytes },
                after: if process.exited { 0 } else { footprint.bytes },
            });
            Self { process, is_running: !process.exited, bytes }
        };
        processes.iter().map(member).collect()
    }

    pub fn of_diff(diff: &ProcessDiff<'a>) -> Self {
        let bytes = diff.figure(|it| it.footprint.map(|now| if it.exited { 0 } else { now.bytes }));
        let is_running = diff.sides.after.is_some_and(|process| !process.exited);
        Self { process: diff.process, is_running, bytes: bytes.known() }
    }

    fn peak(&self) -> u64 {
        let resident = self.process.total.resident.unwrap_or(0);
        self.process.footprint.map_or(resident, |footprint| footprint.peak_bytes)
    }

    fn gain(&self) -> u64 {
        self.bytes.map_or(0, |bytes| bytes.after.saturating_sub(bytes.before))
    }
}

pub fn name(process: &Process) -> &str {
    process.title.as_deref().unwrap_or(&process.comm)
}

impl<'a> Row<'a> {
    fn new(depth: usize, members: Vec<Member<'a>>) -> Self {
        let mut words = Vec::from_iter(name(members[0].process).split(' '));
        for other in &members[1..] {
            let same =
                words.iter().zip(name(other.process).split(' ')).take_while(|(a, b)| *a == b);
            words.truncate(same.count());
        }
        let shared =
            if words.is_empty() { members[0].process.comm.clone() } else { words.join(" ") };
        let label = match members.len() {
            1 => shared,
            count => format!("{count} x {shared}"),
        };
        Self { depth, members, label }
    }

    pub fn indented_label(&self) -> String {
        "  ".repeat(self.depth.min(DEEPEST_INDENT)) + &self.label
    }

    /// None for a row of several.
    pub fn pid(&self) -> Option<u32> {
        (self.members.len() == 1).then(|| self.members[0].process.pid)
    }

    pub fn has_exited(&self) -> bool {
        self.running().next().is_none()
    }

    fn running(&self) -> impl Iterator<Item = &'a Process> {
        self.members.iter().filter(|it| it.is_running).map(|it| it.process)
    }

    /// Of the running processes for which the figure was read.
    pub fn sum(&self, figure: impl Fn(&Process) -> Option<u64>) -> Option<u64> {
        self.running().filter_map(figure).reduce(u64::saturating_add)
    }

    pub fn pss(&self) -> Option<u64> {
        self.sum(|process| process.total.usage.mmap.pss)
    }

    /// What PSS leaves out: swap and hugetlb pages. Shared hugetlb pages are taken to be the same ones.
    pub fn beyond_pss(&self) -> u64 {
        let own = self.sum(|it| Some(it.footprint?.bytes.saturating_sub(it.total.usage.mmap.pss?)));
        let shared = self.running().filter_map(|it| Some(it.footprint?.shared_hugetlb)).max();
        own.unwrap_or(0).saturating_add(shared.unwrap_or(0))
    }

    pub fn growth(&self) -> Option<Pair<u64>> {
        self.members.iter().filter_map(|member| member.bytes).reduce(|mut sum, more| {
            sum.add(more);
            sum
        })
    }

    /// That of its highest member, since peaks do not add up.
    pub fn peak(&self) -> Option<u64> {
        self.members.iter().filter_map(|it| Some(it.process.footprint?.peak_bytes)).max()
    }

    /// Growth weighs more than size, and one process more than the same bytes in many.
    fn interest(&self) -> u64 {
        let weight = |it: &Member| it.gain().saturating_mul(4).saturating_add(it.peak());
        let weights = || self.members.iter().map(weight);
        weights().fold(0, u64::max).saturating_add(weights().fold(0, u64::saturating_add) / 4)
    }
}

impl<'a> Tree<'a> {
    /// A parent comes before its children, and among siblings the most interesting is first.
    pub fn new(members: Vec<Member<'a>>) -> Self {
        let index: HashMap<u32, usize> = members.iter().map(|it| it.process.pid).zip(0..).collect();
        let mut children = HashMap::<Option<u32>, Vec<Member>>::new();
        for member in &members {
            let parent = member.process.parent_pid.filter(|pid| index.contains_key(pid));
            children.entry(parent).or_default().push(*member);
        }
        let (mut rows, mut pending) = (Vec::new(), Vec::new());
        // A reused pid can make a circle of parents, which no root leads to.
        while let Some(&parent) = children.keys().min() {
            pending.extend(siblings(0, children.remove(&parent).unwrap_or_default()));
            while let Some(row) = pending.pop() {
                let pids = row.members.iter().map(|member| Some(member.process.pid));
                let below = pids.filter_map(|pid| children.remove(&pid)).flatten().collect();
                pending.extend(siblings(row.depth + 1, below));
                rows.push(row);
            }
        }
        Self { rows, total: Row { depth: 0, members, label: "Total".into() } }
    }

    /// Keeps the first row and the most interesting, and sums the others in a last one.
    pub fn shorten(&mut self, most_rows: usize) {
        if self.rows.len() <= most_rows.max(2) {
            return;
        }
        let mut ranked = Vec::from_iter(std::mem::take(&mut self.rows).into_iter().enumerate());
        ranked.sort_by_cached_key(|(place, row)| (*place != 0, Reverse(row.interest())));
        let rest = ranked.split_off(most_rows.max(2) - 1).into_iter();
        let members = Vec::from_iter(rest.flat_map(|(_, row)| row.members));
        ranked.sort_by_key(|(place, _)| *place);
        self.rows.extend(ranked.into_iter().map(|(_, row)| row));
        self.rows.push(Row { depth: 0, label: format!("{} more", members.len()), members });
    }
}

/// The rows of one generation, the least interesting first.
fn siblings(depth: usize, members: Vec<Member<'_>>) -> Vec<Row<'_>> {
    let mut kinds = BTreeMap::<_, Vec<Member>>::new();
    for member in members {
        // A title starts with the worker's role, and goes on with its number, client or state.
        let words = member.process.title.iter().flat_map(|title| title.split(' ').take(3));
        let role: String = words.flat_map(str::chars).filter(|c| !c.is_ascii_digit()).collect();
        kinds.entry((&member.process.comm, role, member.is_running)).or_default().push(member);
    }
    let mut rows = Vec::new();
    for mut like in kinds.into_values() {
        like.sort_by_key(|it| Reverse(it.peak().saturating_add(it.gain())));
        let stands_out =
            |size: u64, usual: u64| size >= usual.saturating_add(ODD_BYTES.max(usual / 2));
        let usual = like[like.len() / 2];
        let is_odd = |it: &Member| {
            stands_out(it.peak(), usual.peak()) || stands_out(it.gain(), usual.gain())
        };
        let odd = like.extract_if(.., |it| is_odd(it)).take(MOST_ODD);
        rows.extend(odd.map(|member| Row::new(depth, vec![member])));
        rows.push(Row::new(depth, like));
    }
    rows.sort_by_cached_key(Row::interest);
    rows
}
