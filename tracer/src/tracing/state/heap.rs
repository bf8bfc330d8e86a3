//! Whether a program's malloc calls are counted.

use super::cross_check::CrossCheck;
use super::equal_sites::EqualSites;
use super::history::HeapHistory;
use super::step::Now;
use crate::model::snapshot::Level;
use crate::tracing::settings::Plan;

#[derive(Default)]
pub enum Heap {
    #[default]
    Off,
    /// The probes are going in, and count nothing until all are there.
    Starting,
    Live(Box<HeapFigures>),
    /// The probes were removed at this tick, and the figures stand as they were then.
    Frozen(Box<HeapFigures>, u64),
    /// The plan has changed. The counters start afresh once the last probe is out, since a call that
    /// is still inside a probe could otherwise subtract from the new ones.
    Closing,
}

/// What the tracer keeps beside the kernel's counters.
pub struct HeapFigures {
    pub level: Level,
    pub sample_bytes: Option<u64>,
    pub first_tick: u64,
    pub history: HeapHistory,
    pub cross_check: CrossCheck,
    /// The book's count when these figures began.
    pub unknown_frees_before: u64,
    pub equal_sites: EqualSites,
}

impl Heap {
    pub fn live(plan: &Plan, now: Now, unknown_frees_before: u64) -> Self {
        Self::Live(Box::new(HeapFigures {
            level: plan.level,
            sample_bytes: plan.sample_bytes,
            first_tick: now.tick,
            history: HeapHistory::starting_at(now.tick),
            cross_check: CrossCheck::starting_at(now.nanos),
            unknown_frees_before,
            equal_sites: EqualSites::default(),
        }))
    }

    pub fn figures(&self) -> Option<&HeapFigures> {
        match self {
            Self::Live(figures) | Self::Frozen(figures, _) => Some(figures),
            _ => None,
        }
    }

    pub fn figures_mut(&mut self) -> Option<&mut HeapFigures> {
        match self {
            Self::Live(figures) | Self::Frozen(figures, _) => Some(figures),
            _ => None,
        }
    }

    pub fn is_live(&self) -> bool {
        matches!(self, Self::Live(_))
    }

    pub fn wants_probes(&self) -> bool {
        matches!(self, Self::Starting | Self::Live(_))
    }

    pub fn has_sites(&self) -> bool {
        self.figures().is_some_and(|it| it.level == Level::Detail)
    }

    /// Stops the counting for good, and keeps what was counted.
    pub fn freeze(&mut self, tick: u64) {
        *self = match std::mem::take(self) {
            Self::Live(figures) => Self::Frozen(figures, tick),
            Self::Starting => Self::Off,
            other => other,
        };
    }
}
