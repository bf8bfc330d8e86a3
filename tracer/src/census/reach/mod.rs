//! Finds the blocks that nothing points to, in a process that keeps running.
//!
//! Any aligned word that holds an address inside a block counts as a pointer to it. A pointer can
//! move from a place not yet read to one already read, so one pass proves nothing: passes are
//! repeated, and a block is unreachable only if it is so in all of them.

mod graph;
mod recheck;
mod roots;
mod table;

use std::ops::Range;
use std::time::{Duration, Instant};

pub use graph::{BATCH, read_blocks};
use recheck::Recheck;
pub use roots::Holdings;
pub use table::{MOST_CHUNKS, Table, UNREACHED};

use super::glibc::Layout;
use crate::process::memory::{Budget, Memory};

/// The work lists and digests of a search, beside the table and the kept pointers.
pub const WORKING_BYTES_A_CHUNK: u64 = 5;
/// One pass misses a pointer that keeps moving less than half of the time.
const AGREEING_PASSES: u32 = 16;
/// How long passes are repeated for a running process, if they have not agreed by then.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE_A_GB: Duration = Duration::from_secs(20);
/// After fewer agreeing passes, a class with no more blocks than this may just be busy.
const FEW_BLOCKS: u64 = 16;

/// The process as it is at the time of each call.
pub trait Observer {
    fn holdings(&self) -> Result<Holdings, NoVerdict>;
    /// It changes whenever any thread has run. None while one is running.
    fn cpu_time(&self) -> Option<Duration>;
}

/// Why nothing is claimed, to follow "because".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NoVerdict(pub String);

impl NoVerdict {
    pub fn out_of_time() -> Self {
        Self("the search was cut short; `--census`, left to run, finishes it".into())
    }
}

/// Leaves `UNREACHED` set only in unreachable chunks, and returns how many of them a class must have
/// to be believed. `walked` is the memory that `table` describes.
pub fn search(
    table: &mut Table,
    walked: &[Range<u64>],
    (layout, thread_caches): (&Layout, &[u64]),
    (memory, observer): (&dyn Memory, &dyn Observer),
    budget: &Budget,
) -> Result<u64, NoVerdict> {
    let gigabytes = walked.iter().map(|run| run.end - run.start).sum::<u64>() as f64 / 1e9;
    let patience = PATIENCE_A_GB.mul_f64(gigabytes).max(LEAST_PATIENCE);
    let (began, cpu_time) = (Instant::now(), observer.cpu_time());
    let roots = |walked: &[Range<u64>]| {
        // A block may use the first word of the next header.
        let blocks = walked.iter().map(|run| run.start + 8..run.end);
        observer.holdings().map(|holdings| holdings.roots(blocks.chain(layout.records())))
    };
    graph::mark(table, memory, &roots(walked)?, budget);
    if budget.is_spent() {
        return Err(NoVerdict::out_of_time());
    }

    let mut left = table.unreached().count() as u64;
    let digests = vec![0; table.len()];
    let mut recheck = Recheck { table, layout, thread_caches, digests };
    let (mut passes, mut agreeing) = (0, 0);
    while left > 0 && agreeing < AGREEING_PASSES {
        let pass_began = Instant::now();
        if !recheck.run(memory, |walked| roots(walked).ok(), budget) {
            return Err(NoVerdict::out_of_time());
        }
        let before = std::mem::replace(&mut left, recheck.table.unreached().count() as u64);
        (passes, agreeing) = (passes + 1, if before == left { agreeing + 1 } else { 0 });
        if cpu_time.is_some() && observer.cpu_time() == cpu_time {
            break;
        }
        // The contents of a block are first compared in the second of these passes.
        let next_pass = pass_began.elapsed().mul_f64(1.5);
        let must_stop =
            began.elapsed() + next_pass > patience || next_pass * 2 > budget.time_left();
        if must_stop && passes >= 2 && agreeing < AGREEING_PASSES {
            return Ok(FEW_BLOCKS + 1 + 4 * (before - left));
        }
    }
    if budget.is_spent() { Err(NoVerdict::out_of_time()) } else { Ok(1) }
}
