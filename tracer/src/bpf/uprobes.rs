//! Placing uprobes, always for one process.

use std::ffi::CString;
use std::fs::File;
use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Mutex;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::uprobe::{UProbeAttachLocation, UProbeAttachPoint, UProbeScope};
use aya::programs::{ProbeKind, UProbe};

use super::multi::Linked;
use crate::elf::Probe;

#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub file_offset: u64,
    pub cookie: u64,
}

impl From<Probe> for Point {
    fn from(probe: Probe) -> Self {
        Self { file_offset: probe.file_offset, cookie: probe.cookie.0 }
    }
}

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
    pub fn extend(&mut self, later: Self) {
        self.0.extend(later.0);
    }
}

pub struct Uprobes {
    programs: Mutex<(Ebpf, Option<Linked>)>,
}

impl Uprobes {
    pub(super) fn new(ebpf: Ebpf, linked: Option<Linked>) -> Self {
        Self { programs: Mutex::new((ebpf, linked)) }
    }

    /// Whether a forked child keeps paying for probes that it inherits but that are not for it.
    pub fn outlast_a_fork(&self) -> bool {
        self.programs.lock().unwrap().1.is_some()
    }

    /// Over every loaded program of the object, the tracepoints' too.
    pub(super) fn sum_over_programs(&self, figure: impl Fn(BorrowedFd) -> u64) -> u64 {
        let (ebpf, linked) = &*self.programs.lock().unwrap();
        let by_aya = ebpf.programs().filter_map(|(_, program)| Some(program.fd().ok()?.as_fd()));
        by_aya.chain(linked.iter().flat_map(Linked::programs)).map(figure).sum()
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
        let (ebpf, linked) = &mut *self.programs.lock().unwrap();
        let program: &mut UProbe = super::program(ebpf, name)?.try_into()?;
        if let Some(linked) = linked.as_mut().filter(|_| scope.thread == scope.pid) {
            let on_return = matches!(program.kind(), ProbeKind::Return);
            let link = linked.link(name, on_return, &CString::new(path)?, points, scope.pid);
            links.0.push(Box::new(link.with_context(|| format!("cannot attach {name}"))?));
            return Ok(links);
        }
        if program.fd().is_err() {
            program.load()?;
        }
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
