//! Sites that have one cause: those that share the user's frame.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::runtime::{self, Role};
use super::trend::before_teardown;
use crate::model::code::{self, Author};
use crate::model::estimate::Estimate;
use crate::model::finding::{Basis, Finding, FindingKind};
use crate::model::site::{Frame, Site, SiteKind, Verdict};
use crate::model::snapshot::{Process, builtin};
use crate::model::verdict::{FloorHistory, Floors};

#[derive(Clone)]
pub(super) struct Group<'a> {
    /// Each with its index in the process's sites; largest first, and never empty.
    pub members: Vec<(usize, &'a Site)>,
    pub role: Role,
    /// The members' floors together; none in a saved snapshot.
    pub history: Option<FloorHistory>,
    /// What the members hold, or held before the program's teardown.
    pub bytes: u64,
}

/// The function or the address of a frame, then its file and line.
type Place<'a> = (&'a str, Result<&'a str, u64>, Option<&'a str>, Option<u32>);

pub(super) fn of(process: &Process) -> Vec<Group<'_>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, site) in process.sites.iter().flatten().enumerate() {
        let role = runtime::role(site);
        let places = if role.names_a_cause() { places(site) } else { Vec::new() };
        let category = places.is_empty().then_some(&site.category);
        groups.entry((role, site.kind, category, places)).or_default().push((index, site));
    }
    groups.into_iter().map(|((role, ..), members)| Group::new(process, role, members)).collect()
}

/// The user's line, else a library's function, else the interpreter's innermost calls.
fn places(site: &Site) -> Vec<Place<'_>> {
    fn place(frame: &Frame, with_line: bool) -> Place<'_> {
        let function = frame.function.as_deref().ok_or(frame.offset);
        (&frame.module, function, frame.file.as_deref(), frame.line.filter(|_| with_line))
    }
    let Some(own) = code::user_frame(&site.stack) else {
        let compiled = site.stack.iter().take_while(|frame| frame.module != "[anonymous]");
        return compiled.take(3).map(|frame| place(frame, false)).collect();
    };
    let frame = &site.stack[own];
    let (module, function, file, line) =
        place(frame, code::each_author(&site.stack).nth(own) == Some(Author::User));
    // A runtime may move a method from one module to another as it compiles it.
    vec![(if frame.language.is_some() { "" } else { module }, function, file, line)]
}

impl<'a> Group<'a> {
    pub fn new(process: &Process, role: Role, mut members: Vec<(usize, &'a Site)>) -> Self {
        members.sort_by_key(|(_, site)| Reverse((site.live_bytes(), site.peak_bytes())));
        let live = members.iter().map(|it| it.1.live_bytes()).fold(0, u64::saturating_add);
        let histories = Vec::from_iter(members.iter().filter_map(|it| it.1.floors.as_ref()));
        let sum = Floors::sum(&Vec::from_iter(histories.iter().map(|it| &it.floors)));
        let (floors, bytes) = match sum {
            Some(sum) if process.exited => {
                let count = before_teardown(&Vec::from_iter(sum.spans.iter().map(|it| it.floor)));
                let held = sum.spans[..count].last().map_or(0, |it| it.high);
                (Some(sum.cut_to(count)), live.max(held))
            }
            sum => (sum.map(|it| it.now_at(live)), live),
        };
        let history = floors.map(|floors| FloorHistory { floors, tick: histories[0].tick });
        Self { members, role, history, bytes }
    }

    pub fn largest(&self) -> &'a Site {
        self.members[0].1
    }

    pub fn has(&self, site: usize) -> bool {
        self.members.iter().any(|member| member.0 == site)
    }

    pub fn is_malloc(&self) -> bool {
        self.largest().kind == SiteKind::Malloc
    }

    pub fn is_managed(&self) -> bool {
        runtime::is_managed(self.largest())
    }

    /// The category under which its pages are resident.
    pub fn resident_category(&self) -> &'a str {
        if self.is_malloc() { builtin::ALLOCATOR } else { &self.largest().category }
    }

    pub fn frame(&self) -> Option<&'a Arc<Frame>> {
        self.largest().user_frame().filter(|_| self.role.names_a_cause())
    }

    pub fn sum(&self, figure: impl Fn(&Site) -> Option<u64>) -> u64 {
        self.members.iter().filter_map(|it| figure(it.1)).fold(0, u64::saturating_add)
    }

    /// If its figures come from bursts.
    pub fn estimate(&self) -> Option<Estimate> {
        let estimates = self.members.iter().filter_map(|it| it.1.estimate);
        // The short-lived blocks of its other sites say nothing about those that stay.
        estimates.reduce(|sum, it| if it.samples == 0 { sum } else { sum.plus(it) })
    }

    pub fn blocks(&self) -> u64 {
        self.sum(|site| site.usage.malloc.count)
    }

    /// `bytes` of it, with the header and padding that malloc adds to each block.
    pub fn with_overhead(&self, bytes: u64) -> u64 {
        const BLOCK_OVERHEAD: f64 = 16.0;
        let share = BLOCK_OVERHEAD * self.blocks() as f64 / self.bytes.max(1) as f64;
        (bytes as f64 * (1.0 + share)) as u64
    }

    /// The sampling interval of its figures, or 0 if they are exact.
    pub fn noise(&self, process: &Process) -> u64 {
        process.sample_bytes.filter(|_| self.is_malloc()).unwrap_or(0)
    }

    /// What it gained in the last `duration` and still holds; without a history, all that it holds.
    pub fn gained_in(&self, duration: Duration) -> u64 {
        self.history.as_ref().map_or(self.bytes, |FloorHistory { floors, tick }| {
            floors.gained_in(duration.div_duration_f64(*tick).round() as u64)
        })
    }

    /// It has levelled off, or it gives its memory back.
    pub fn is_bounded(&self, process: &Process) -> bool {
        let verdict = match &self.history {
            // An estimate is too rough to explain growth away.
            _ if self.estimate().is_some() => None,
            Some(history) => Some(history.floors.judge(history.tick, self.noise(process)).verdict),
            None => self.largest().verdict,
        };
        matches!(verdict, Some(Verdict::Steady | Verdict::Transient))
            || verdict.is_some() && self.is_a_full_cache()
    }

    /// It filled too late for a verdict, but has only replaced its blocks for a third of the time.
    fn is_a_full_cache(&self) -> bool {
        let Some(FloorHistory { floors, .. }) = &self.history else { return false };
        let replaces = self.sum(|site| site.usage.malloc.allocations) / 5 > self.blocks() / 4;
        replaces && floors.gained_in(floors.ticks() / 3) < self.bytes / 25
    }

    /// `grow (table.c:42)`; or, with no frame of the user's, the interpreter's function or the category.
    pub fn place(&self) -> String {
        let site = self.largest();
        let mut frames = site.stack.iter().zip(code::each_author(&site.stack));
        let caller = frames.find(|it| it.1 != Author::Runtime && it.0.function.is_some());
        let frame = self.frame().or(caller.map(|it| it.0)).filter(|_| self.role.names_a_cause());
        frame.map_or_else(|| site.category.clone(), |frame| code::place(frame))
    }

    /// A finding that points at these sites, with its words still to be filled in.
    pub fn finding(&self, kind: FindingKind, bytes: u64) -> Finding {
        let site = self.largest();
        Finding {
            kind,
            bytes,
            category: Some(site.category.clone()),
            basis: site.estimate.map_or(Basis::Traced, |it| it.basis),
            frame: self.frame().cloned(),
            stack: if self.role.names_a_cause() { site.stack.clone() } else { Vec::new() },
            sites: self.members.iter().map(|it| it.0).collect(),
            ..Finding::default()
        }
    }
}
