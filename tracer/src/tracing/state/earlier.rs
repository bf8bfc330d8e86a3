//! What is kept of the programs that a process ran before its last exec.

use std::collections::VecDeque;

use super::program::Program;
use super::step::Step;
use crate::model::scale::human;
use crate::model::snapshot::EarlierProgram;

const MOST_KEPT: usize = 8;
/// A shell or a wrapper takes less than this, and is not worth a notice.
const NOTABLE_BYTES: u64 = 1 << 20;

/// Oldest first, each with whether it is worth a notice.
#[derive(Default)]
pub struct EarlierPrograms(VecDeque<(EarlierProgram, bool)>);

impl EarlierPrograms {
    /// For the moment of the exec, while the book still has the old program's counters.
    pub fn add(&mut self, step: &Step, comm: &str, program: &Program) {
        let earlier = EarlierProgram {
            comm: comm.into(),
            ended_at: step.now.time,
            peak_committed: program.mappings.space.regions.total().peak_committed,
            peak_malloc_bytes: program.heap.figures().map(|_| step.book.heap.peak_bytes),
        };
        let mapped = program.peak_without_binaries().saturating_sub(program.first_committed);
        let is_notable = mapped.max(earlier.peak_malloc_bytes.unwrap_or(0)) >= NOTABLE_BYTES;
        if self.0.len() == MOST_KEPT {
            let dullest = self.0.iter().position(|(_, is_notable)| !is_notable);
            self.0.remove(dullest.unwrap_or(0));
        }
        self.0.push_back((earlier, is_notable));
    }

    pub fn list(&self) -> Vec<EarlierProgram> {
        self.0.iter().map(|(earlier, _)| earlier.clone()).collect()
    }

    pub fn notices(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter(|(_, is_notable)| *is_notable).map(|(earlier, _)| {
            let malloc = earlier.peak_malloc_bytes.map(|it| format!(" and {} in malloc", human(it)));
            format!(
                "Before an exec this process ran {}, which peaked at {} committed{}. The figures here begin after that.",
                earlier.comm,
                human(earlier.peak_committed),
                malloc.unwrap_or_default()
            )
        })
    }
}
