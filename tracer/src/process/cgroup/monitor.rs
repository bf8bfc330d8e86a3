//! One cgroup over time: its readings, its OOM kills, and what was found to hold its memory.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use nix::time::ClockId;

use super::controller;
use super::location::Location;
use super::survey::{self, Survey};
use crate::model::cgroup::{Causes, Cgroup, Charge, Growth, OomKill, Part};
use crate::model::findings::cgroup::History;

/// Surveys take at most about this fraction of one core.
const SURVEY_SHARE: u32 = 50;
const SURVEY_TIME: Duration = Duration::from_secs(1);
/// How long an OOM kill stays a finding.
const KILL_SHOWN: Duration = Duration::from_secs(3600);
/// A kill may show in the counters this long before its process has ended and been reaped.
const JUST_NOW: Duration = Duration::from_secs(30);
const CAUSES_SHOWN: usize = 5;

pub struct Monitor {
    pub location: Location,
    /// The last reading that succeeded.
    charge: Charge,
    history: History,
    has_vanished: bool,
    /// With when it was seen.
    oom_kill: Option<(OomKill, Instant)>,
    first_causes: Option<Causes>,
    survey: Option<Survey>,
    /// A survey runs on a thread of its own, since a target's file system may hang.
    running: Option<Receiver<Surveyed>>,
    rested_at: Instant,
}

struct Surveyed {
    survey: Survey,
    /// Read only for the first survey, to see whether it can be the baseline.
    charge_after: Option<Charge>,
    took: Duration,
}

impl Monitor {
    /// Growth is judged over the last `window`, or else over all the readings.
    pub fn new(location: Location, window: Option<Duration>) -> Self {
        Self {
            location,
            charge: Charge::default(),
            history: window.map(History::sliding).unwrap_or_default(),
            has_vanished: false,
            oom_kill: None,
            first_causes: None,
            survey: None,
            running: None,
            rested_at: Instant::now(),
        }
    }

    pub fn charge(&self) -> &Charge {
        &self.charge
    }

    pub fn has_vanished(&self) -> bool {
        self.has_vanished
    }

    pub fn growth(&self) -> Option<Growth> {
        self.history.growth(self.charge.room)
    }

    /// How far the charge has moved since the last reading. It is cheap to ask.
    pub fn drift(&self) -> Option<u64> {
        Some(controller::current(&self.location)?.abs_diff(self.charge.current?))
    }

    pub fn read(&mut self) {
        self.collect_survey(Duration::ZERO);
        let charge = controller::read(&self.location);
        self.has_vanished = charge.is_none() && !self.location.exists();
        let Some(charge) = charge else { return };
        let earlier = std::mem::replace(&mut self.charge, charge);
        if earlier.oom_kills.is_some() && self.charge.oom_kills > earlier.oom_kills {
            let hit_limit = self.charge.limit_hits > earlier.limit_hits || earlier.is_near_limit();
            let fullest = std::cmp::max_by_key(earlier, self.charge.clone(), Charge::needed);
            let at_limit = fullest.limit.is_some() && hit_limit;
            self.oom_kill = Some((OomKill { at_limit, charge: fullest }, Instant::now()));
        }
        self.history.record(&self.with_uncounted());
    }

    /// Starts to look at what `pids` hold, unless it is too soon after the last time.
    pub fn survey_if_rested(&mut self, pids: impl FnOnce(&Location) -> Vec<u32>) {
        if self.is_rested() {
            self.survey(pids(&self.location), Duration::ZERO);
        }
    }

    /// Enough time has passed since the last survey ended, for how long it took.
    pub fn is_rested(&mut self) -> bool {
        self.collect_survey(Duration::ZERO);
        self.rested_at <= Instant::now()
    }

    /// Starts to look at what `pids` hold, and waits up to `patience` for the result.
    pub fn survey(&mut self, pids: Vec<u32>, patience: Duration) {
        self.collect_survey(patience);
        // What the processes held when last seen says more than nothing.
        if self.running.is_some() || pids.is_empty() || self.charge.current.is_none() {
            return;
        }
        let (charge, (sender, receiver)) = (self.charge.clone(), mpsc::channel());
        let location_if_first = self.first_causes.is_none().then(|| self.location.clone());
        let started = std::thread::Builder::new().name("nmt-survey".into()).spawn(move || {
            let survey = survey::take(&pids, &charge, SURVEY_TIME);
            let charge_after = location_if_first.and_then(|it| controller::read(&it));
            let took = ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(SURVEY_TIME, Duration::from);
            sender.send(Surveyed { survey, charge_after, took }).is_ok()
        });
        self.running = started.ok().map(|_| receiver);
        self.collect_survey(patience);
    }

    fn collect_survey(&mut self, patience: Duration) {
        match self.running.as_ref().map(|running| running.recv_timeout(patience)) {
            None | Some(Err(RecvTimeoutError::Timeout)) => return,
            Some(Err(RecvTimeoutError::Disconnected)) => {}
            Some(Ok(Surveyed { mut survey, charge_after, took })) => {
                if let Some(last) = &self.survey {
                    // A process that is killed as we look must still explain the kill.
                    survey.causes.restore_holders_of(&survey.ended, &last.causes);
                }
                if self.first_causes.is_none() {
                    // A first look that comes after the growth, or during it, is no baseline for it.
                    charge_after.iter().for_each(|it| self.history.record(it));
                    let grown = self.growth().unwrap_or_default().parts;
                    let is_late = Part::OUTSIDE_PROCESSES.iter().any(|it| grown.contains_key(it));
                    self.first_causes =
                        Some(if is_late { Causes::default() } else { survey.causes.clone() });
                }
                (self.survey, self.rested_at) =
                    (Some(survey), Instant::now() + took * SURVEY_SHARE);
            }
        }
        self.running = None;
    }

    fn with_uncounted(&self) -> Charge {
        let mut charge = self.charge.clone();
        for (&part, &bytes) in self.survey.iter().flat_map(|survey| &survey.uncounted) {
            if charge.part(part).is_none() {
                charge.outside.insert(part, bytes);
            }
        }
        charge
    }

    /// As of the last reading.
    pub fn report(&self) -> Cgroup {
        self.report_of(self.with_uncounted(), self.oom_kill_within(KILL_SHOWN))
    }

    /// As it stood when the OOM killer ended one of its processes, which has just happened.
    pub fn report_oom_kill(&mut self) -> Cgroup {
        self.read();
        // A cgroup may be removed with its last process, and its counters with it.
        let last =
            || OomKill { at_limit: self.charge.is_near_limit(), charge: self.charge.clone() };
        let kill = self.oom_kill_within(JUST_NOW).unwrap_or_else(last);
        self.report_of(kill.charge.clone(), kill.charge.current.map(|_| kill))
    }

    fn oom_kill_within(&self, age: Duration) -> Option<OomKill> {
        self.oom_kill.clone().filter(|(_, seen_at)| seen_at.elapsed() < age).map(|(kill, _)| kill)
    }

    fn report_of(&self, charge: Charge, oom_kill: Option<OomKill>) -> Cgroup {
        let causes = self.survey.as_ref().zip(self.first_causes.as_ref());
        let mut cgroup = Cgroup {
            path: self.location.path.clone(),
            growth: self.history.growth(charge.room),
            causes: causes.map(|(now, first)| now.causes.clone().since(first, CAUSES_SHOWN)),
            notices: Vec::from_iter(self.notice().map(String::from)),
            charge,
            oom_kill,
            ..Cgroup::default()
        };
        cgroup.conclude();
        cgroup
    }

    fn notice(&self) -> Option<&'static str> {
        Some(match (self.has_vanished, self.charge.current) {
            (true, Some(_)) => "The cgroup has been removed; these are its last figures.",
            (true, None) => "The cgroup has been removed.",
            (false, Some(_)) => return None,
            (false, None) if self.location.path == "/" => {
                "The root cgroup has no charge of its own; `nmt-trace query` accounts for the host."
            }
            (false, None) => {
                "The cgroup has no memory controller, so its charge is unknown. Name its directory in the v1 memory hierarchy if there is one, or else add +memory to its parent's cgroup.subtree_control."
            }
        })
    }
}
