//! Turns return addresses into functions, files and lines.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::path::Path;
use std::thread;

use anyhow::Result;
use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, ResolvedSym, Symbolize};
use procfs::FromRead;
use procfs::process::StatM;

use super::debug_files::{self, Roots};
use super::demangle::demangle;
use super::extract::Extract;
use crate::elf::file::ElfFile;
use crate::elf::go;
use crate::model::site::Frame;

/// A resolver keeps every unit that it has parsed. Past this, a new one takes over.
const MAX_PARSED_BYTES: u64 = 128 << 20;
const MAX_INLINED: usize = 32;
/// How far a symbol without a size, as in hand-written assembly, is taken to reach.
const MAX_UNSIZED: u64 = 256;
/// Debug information is parsed by recursion, as deeply as it nests.
const STACK_BYTES: usize = 256 << 20;

/// The frames at each return address, given as a file offset: inlined ones first, and at least one.
///
/// Debug files are looked for under `root`, the target's, and under our own. Nothing is kept of
/// them, as they may be very large.
pub fn name_frames(
    elf: &ElfFile,
    module: &str,
    path_in_target: &Path,
    root: Option<&File>,
    return_offsets: &[u64],
) -> Vec<Vec<Frame>> {
    // A call may be the last instruction of its segment.
    let address =
        |&offset: &u64| elf.address_of(offset.wrapping_sub(1)).map_or(offset, |it| it + 1);
    let addresses: Vec<u64> = return_offsets.iter().map(address).collect();
    let go_table = go::Table::read(elf);
    let in_go = |&address: &u64| Some((address, go_table.as_ref()?.frames_at(address)?));
    let go_frames: HashMap<u64, Vec<Frame>> = addresses.iter().filter_map(in_go).collect();
    let others = addresses.iter().filter(|it| !go_frames.contains_key(it));
    let mut found: HashMap<u64, Vec<Frame>> = others.map(|&it| (it, Vec::new())).collect();
    // On a thread of its own, a panic over a malformed file costs only the names.
    thread::scope(|scope| {
        let work = || resolve(elf, path_in_target, &Roots::new(root), &mut found);
        let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        if !worker.is_ok_and(|it| it.join().is_ok()) {
            log::warn!("cannot read the symbols of {}", module.escape_debug());
        }
    });
    found.extend(go_frames);
    let located = |&offset: &u64| {
        let mut frames = found[&offset].clone();
        frames.resize(frames.len().max(1), Frame::default());
        let build_id = || elf.build_id().map(str::to_owned);
        let locate = |it| Frame { module: module.to_owned(), offset, build_id: build_id(), ..it };
        frames.into_iter().map(locate).collect()
    };
    addresses.iter().map(located).collect()
}

/// Symbol tables name the function, and DWARF adds lines and inlined calls. DWARF's own name comes
/// last, as it often lacks the namespace and has no start for a function in several parts.
fn resolve(elf: &ElfFile, path: &Path, roots: &Roots, found: &mut HashMap<u64, Vec<Frame>>) {
    if found.is_empty() {
        return;
    }
    let has_dwarf = |it: &&ElfFile| it.section(".debug_info").is_some();
    let separate = if has_dwarf(&elf) { None } else { roots.debug_file(elf, path) };
    let report = |outcome: Result<()>| {
        if let Err(error) = outcome {
            log::debug!("names in {path:?}: {}", format!("{error:#}").escape_debug());
        }
    };
    let embedded = std::cell::LazyCell::new(|| debug_files::embedded(elf));
    let last_resort = std::iter::once_with(|| embedded.as_ref()).flatten();
    for file in separate.iter().chain([elf]).chain(last_resort) {
        report(Extract::symbols(file).and_then(|it| look_up(&it, found, name_function)));
        if !found.values().any(Vec::is_empty) {
            break;
        }
    }
    if let Some(file) = Some(separate.as_ref().unwrap_or(elf)).filter(has_dwarf) {
        let extract = Extract::dwarf(file, roots.supplement(file).as_ref());
        report(extract.and_then(|it| look_up(&it, found, add_source)));
    }
}

fn look_up(
    extract: &Extract,
    found: &mut HashMap<u64, Vec<Frame>>,
    apply: fn(&ResolvedSym, u64, &mut Vec<Frame>),
) -> Result<()> {
    let open = || ElfResolver::open_with_debug_dirs(extract.path(), ["/"; 0]);
    let (mut resolver, mut heap_at_open) = (open()?, own_heap_bytes());
    // In this order, the addresses of one compilation unit come together.
    for (index, (&address, frames)) in BTreeMap::from_iter(found).into_iter().enumerate() {
        if index % 8 == 7 && own_heap_bytes() > heap_at_open + MAX_PARSED_BYTES {
            drop(resolver);
            (resolver, heap_at_open) = (open()?, own_heap_bytes());
        }
        let call = address.saturating_sub(1);
        if let Ok(Ok(symbol)) = resolver.find_sym(call, &FindSymOpts::CodeInfoAndInlined) {
            apply(&symbol, address, frames);
        }
    }
    Ok(())
}

fn own_heap_bytes() -> u64 {
    let pages =
        StatM::from_file("/proc/self/statm").map_or(0, |it| it.resident.saturating_sub(it.shared));
    pages * procfs::page_size()
}

fn name_function(symbol: &ResolvedSym, address: u64, frames: &mut Vec<Frame>) {
    let offset = address.wrapping_sub(symbol.addr);
    let covers = symbol.size.is_some_and(|size| size > 0) || offset <= MAX_UNSIZED;
    if frames.is_empty() && covers && !symbol.name.is_empty() {
        let unversioned = symbol.name.split('@').next().unwrap_or_default();
        frames.push(Frame { function_offset: Some(offset), ..frame(unversioned, None) });
    }
}

fn add_source(symbol: &ResolvedSym, _: u64, frames: &mut Vec<Frame>) {
    let Some(source) = symbol.code_info.as_deref() else { return };
    let mut outer = frame(symbol.name, Some(source));
    if let Some(Frame { function, function_offset, .. }) = frames.pop() {
        outer = Frame { function, function_offset, ..outer };
    }
    let inlined = symbol.inlined.iter().rev().take(MAX_INLINED);
    frames.extend(
        inlined.map(|it| Frame { inlined: true, ..frame(&it.name, it.code_info.as_ref()) }),
    );
    frames.push(outer);
}

fn frame(symbol: &str, source: Option<&CodeInfo>) -> Frame {
    Frame {
        function: Some(demangle(symbol)).filter(|it| !it.is_empty()),
        file: source.map(|it| it.to_path().to_string_lossy().chars().take(1024).collect()),
        line: source.and_then(|it| it.line).filter(|&line| line > 0),
        ..Frame::default()
    }
}
