//! Every watched process on one screen: the answer to a query without a pid.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Write};

use super::host_account;
use super::placement::service;
use crate::model::scale::Scale;
use crate::model::snapshot::{Process, Snapshot};
use crate::model::usage::Mmap;
use crate::model::words::printable;
use crate::render::tree;

/// Reserved, committed and resident bytes.
#[derive(Clone, Copy, Default)]
struct Sizes([u64; 3]);

impl Sizes {
    fn add(&mut self, mmap: &Mmap) {
        let more = [mmap.reserved, mmap.committed, mmap.resident.unwrap_or(0)];
        self.0 = std::array::from_fn(|i| self.0[i].saturating_add(more[i]));
    }

    fn total(processes: &[Process]) -> Self {
        let mut total = Self::default();
        processes.iter().flat_map(|p| &p.categories).for_each(|c| total.add(&c.usage.mmap));
        total
    }
}

struct Layout {
    scale: Scale,
    top: usize,
    is_diff: bool,
}

/// Lists the `top` largest categories and processes; with a baseline, those that changed most.
pub fn render(
    now: &Snapshot,
    baseline: Option<&Snapshot>,
    scale: Scale,
    top: usize,
) -> Result<String, fmt::Error> {
    let layout = Layout { scale, top, is_diff: baseline.is_some() };
    let before = baseline.map_or(&[][..], |baseline| &baseline.processes);
    let mut out = format!("{}:\n\nNative Memory Tracking:\n\n", printable(&now.host));
    if let Some(baseline) = baseline {
        writeln!(out, "(Changes since {:.0})", baseline.taken_at)?;
    }
    let (empty, amount) = (Snapshot::default(), |before, now| layout.amount(before, now));
    host_account::memory(&mut out, baseline.unwrap_or(&empty), now, &amount)?;
    writeln!(out, "(Memory that processes share is counted in each of them)")?;
    match now.processes.iter().filter(|process| process.total.resident.is_none()).count() {
        0 => {}
        unread => writeln!(out, "(Resident figures leave out processes not read yet: #{unread})")?,
    }
    let total = layout.sizes(Sizes::total(before), Sizes::total(&now.processes));
    writeln!(out, "\nTotal: {total}\n       processes #{}\n", now.processes.len())?;
    layout.categories(&mut out, before, &now.processes)?;
    layout.processes(&mut out, before, &now.processes)?;
    host_account::cgroups(&mut out, baseline.unwrap_or(&empty), now, &amount, top)?;
    Ok(out)
}

impl Layout {
    fn amount(&self, before: u64, now: u64) -> String {
        match self.scale.delta(before, now) {
            delta if self.is_diff && delta != 0 => {
                format!("{} {delta:+}{}", self.scale.amount(now), self.scale.suffix())
            }
            _ => self.scale.amount(now),
        }
    }

    fn sizes(&self, before: Sizes, now: Sizes) -> String {
        let [reserved, committed, resident] = [0, 1, 2].map(|i| self.amount(before.0[i], now.0[i]));
        format!("reserved={reserved}, committed={committed}, resident={resident}")
    }

    fn categories(&self, out: &mut String, before: &[Process], now: &[Process]) -> fmt::Result {
        let mut sums: BTreeMap<&str, [Sizes; 2]> = BTreeMap::new();
        for (side, processes) in [before, now].into_iter().enumerate() {
            for category in processes.iter().flat_map(|process| &process.categories) {
                sums.entry(&category.name).or_default()[side].add(&category.usage.mmap);
            }
        }
        let mut rows: Vec<_> = sums.into_iter().collect();
        rows.retain(|(_, sides)| sides.iter().any(|sizes| self.scale.round(sizes.0[0]) > 0));
        rows.sort_by_key(|(_, [old, new])| Reverse((old.0[2].abs_diff(new.0[2]), new.0[2])));
        for (name, [old, new]) in rows.iter().take(self.top) {
            writeln!(out, "-{:>26} ({})", printable(name), self.sizes(*old, *new))?;
        }
        self.rest(out, "categories", rows.len())
    }

    fn processes(&self, out: &mut String, before: &[Process], now: &[Process]) -> fmt::Result {
        let mut pairs: BTreeMap<_, [Option<&Process>; 2]> = BTreeMap::new();
        for (side, processes) in [before, now].into_iter().enumerate() {
            for process in processes {
                pairs.entry((process.pid, process.started_at)).or_default()[side] = Some(process);
            }
        }
        let resident = |side: Option<&Process>| side.and_then(|p| p.total.resident).unwrap_or(0);
        let committed = |side: Option<&Process>| side.map_or(0, |p| p.total.usage.mmap.committed);
        let mut rows: Vec<_> = pairs.into_values().collect();
        rows.sort_by_key(|&[old, new]| {
            Reverse((resident(old).abs_diff(resident(new)), resident(new)))
        });

        let width = if self.is_diff { 24 } else { 12 };
        let mut row = |[pid, resident, committed, peak, threads, level, name]: [&str; 7]| {
            let sizes = format!("{resident:>width$} {committed:>width$} {peak:>12}");
            writeln!(out, "{pid:>7} {sizes} {threads:>7} {level:<7} {name}")
        };
        row(["\n    PID", "RESIDENT", "COMMITTED", "PEAK", "THREADS", "LEVEL", "COMMAND"])?;
        for &[old, new] in rows.iter().take(self.top) {
            let Some(process) = new.or(old) else { continue };
            let unread = [old, new].iter().flatten().any(|side| side.total.resident.is_none());
            let name = match service(process) {
                service if service == process.comm => tree::name(process).to_owned(),
                service => format!("{} ({service})", tree::name(process)),
            };
            row([
                &process.pid.to_string(),
                &if unread { "?".into() } else { self.amount(resident(old), resident(new)) },
                &self.amount(committed(old), committed(new)),
                &self.scale.amount(process.total.usage.mmap.peak_committed),
                &process.threads.map_or("?".into(), |threads| threads.to_string()),
                &new.map_or("ended".into(), |process| process.level.to_string()),
                &printable(&name),
            ])?;
        }
        self.rest(out, "processes", rows.len())
    }

    fn rest(&self, out: &mut String, what: &str, rows: usize) -> fmt::Result {
        match rows.saturating_sub(self.top) {
            0 => Ok(()),
            more => writeln!(out, "(more {what} #{more}; --top lists them)"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemon::series::tests::process;

    #[test]
    fn a_diff_leads_with_what_changed_and_keeps_the_ended() {
        let snapshot = |processes| Snapshot { processes, ..Snapshot::default() };
        let big = process(1, "big", &[("a", 900)]);
        let before = snapshot(vec![
            big.clone(),
            process(2, "web", &[("b", 10)]),
            process(3, "job", &[("b", 5)]),
        ]);
        let now = snapshot(vec![big, process(2, "web", &[("b", 40)])]);
        let text = render(&now, Some(&before), Scale::B, 2).unwrap();
        let lines: Vec<_> = text
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect();
        let expected = [
            "Total: reserved=3760 +100, committed=1880 +50, resident=940 +25",
            "processes #2",
            "",
            "- b (reserved=160 +100, committed=80 +50, resident=40 +25)",
            "- a (reserved=3600, committed=1800, resident=900)",
            "",
            "PID RESIDENT COMMITTED PEAK THREADS LEVEL COMMAND",
            "2 40 +30 80 +60 120 2 summary web",
            "3 0 -5 0 -10 15 2 ended job",
            "(more processes #1; --top lists them)",
        ];
        assert_eq!(lines[lines.len() - expected.len()..], expected);
    }
}
