//! The containers of traced processes, so that a report can name them.

use std::collections::HashMap;

use crate::daemon::{placement, workload};
use crate::model::snapshot::{Placement, Snapshot};

/// By pid. A container's files go when it ends, so what was read is kept.
pub struct Containers(HashMap<u32, Option<Placement>>);

impl Containers {
    /// Reads those of processes that may not live until the report.
    pub fn of(pids: Vec<u32>) -> Self {
        Self(pids.into_iter().map(|pid| (pid, read(pid))).collect())
    }

    pub fn add_to(&mut self, snapshot: &mut Snapshot) {
        let mut known = std::mem::take(&mut self.0);
        for process in &mut snapshot.processes {
            // The pid of one that has exited may be another's by now.
            let now = || (!process.exited).then(|| read(process.pid)).flatten();
            process.placement = known.remove(&process.pid).unwrap_or_else(now);
            self.0.insert(process.pid, process.placement.clone());
        }
    }
}

/// None outside a container, and in the one that we run in.
fn read(pid: u32) -> Option<Placement> {
    let placement = placement::read(pid)?;
    let ours = || placement::read(std::process::id())?.container;
    let id = placement.container.as_ref().filter(|&id| ours().as_ref() != Some(id))?;
    Some(Placement { workload: workload::of(id), ..placement })
}
