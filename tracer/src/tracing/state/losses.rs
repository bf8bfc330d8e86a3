//! What has been missed of one program, by the kernel side and by the tracer.

use std::collections::BTreeMap;

use tracer_common::book::{Book, Loss};

/// Each way in which the tracer itself can miss something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Missed {
    StartOfExec,
    StartOfChild,
    Children,
    SkippedRuns,
    TracerError,
    MappingsChangedUnseen,
    StartOfAllocator,
    ProbedThreadEnded,
    AllocatorGrewUnseen,
}

impl Missed {
    /// The key in a snapshot's `lost`.
    fn reason(self) -> &'static str {
        match self {
            Self::StartOfExec => "start_of_exec",
            Self::StartOfChild => "start_of_child",
            Self::Children => "children_not_traced",
            Self::SkippedRuns => "probe_runs_skipped_on_host",
            Self::TracerError => "tracer_error",
            Self::MappingsChangedUnseen => "mappings_changed_unseen",
            Self::StartOfAllocator => "start_of_allocator",
            Self::ProbedThreadEnded => "probed_thread_ended",
            Self::AllocatorGrewUnseen => "allocator_grew_unseen",
        }
    }

    fn is_only_of_blocks(self) -> bool {
        use Missed::*;
        matches!(self, StartOfAllocator | ProbedThreadEnded | AllocatorGrewUnseen)
    }
}

pub struct Losses {
    missed: BTreeMap<Missed, u64>,
    /// The book's counts when these losses began.
    before: [u64; Loss::ALL.len()],
}

impl Losses {
    pub fn starting_at(book: &Book) -> Self {
        Self { missed: BTreeMap::new(), before: book.lost }
    }

    pub fn add(&mut self, missed: Missed, count: u64) {
        *self.missed.entry(missed).or_default() += count;
    }

    pub fn in_kernel(&self, book: &Book, loss: Loss) -> u64 {
        book.lost[loss as usize] - self.before[loss as usize]
    }

    /// Losses of blocks end with the malloc figures that they were lost from.
    pub fn forget_blocks(&mut self, book: &Book) {
        use Loss::*;
        for loss in [Blocks, Accounts, Pools, Frees, Cohorts, SignalHandler] {
            self.before[loss as usize] = book.lost[loss as usize];
        }
        self.missed.retain(|missed, _| !missed.is_only_of_blocks());
    }

    /// Those that make a figure wrong. A full age table only leaves ages out.
    pub fn by_reason(&self, book: &Book) -> BTreeMap<String, u64> {
        let in_kernel = Loss::ALL.into_iter().filter(|&loss| loss != Loss::Cohorts);
        let in_kernel = in_kernel.map(|loss| (loss.reason(), self.in_kernel(book, loss)));
        let all = in_kernel.chain(self.missed.iter().map(|(it, &count)| (it.reason(), count)));
        all.filter(|&(_, count)| count != 0).map(|(reason, count)| (reason.into(), count)).collect()
    }
}
