//! Forgets the sites of code that has come and gone, so that a program that keeps making code, as
//! with `exec` or class loaders, fills no table.
//!
//! A function counts as gone once two sweeps in a row have found no allocation under it. Only new
//! functions bring a sweep about, so a program with a fixed set of them keeps all its sites.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use tracer_common::frame::{FrameKind, RawFrame};
use tracer_common::owner::Owner;

/// No site is retired before there are this many functions.
const FUNCTIONS_AT_FIRST_SWEEP: usize = 4096;
const FUNCTIONS_BETWEEN_SWEEPS: usize = 1024;
const IDLE_SWEEPS: u64 = 2;
/// This many stay for their peaks, and as many for the bytes that they allocated.
const LARGEST_KEPT: usize = 256;
/// No real site's number has this bit.
const SUMS: u64 = 1 << 63;

/// The number of the site that sums the retired ones, by their owners in the kernel and in reports.
/// A rule's owner differs from the next in its low bits.
pub fn sum_site(charged: Owner, shown: Owner) -> u64 {
    SUMS | u64::from(shown.0 as u16) << 32 | u64::from(charged.0)
}

pub fn is_sum_site(number: u64) -> bool {
    number & SUMS != 0
}

/// What a site has done, in blocks and mappings together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    /// It holds something now, or did at the peak of the process.
    pub holds_memory: bool,
    pub peak_bytes: u64,
    pub allocated_bytes: u64,
}

#[derive(Default)]
pub struct Retirement {
    /// Those with interpreted frames, by number.
    sites: HashMap<u64, Watched>,
    /// The number of sweeps that there had been when each function last allocated.
    functions: HashMap<u64, u64>,
    functions_after_sweep: usize,
    sweeps: u64,
    /// Retired by the last sweep. An event that names one may still be on its way.
    leaving: HashSet<u64>,
}

struct Watched {
    functions: Box<[u64]>,
    /// At the last sweep.
    activity: Option<Activity>,
}

impl Retirement {
    pub fn on_stack(&mut self, site: u64, frames: &[RawFrame]) {
        let interpreted = frames.iter().filter(|it| it.kind != FrameKind::Native);
        let functions: Box<[u64]> = interpreted.map(|it| it.function()).collect();
        if !functions.is_empty() {
            self.functions.extend(functions.iter().map(|&it| (it, self.sweeps)));
            self.sites.insert(site, Watched { functions, activity: None });
            self.leaving.remove(&site);
        }
    }

    pub fn is_due(&self) -> bool {
        let next = self.functions_after_sweep + FUNCTIONS_BETWEEN_SWEEPS;
        self.functions.len() >= next.max(FUNCTIONS_AT_FIRST_SWEEP)
    }

    /// Returns the sites of code that has gone. Each is to be [`Self::retire`]d if it is still idle.
    pub fn sweep(&mut self, activity_of: impl Fn(u64) -> Activity) -> Vec<(u64, Activity)> {
        let mut idle = Vec::new();
        for (&number, site) in &mut self.sites {
            let now = activity_of(number);
            match site.activity.replace(now) {
                Some(before) if before != now => {
                    self.functions.extend(site.functions.iter().map(|&it| (it, self.sweeps)));
                }
                _ if now.holds_memory => {}
                _ => idle.push((number, now)),
            }
        }
        self.functions.retain(|_, last| self.sweeps - *last < IDLE_SWEEPS);
        (self.sweeps, self.functions_after_sweep) = (self.sweeps + 1, self.functions.len());

        let is_gone = |function| !self.functions.contains_key(function);
        idle.retain(|(number, _)| self.sites[number].functions.iter().any(is_gone));
        for size in [|it: &Activity| it.peak_bytes, |it: &Activity| it.allocated_bytes] {
            idle.sort_unstable_by_key(|(number, it)| (Reverse(size(it)), *number));
            idle.drain(..LARGEST_KEPT.min(idle.len()));
        }
        idle
    }

    pub fn forget(&mut self, site: u64) {
        self.sites.remove(&site);
    }

    pub fn retire(&mut self, site: u64) {
        self.forget(site);
        self.leaving.insert(site);
    }

    /// The sites that were retired since the last call, and have not come back.
    pub fn take_retired(&mut self) -> HashSet<u64> {
        std::mem::take(&mut self.leaving)
    }
}

#[cfg(test)]
mod tests {
    use tracer_common::runtimes::hotspot::JavaFrame;
    use tracer_common::runtimes::v8;

    use super::*;

    const MAIN: u64 = 0;

    fn add(retirement: &mut Retirement, site: u64, function: u64) {
        let frame = |value| RawFrame { kind: FrameKind::Python, value, detail: site };
        retirement.on_stack(site, &[frame(function), frame(MAIN)]);
    }

    #[test]
    fn a_storm_leaves_a_bounded_number_and_those_that_matter() {
        let (holder, spike, busy, seldom) = (1, 2, 3, 4);
        let mut retirement = Retirement::default();
        for site in 1..50_000 {
            add(&mut retirement, site, if site == seldom { busy } else { site });
            if retirement.is_due() {
                let activity = |number| Activity {
                    holds_memory: number == holder,
                    peak_bytes: if number == spike { 1 << 20 } else { number },
                    allocated_bytes: if number == busy { site / 1000 } else { number },
                };
                retirement.sweep(activity).iter().for_each(|it| retirement.retire(it.0));
            }
            assert!(retirement.sites.len() < 10_000 && retirement.functions.len() < 10_000);
        }
        assert!([holder, spike, busy, seldom].iter().all(|it| retirement.sites.contains_key(it)));
        assert!(retirement.take_retired().contains(&5));
    }

    #[test]
    fn new_code_at_one_address_brings_a_sweep() {
        let java = |fingerprint| {
            let (value, detail) =
                JavaFrame::Interpreted { method: 0x1000, fingerprint, bytecode: 0 }.encode();
            RawFrame { kind: FrameKind::Java, value, detail }
        };
        let javascript = |script_id| {
            let function = v8::Identity { shared: 0x1001, script_id, literal_id: 1 };
            let (value, detail) = v8::pack(function, v8::Place::Interpreted(0));
            RawFrame { kind: FrameKind::JavaScript, value, detail }
        };
        let (mut of_java, mut of_javascript) = (Retirement::default(), Retirement::default());
        for site in 0..FUNCTIONS_AT_FIRST_SWEEP as u64 {
            of_java.on_stack(site, &[java(site << 20)]);
            of_javascript.on_stack(site, &[javascript(site as u32)]);
        }
        assert!(of_java.is_due() && of_javascript.is_due());
    }

    #[test]
    fn many_sites_in_few_functions_bring_no_sweep() {
        let mut retirement = Retirement::default();
        (0..50_000).for_each(|site| add(&mut retirement, site, site % 3000));
        assert!(!retirement.is_due());
    }
}
