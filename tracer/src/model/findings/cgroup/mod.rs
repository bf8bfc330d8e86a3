//! Conclusions about a cgroup: the parts that grow, and why a process of it was killed.

mod history;
#[cfg(test)]
pub(crate) mod tests;

use std::cmp::Reverse;

pub(crate) use self::history::History;
use crate::model::cgroup::{Cgroup, Growth, OomKill, Part, PartGrowth, list_parts};
use crate::model::finding::{Basis, Finding, FindingKind};
use crate::model::rate::per_hour;
use crate::model::scale::human;
use crate::model::words::span;

impl Cgroup {
    /// Works out the findings from the figures and the causes.
    pub(crate) fn conclude(&mut self) {
        let mut findings = Vec::new();
        for growth in self.growth.iter() {
            findings
                .extend(growth.parts.iter().map(|(&part, &rise)| self.growing(part, rise, growth)));
        }
        findings.sort_by_key(|it| (it.kind == FindingKind::Retention, Reverse(it.bytes)));
        self.findings =
            self.oom_kill.iter().map(|kill| self.killed(kill)).chain(findings).collect();
    }

    /// Takes the names of files and the addresses of sockets out of every field.
    pub(crate) fn remove_names(&mut self) {
        if self.causes.take().is_some() {
            self.conclude();
        }
    }

    /// Its most important finding of this kind, in words that may be served over HTTP.
    pub(crate) fn public_finding(&self, kind: FindingKind) -> Option<Finding> {
        let mut public = self.clone();
        public.remove_names();
        public.findings.into_iter().find(|finding| finding.kind == kind)
    }

    fn growing(&self, part: Part, rise: PartGrowth, growth: &Growth) -> Finding {
        let rate = per_hour(rise.bytes, growth.duration());
        let kind = match part {
            Part::PageCache => FindingKind::Retention,
            // Whether a process leaks is for its own findings to say.
            Part::Processes | Part::Swap | Part::Other => FindingKind::Unexplained,
            _ if rise.steady => FindingKind::Leak,
            _ => FindingKind::Unexplained,
        };
        let detail = match part {
            Part::Kernel => kernel_kind(growth, rise.bytes).map(|kind| format!(", mostly {kind}")),
            Part::PageCache => (self.charge.reclaimable_page_cache)
                .map(|bytes| format!(", of which {} can be reclaimed at once", human(bytes))),
            _ => None,
        };
        let pace = if rise.steady { "It rose steadily" } else { "It rose in steps, or is slowing" };
        let counts = match self.charge.parts.contains_key(&part) {
            true => "it counts against the limit",
            false => "it does not count against the memory limit",
        };
        Finding {
            kind,
            text: format!(
                "The cgroup's {} grew by {} in {} ({} an hour) to {}{}{}.",
                part.words(),
                human(rise.bytes),
                span(growth.duration()),
                human(rate),
                human(self.charge.part(part).unwrap_or(rise.bytes)),
                detail.unwrap_or_default(),
                self.cause(part, rise.bytes, true),
            ),
            bytes: rise.bytes,
            bytes_per_hour: Some(rate),
            category: Some(part.name().into()),
            basis: Basis::Totals,
            evidence: Some(format!("{pace}, by the kernel's own counters; {counts}.")),
            advice: Some(advice(part).into()),
            ..Finding::default()
        }
    }

    fn killed(&self, kill: &OomKill) -> Finding {
        let OomKill { at_limit, charge } = kill;
        let (current, parts) = (charge.current.unwrap_or(0), charge.main_parts());
        let place = match (charge.limit.map(human), at_limit) {
            (Some(limit), true) => format!("at the cgroup's limit of {limit}"),
            (Some(limit), false) => format!("in the cgroup, whose limit is {limit}"),
            (None, _) => "for want of memory on the host; the cgroup has no limit".into(),
        };
        // What came and went with the killed process between two readings is in none of them.
        let unseen = charge.room.filter(|&room| *at_limit && room > current / 2);
        let largest = parts.iter().find(|it| it.0 != Part::PageCache).copied();
        let (part, cause) = match (unseen, largest) {
            (Some(room), _) => {
                let rest = format!("; another {} came too fast to be read", human(room));
                (None, format!("{rest}, and went with the process"))
            }
            (None, Some((part, bytes))) => (Some(part), self.cause(part, bytes, false)),
            (None, None) => (None, String::new()),
        };
        Finding {
            kind: FindingKind::Spike,
            text: format!(
                "The OOM killer ended a process {place}. The fullest reading was {}: {}{cause}.",
                human(current),
                list_parts(parts.into_iter().take(3))
            ),
            bytes: charge.limit.filter(|_| *at_limit).unwrap_or(current),
            category: part.map(|part| part.name().into()),
            basis: Basis::Totals,
            advice: Some(advice(part.unwrap_or(Part::Processes)).into()),
            ..Finding::default()
        }
    }

    fn cause(&self, part: Part, bytes: u64, is_gain: bool) -> String {
        let holder = self.causes.as_ref().and_then(|causes| causes.behind(part, bytes, is_gain));
        holder.map(|holder| format!("; see {}", holder.words())).unwrap_or_default()
    }
}

/// The kind of kernel memory that makes up most of a rise.
fn kernel_kind(growth: &Growth, rise: u64) -> Option<&'static str> {
    let gained = growth.kernel?;
    let kinds = [
        (gained.slab_reclaimable, "cached dentries and inodes"),
        (gained.slab_unreclaimable, "objects that cannot be reclaimed"),
        (gained.page_tables, "page tables"),
        (gained.stacks, "the kernel stacks of threads"),
    ];
    kinds.into_iter().find(|kind| kind.0 > rise / 2).map(|kind| kind.1)
}

fn advice(part: Part) -> &'static str {
    match part {
        Part::Processes => "`nmt-trace why PID` on the process that grows names the code.",
        Part::PageCache => {
            "Usually nothing: the kernel reclaims it before it kills. Active pages do count in Kubernetes's working set; POSIX_FADV_DONTNEED drops files that are read or written once."
        }
        Part::Tmpfs => {
            "Delete or close the files, or keep them on a disk. Without swap they stay in memory, those with a name even after their process exits."
        }
        Part::Kernel => {
            "Look for descriptors, threads or small files that pile up, and for lookups of ever new paths: each leaves a dentry, which the kernel reclaims only under pressure."
        }
        Part::Sockets => {
            "Read or close those sockets, or cap SO_RCVBUF and SO_SNDBUF; `ss -tuamp` lists them."
        }
        Part::Hugetlb => {
            "The `huge` figures of the processes show who maps them. They are never reclaimed."
        }
        Part::Swap => {
            "Memory is being pushed out, so the processes grow by more than their resident size shows. Find the one that grows, or raise the limit."
        }
        Part::Other => {
            "Compare two copies of the cgroup's memory.stat: swap cache and drivers' memory are here."
        }
    }
}
