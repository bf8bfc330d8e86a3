//! What a probe hit costs on this machine, measured with the real programs on a child of our own.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tracer_common::book::flag;
use tracer_common::probe::{Call, Cookie, Register};

use super::attach;
use super::calibration_child::{self, CalibrationChild, Exercise};
use super::ledgers::Ledgers;
use super::settings::Calibration;
use crate::bpf::{Kernel, Links, Scope};
use crate::elf::{Hook, Probe};
use crate::process::View;

/// What the probes add to a system call that changes a traced process's mappings.
pub fn mapping_call(kernel: &Kernel, ledgers: &Arc<Ledgers>) -> Result<f64> {
    let (mut child, ledger) = (CalibrationChild::fork()?, ledgers.open()?);
    let untraced = child.time(Exercise::MappingCall)?;
    let book = kernel.open_book(child.pid(), ledger.number())?;
    let traced = child.time(Exercise::MappingCall)?;
    ensure!(
        book.read().calls_finished != 0,
        "the probes do not see a test process's mappings: try another kind of --syscall-probes"
    );
    Ok((traced - untraced).max(0.0))
}

/// Also returns the probes, which are slow to take out.
pub fn uprobes(kernel: &Kernel, ledgers: &Arc<Ledgers>) -> Result<(Calibration, Links)> {
    let (mut child, mut ledger) = (CalibrationChild::fork()?, ledgers.open()?);
    ledger.counts_blocks = true;
    let book = kernel.open_book(child.pid(), ledger.number())?;
    book.control(|controls| controls.flags = flag::HEAP);

    let view = View { thread: child.pid() };
    let (mappings, file) = (view.mappings()?, File::open(view.path("exe"))?);
    let probe = |function: *const (), call: Call, hook: Hook| {
        let address = function as u64;
        let code = mappings.iter().find(|it| it.range.contains(&address)).context("no code")?;
        let file_offset = address - code.range.start + code.file_offset;
        anyhow::Ok(Probe { file_offset, cookie: Cookie::new(call as u8, &[Register::Rdi]), hook })
    };
    let probes = [
        probe(calibration_child::allocate as _, Call::Malloc, Hook::EntryAndReturn)?,
        probe(calibration_child::release as _, Call::Free, Hook::Entry)?,
        probe(calibration_child::stepped as _, Call::Free, Hook::Entry)?,
    ];
    let scope = Scope { pid: child.pid(), thread: child.pid() };
    let links = attach::heap_probes(kernel, &file, &probes, scope, Links::default())?;

    let calibration = Calibration {
        quick_nanos: child.time(Exercise::Pair)? / 3.0,
        stepped_nanos: child.time(Exercise::Stepped)?,
        kills_under_seccomp: child.time(Exercise::PairUnderSeccomp).is_err(),
    };
    ensure!(book.read().heap.peak_count == 1, "uprobes do not count a test process's blocks");
    Ok((calibration, links))
}
