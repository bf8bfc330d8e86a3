//! Placing uprobes, always for one process.

use std::collections::HashSet;
use std::ffi::CString;
use std::fs::File;
use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::uprobe::{UProbeAttachLocation, UProbeAttachPoint, UProbeScope};
use aya::programs::{ProbeKind, Program, UProbe};

use super::faults::FaultHook;
use super::multi::{Linked, When};
use super::point::Point;

/// The program that runs at both the entry and the return of a function. It needs uprobe sessions.
pub const SESSION_PROGRAM: &str = "on_call_or_return";

/// The process to probe, and the thread of it that the probes hang on: they go silent when it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope {
    pub pid: u32,
    pub thread: u32,
}

/// Probes in place. Dropping them takes tens of milliseconds a link, in the order they were added.
#[derive(Default)]
pub struct Links(Vec<Box<dyn Send>>);

impl Links {
    #[cfg(test)]
    pub(crate) fn standing_for(guard: impl Send + 'static) -> Self {
        Self(vec![Box::new(guard)])
    }

    pub fn extend(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    /// Removes them side by side. A link's breakpoints go at once, but then it waits for the kernel,
    /// and meanwhile the other links would go on slowing the process.
    pub(crate) fn remove_together(self) {
        // Perf events have a link for each probe, and the kernel removes them one at a time.
        const MOST_THREADS: usize = 16;
        if self.0.len() <= MOST_THREADS {
            std::thread::scope(|scope| {
                for link in self.0 {
                    // A thread that cannot start drops its link here.
                    _ = std::thread::Builder::new().spawn_scoped(scope, move || drop(link));
                }
            });
        }
    }
}

pub struct Uprobes {
    /// Held while aya loads a program or places probes, which is slow.
    ebpf: Mutex<Ebpf>,
    loaded_by_aya: Mutex<Vec<OwnedFd>>,
    linked: Option<Linked>,
    return_programs: HashSet<String>,
    faults: FaultHook,
}

impl Uprobes {
    pub(super) fn new(ebpf: Ebpf, linked: Option<Linked>) -> Result<Self> {
        let loaded = ebpf.programs().filter_map(|(_, program)| program.fd().ok());
        let loaded = loaded.map(|fd| fd.as_fd().try_clone_to_owned()).collect::<Result<_, _>>()?;
        let is_for_returns = |(_, program): &(&str, &Program)| matches!(program, Program::UProbe(it) if matches!(it.kind(), ProbeKind::Return));
        let return_programs =
            ebpf.programs().filter(is_for_returns).map(|it| it.0.into()).collect();
        let (ebpf, loaded_by_aya) = (Mutex::new(ebpf), Mutex::new(loaded));
        Ok(Self { ebpf, loaded_by_aya, linked, return_programs, faults: FaultHook::default() })
    }

    /// Reports the page faults of each process whose flags ask for that.
    pub(crate) fn watch_faults(&self) -> Result<Links> {
        Ok(Links(vec![Box::new(self.faults.share(&self.ebpf)?)]))
    }

    /// Whether a forked child keeps paying for probes that it inherits but that are not for it.
    pub fn outlast_a_fork(&self) -> bool {
        self.linked.is_some()
    }

    /// Whether [`SESSION_PROGRAM`] can be attached in this scope.
    pub(crate) fn has_sessions(&self, scope: Scope) -> bool {
        self.linked_for(scope).is_some_and(|it| it.has_sessions)
    }

    /// Over every loaded program of the object, the tracepoints' too.
    pub(super) fn sum_over_programs(&self, figure: impl Fn(BorrowedFd) -> u64) -> u64 {
        let by_aya: u64 =
            self.loaded_by_aya.lock().unwrap().iter().map(|it| figure(it.as_fd())).sum();
        by_aya + self.linked.as_ref().map_or(0, |linked| linked.sum_over_programs(figure))
    }

    /// A multi-uprobe link can only hang on the main thread.
    fn linked_for(&self, scope: Scope) -> Option<&Linked> {
        self.linked.as_ref().filter(|_| scope.thread == scope.pid)
    }

    /// Does the slow part of a program's first `attach`.
    pub(crate) fn load(&self, name: &'static str, scope: Scope) -> Result<()> {
        if let Some(linked) = self.linked_for(scope) {
            linked.program(name, self.when(name)).with_context(|| format!("cannot load {name}"))?;
            return Ok(());
        }
        let mut ebpf = self.ebpf.lock().unwrap();
        let program: &mut UProbe = super::program(&mut ebpf, name)?.try_into()?;
        if program.fd().is_err() {
            program.load()?;
            self.loaded_by_aya.lock().unwrap().push(program.fd()?.as_fd().try_clone_to_owned()?);
        }
        Ok(())
    }

    fn when(&self, name: &str) -> When {
        match name {
            SESSION_PROGRAM => When::Session,
            _ if self.return_programs.contains(name) => When::Return,
            _ => When::Entry,
        }
    }

    /// Runs a program of the kernel object at each point of `file`.
    pub fn attach(
        &self,
        name: &'static str,
        file: &File,
        points: &[Point],
        scope: Scope,
    ) -> Result<Links> {
        let mut links = Links::default();
        if points.is_empty() {
            return Ok(links);
        }
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        self.load(name, scope)?;
        if let Some(linked) = self.linked_for(scope) {
            let link = linked.link(name, self.when(name), &CString::new(path)?, points, scope.pid);
            links.0.push(Box::new(link.with_context(|| format!("cannot attach {name}"))?));
            return Ok(links);
        }
        let mut ebpf = self.ebpf.lock().unwrap();
        let program: &mut UProbe = super::program(&mut ebpf, name)?.try_into()?;
        let thread = NonZeroU32::new(scope.thread).context("pid 0 is no process")?;
        for point in points {
            let location = UProbeAttachLocation::AbsoluteOffset(point.file_offset);
            let point = UProbeAttachPoint { location, cookie: Some(point.cookie) };
            let link = program.attach(point, &path, UProbeScope::OneProcess(thread))?;
            links.0.push(Box::new(program.take_link(link)?));
        }
        Ok(links)
    }
}
