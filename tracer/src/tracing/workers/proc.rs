//! The jobs that read /proc. Even that can hang: it waits for locks that the target may hold.

use std::io;
use std::sync::Arc;

use tracer_common::owner::Owner;

use crate::process::{Target, View, origins, resident};
use crate::tracing::jobs::{Failure, Liveness, MappingsRequest, Opened, Prepared, Reading, Root};
use crate::tracing::settings::Calibration;

pub fn open(pid: u32, vfork_parent: Option<Target>) -> Result<Opened, Failure> {
    let target = Target::open(pid).map_err(|error| match crate::process::is_running(pid) {
        true => Failure::Error(format!("{error:#}")),
        false => Failure::Gone,
    })?;
    Ok(Opened {
        target,
        started_at: target.started_at(),
        vitals: target.vitals().ok_or(Failure::Gone)?,
        shares_memory: vfork_parent.is_some_and(|parent| parent.shares_memory_with(pid)),
    })
}

pub fn vitals(target: Target, anonymous: bool, probed_thread: Option<u32>) -> Liveness {
    let vitals = target.vitals();
    let has_ended = |&thread: &u32| !View { thread }.is_alive() && target.view().is_some();
    Liveness {
        has_ended: vitals.is_none() && target.has_ended(),
        vitals,
        anonymous: anonymous.then(|| target.view()?.anonymous_bytes()).flatten(),
        ended_thread: probed_thread.filter(has_ended),
    }
}

pub fn mappings(target: Target, request: MappingsRequest) -> io::Result<Reading> {
    let (view, mappings) = loop {
        let view = target.view().ok_or(io::ErrorKind::NotFound)?;
        match if request.resident { view.mappings_with_resident() } else { view.mappings() } {
            // Another thread may still show them.
            Err(_) if !view.is_alive() => {}
            mappings => break (view, mappings?),
        }
    };
    let faults = if request.resident { resident::faults(view) } else { 0 };
    let mut owners = Vec::new();
    if request.owners {
        let stacks = origins::thread_stacks(target, &mappings).into_iter();
        let heaps = origins::arena_heaps(view, &mappings).into_iter();
        owners.extend(stacks.map(|it| (it, Owner::THREAD)));
        owners.extend(heaps.map(|it| (it, Owner::ALLOCATOR)));
    }
    let heap_start = target.vitals().map_or(0, |it| it.heap_start);
    Ok(Reading { mappings, faults, heap_start, owners })
}

pub fn prepare(target: Target, view: View, calibration: Option<Calibration>) -> Prepared {
    let user = view.status().map_or(0, |it| it.fuid);
    let root = view.root().map(|directory| Root { directory, inner_pid: target.inner_pid(), user });
    Prepared { root: root.ok().map(Arc::new), calibration }
}
