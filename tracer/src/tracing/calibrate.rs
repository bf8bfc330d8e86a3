//! What a probe hit costs on this machine, measured with the real programs on a child of our own.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tracer_common::book::flag;
use tracer_common::probe::{Call, Cookie, Register};

use super::ledgers::Ledgers;
use super::settings::Config;
use super::specimen::{self, Exercise, Specimen};
use super::workshop::Workshop;
use crate::bpf::{Kernel, Links, Point, Scope};
use crate::process::View;

#[derive(Clone, Copy, Debug, Default)]
pub struct Calibration {
    /// A third of a malloc and a free: two entries that the kernel emulates, and a return.
    pub quick_nanos: f64,
    /// A probe on an instruction that the kernel single-steps.
    pub stepped_nanos: f64,
    /// On this kernel a return probe kills a process whose seccomp filter does not expect it.
    pub kills_under_seccomp: bool,
}

/// Loads the kernel side for the purpose.
pub fn calibrate() -> Result<Calibration> {
    Workshop::new(Config { max_blocks: 64, max_sites: 1, ..Config::default() })?.calibration()
}

/// What the probes add to a system call that changes a traced process's mappings.
pub(super) fn mapping_call(kernel: &Kernel, ledgers: &Arc<Ledgers>) -> Result<f64> {
    let (mut child, ledger) = (Specimen::fork()?, ledgers.open()?);
    let untraced = child.time(Exercise::MappingCall)?;
    let book = kernel.open_book(child.pid(), ledger.number())?;
    let traced = child.time(Exercise::MappingCall)?;
    ensure!(
        book.read().calls_finished != 0,
        "the probes do not see a test process's mappings: try another kind of --syscall-probes"
    );
    Ok((traced - untraced).max(0.0))
}

pub(super) fn uprobes(kernel: &Kernel, ledgers: &Arc<Ledgers>) -> Result<Calibration> {
    let (mut child, mut ledger) = (Specimen::fork()?, ledgers.open()?);
    ledger.counts_blocks = true;
    let book = kernel.open_book(child.pid(), ledger.number())?;
    book.control(|controls| controls.flags = flag::HEAP);

    let view = View { thread: child.pid() };
    let (mappings, file) = (view.mappings()?, File::open(view.path("exe"))?);
    let point = |function: *const (), call: Call| {
        let address = function as u64;
        let code = mappings.iter().find(|it| it.range.contains(&address)).context("no code")?;
        let cookie = Cookie::new(call as u8, &[Register::Rdi]).0;
        anyhow::Ok(Point { file_offset: address - code.range.start + code.file_offset, cookie })
    };
    let allocate = [point(specimen::allocate as _, Call::Malloc)?];
    let releases =
        [point(specimen::release as _, Call::Free)?, point(specimen::stepped as _, Call::Free)?];
    let scope = Scope { pid: child.pid(), thread: child.pid() };
    let mut links = Links::default();
    for (program, points) in
        [("on_return", &allocate[..]), ("on_release", &releases), ("on_call", &allocate)]
    {
        links.extend(kernel.uprobes.attach(program, &file, points, scope)?);
    }

    let calibration = Calibration {
        quick_nanos: child.time(Exercise::Pair)? / 3.0,
        stepped_nanos: child.time(Exercise::Stepped)?,
        kills_under_seccomp: child.time(Exercise::PairUnderSeccomp).is_err(),
    };
    ensure!(book.read().heap.peak_count == 1, "uprobes do not count a test process's blocks");
    std::thread::spawn(move || drop(links));
    Ok(calibration)
}
