//! `--budget`: malloc is traced without a break while the credit lasts, and in bursts from then on.

use super::bursts::{Bursts, Moment};
use super::credit::Credit;
use super::program::Program;
use super::step::{Effect, Step};

/// A timer is never set closer than this.
const LEAST_DELAY_NANOS: u64 = 1_000_000;

#[derive(Default)]
pub struct Budget {
    /// Of one core. It takes effect when the malloc figures next start afresh.
    pub share: Option<f64>,
    credit: Option<Credit>,
    /// When `advance` must next be called, at the latest.
    pub due_at: Option<u64>,
}

impl Budget {
    pub fn new(share: Option<f64>) -> Self {
        Self { share, ..Self::default() }
    }

    /// For when a program's first probes are about to be placed.
    pub fn restart(&mut self, now: Moment) {
        self.credit = self.share.map(|share| Credit::new(share, now.at, now.cost));
    }

    pub fn spend_all(&mut self) {
        self.credit.iter_mut().for_each(Credit::spend_all);
    }

    /// Returns whether the probes must come out.
    pub fn advance(
        &mut self,
        step: &mut Step,
        program: &mut Program,
        now: Moment,
        probes_are_out: bool,
    ) -> bool {
        self.due_at = None;
        let Some(credit) = &mut self.credit else { return false };
        credit.update(now.at, now.cost);
        let wanted_probes = program.wants_probes();
        let is_exact = program.heap.is_live() && !program.allocators.is_empty();
        if is_exact && credit.nanos < 0.0 {
            credit.repay_advance();
            begin_bursts(step, program, now, credit.share);
        }
        let delay = match &mut program.bursts {
            Some(bursts) => {
                if probes_are_out {
                    bursts.on_all_removed(now);
                }
                bursts.advance(step, now.cost, credit, &program.mappings);
                bursts.delay(now.at, credit)
            }
            None => wanted_probes.then(|| credit.time_down_to(0.0)),
        };
        self.due_at = delay.map(|delay| now.at.saturating_add(delay.max(LEAST_DELAY_NANOS)));
        wanted_probes && !program.wants_probes()
    }
}

fn begin_bursts(step: &mut Step, program: &mut Program, now: Moment, share: f64) {
    let has_headers = program.allocators.iter().all(|name| name == "glibc");
    program.bursts =
        Some(Bursts::new(step, now.cost, share, has_headers, program.heap.has_sites()));
    program.heap.freeze(step.now.tick);
    step.effects.push(Effect::DiscardBlocks);
}

pub fn end_bursts(step: &mut Step, program: &mut Program) {
    step.effects.extend(program.bursts.take().map(|it| Effect::Release(Box::new(it))));
}
