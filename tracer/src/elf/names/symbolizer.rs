//! Turns return addresses into functions, files and lines.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread;

use anyhow::Result;
use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, ResolvedSym, Symbolize};

use super::debug_files::{self, Roots};
use super::demangle::demangle;
use super::extract::Extract;
use crate::elf::file::ElfFile;
use crate::model::site::Frame;

const MAX_REMEMBERED: usize = 1 << 15;
const MAX_INLINED: usize = 32;
/// How far a symbol without a size, as in hand-written assembly, is taken to reach.
const MAX_UNSIZED: u64 = 256;
/// Debug information is parsed by recursion, as deeply as it nests.
const STACK_BYTES: usize = 256 << 20;

/// A file's device, inode and time of change.
type Identity = (u64, u64, i64, i64);

/// Remembers answers, but not the debug information they came from, which may be very large.
#[derive(Default)]
pub struct Symbolizer {
    remembered: RefCell<HashMap<(Identity, u64), Vec<Frame>>>,
}

impl Symbolizer {
    pub fn new() -> Self {
        Self::default()
    }

    /// The frames at each return address, given as a file offset: inlined ones first, and at least
    /// one. Debug files are looked for under `root`, the target's, and under our own.
    pub fn frames(
        &self,
        elf: &ElfFile,
        module: &str,
        path_in_target: &Path,
        root: &Path,
        return_offsets: &[u64],
    ) -> Vec<Vec<Frame>> {
        let identity =
            elf.file().metadata().map(|it| (it.dev(), it.ino(), it.ctime(), it.ctime_nsec()));
        let identity = identity.unwrap_or_default();
        // A call may be the last instruction of its segment.
        let address =
            |offset: u64| elf.address_of(offset.wrapping_sub(1)).map_or(offset, |it| it + 1);
        let addresses: Vec<u64> = return_offsets.iter().map(|&it| address(it)).collect();

        let mut remembered = self.remembered.borrow_mut();
        if remembered.len() > MAX_REMEMBERED {
            remembered.retain(|key, _| key.0 == identity);
        }
        let mut new: HashMap<u64, Vec<Frame>> = (addresses.iter())
            .filter(|&&it| !remembered.contains_key(&(identity, it)))
            .map(|&it| (it, Vec::new()))
            .collect();
        if !new.is_empty() {
            // On a thread of its own, a panic over a malformed file costs only the names.
            thread::scope(|scope| {
                let work = || resolve(elf, path_in_target, &Roots::new(root), &mut new);
                let worker =
                    thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
                if !worker.is_ok_and(|it| it.join().is_ok()) {
                    log::warn!("cannot read the symbols of {}", module.escape_debug());
                }
            });
            remembered
                .extend(new.into_iter().map(|(address, frames)| ((identity, address), frames)));
        }

        let located = |&offset: &u64| {
            let mut frames = remembered[&(identity, offset)].clone();
            frames.resize(frames.len().max(1), Frame::default());
            let build_id = || elf.build_id().map(str::to_owned);
            let locate =
                |it| Frame { module: module.to_owned(), offset, build_id: build_id(), ..it };
            frames.into_iter().map(locate).collect()
        };
        addresses.iter().map(located).collect()
    }
}

/// Tries the sources of names from the richest to the poorest.
fn resolve(elf: &ElfFile, path: &Path, roots: &Roots, frames: &mut HashMap<u64, Vec<Frame>>) {
    let has_dwarf = |it: &&ElfFile| it.section(".debug_info").is_some();
    let separate = if has_dwarf(&elf) { None } else { roots.debug_file(elf, path) };
    let mut consult = |extract: &dyn Fn() -> Option<Result<Extract>>| {
        if frames.values().any(Vec::is_empty)
            && let Some(Err(error)) = extract().map(|it| look_up(&it?, frames))
        {
            log::debug!("names in {path:?}: {}", format!("{error:#}").escape_debug());
        }
    };
    let richest = separate.as_ref().unwrap_or(elf);
    consult(&|| {
        let with_dwarf = Some(richest).filter(has_dwarf)?;
        Some(Extract::dwarf(with_dwarf, roots.supplement(with_dwarf).as_ref()))
    });
    consult(&|| separate.as_ref().map(Extract::symbols));
    consult(&|| Some(Extract::symbols(elf)));
    consult(&|| debug_files::embedded(elf).as_ref().map(Extract::symbols));
}

fn look_up(extract: &Extract, frames: &mut HashMap<u64, Vec<Frame>>) -> Result<()> {
    let resolver = ElfResolver::open_with_debug_dirs(extract.path(), ["/"; 0])?;
    for (&address, frames) in frames.iter_mut().filter(|it| it.1.is_empty()) {
        let call = address.saturating_sub(1);
        if let Ok(Ok(symbol)) = resolver.find_sym(call, &FindSymOpts::CodeInfoAndInlined) {
            let sized = symbol.size.is_some_and(|size| size > 0);
            if !symbol.name.is_empty() && (sized || call.wrapping_sub(symbol.addr) < MAX_UNSIZED) {
                *frames = frames_of(&symbol, address);
            }
        }
    }
    Ok(())
}

fn frames_of(symbol: &ResolvedSym, address: u64) -> Vec<Frame> {
    let frame = |name: &str, source: Option<&CodeInfo>| Frame {
        function: Some(demangle(name)).filter(|it| !it.is_empty()),
        file: source.map(|it| it.to_path().to_string_lossy().chars().take(1024).collect()),
        line: source.and_then(|it| it.line).filter(|&line| line > 0),
        ..Frame::default()
    };
    let inlined = (symbol.inlined.iter().rev().take(MAX_INLINED))
        .map(|it| Frame { inlined: true, ..frame(&it.name, it.code_info.as_ref()) });
    let function_offset = address.checked_sub(symbol.addr);
    inlined
        .chain([Frame { function_offset, ..frame(symbol.name, symbol.code_info.as_deref()) }])
        .collect()
}
