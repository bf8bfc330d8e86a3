//! Where a uprobe goes, and what it needs to know there.

use anyhow::{Context, Result, ensure};
use tracer_common::probe::{Call, Cookie};

use super::arch::{self, Code, Point, Stack, Sweep};
use super::file::ElfFile;
use super::symbols::Symbol;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hook {
    /// The arguments are all that matters.
    Entry,
    /// A uprobe and a return probe at one offset. Only for functions that never throw.
    EntryAndReturn,
    /// The entry of a function whose return address must stay as it is.
    EntryWithExits,
    /// A way out of such a function.
    Exit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Probe {
    pub file_offset: u64,
    pub cookie: Cookie,
    pub hook: Hook,
}

impl Probe {
    fn at(elf: &ElfFile, point: &Point, kind: u8, hook: Hook) -> Result<Self> {
        let mut cookie = Cookie::new(kind, &point.arguments).with_pushed(point.pushed);
        if point.stepped {
            cookie = cookie.with_stepped();
        }
        if hook == Hook::Exit {
            cookie = cookie.with_at_ret();
        }
        if let Some(code) = point.condition {
            cookie = cookie.with_condition(code);
        }
        let file_offset = elf.offset_of(point.address).context("the code is not in the file")?;
        Ok(Self { file_offset, cookie, hook })
    }

    pub(super) fn entry(
        code: &Code,
        function: &Symbol,
        kind: u8,
        arguments: &[usize],
        hook: Hook,
    ) -> Result<Self> {
        let stack = match hook {
            Hook::EntryAndReturn => Stack::Untouched,
            Hook::EntryWithExits => Stack::PreferPushed,
            Hook::Entry | Hook::Exit => Stack::Any,
        };
        let point = arch::entry_point(code, function.addresses(), arguments, stack)?;
        Self::at(code.elf, &point, kind, hook)
    }
}

const MAX_EXITS: usize = 128;

/// `entry`, then a probe on each way out of its function: its returns and `tail_calls`.
/// These avoid the `entries` of others.
pub(super) fn with_exits(
    elf: &ElfFile,
    entry: Probe,
    sweep: &Sweep,
    tail_calls: &[Point],
    entries: &[Probe],
) -> Result<Vec<Probe>> {
    let is_entry = |address| {
        let offset = elf.offset_of(address);
        entries.iter().chain([&entry]).any(|it| Some(it.file_offset) == offset)
    };
    let is_taken = |address| is_entry(address) || tail_calls.iter().any(|it| it.address == address);
    // The probe reads the block's address or its size from what these leave in memory.
    let answers_in_memory = entry.cookie.is(Call::PosixMemalign) || entry.cookie.is(Call::Strdup);
    ensure!(!answers_in_memory || tail_calls.is_empty(), "another function writes its result");
    let mut exits = arch::exit_points(sweep, &is_taken, answers_in_memory);
    exits.extend_from_slice(tail_calls);
    ensure!(exits.len() <= MAX_EXITS, "it has over {MAX_EXITS} exits");
    ensure!(!exits.iter().any(|it| is_entry(it.address)), "it returns at once");
    let exits = exits.iter().map(|point| Probe::at(elf, point, entry.cookie.kind(), Hook::Exit));
    [Ok(entry)].into_iter().chain(exits).collect()
}

/// Functions that end in the same code share its probes.
pub(super) fn add_probes(probes: &mut Vec<Probe>, more: Vec<Probe>) {
    for probe in more {
        if probes.iter().all(|it| it.file_offset != probe.file_offset) {
            probes.push(probe);
        }
    }
}

impl ElfFile {
    /// The cheapest probe that sees each call of `function` once. `arguments` count from 0.
    pub fn entry_probe(&self, function: &Symbol, kind: u8, arguments: &[usize]) -> Result<Probe> {
        Probe::entry(&Code::new(self), function, kind, arguments, Hook::Entry)
            .with_context(|| format!("cannot probe {}", function.name))
    }
}
