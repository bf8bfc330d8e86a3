//! What a census needs from the program and its libraries.

use std::collections::BTreeSet;
use std::ops::Range;

use super::classes::SymbolAt;
use crate::elf::{Rules, Symbol, survey};
use crate::model::census::Heap;
use crate::process::Mapping;
use crate::process::memory::{Inspection, Part};

/// The allocators that are named and not walked, each with the way to its own figures.
const UNREAD: [(&str, &str); 4] = [
    ("jemalloc", "; its `malloc_stats_print` has its own figures"),
    ("tcmalloc", "; its `MallocExtension::GetStats` has its own figures"),
    ("mimalloc", "; its `mi_stats_print` has its own figures"),
    ("musl", ""),
];
/// The starts of the names of mappings whose owners keep pointers in a form or a place that a scan
/// misses. A runtime that has a walker says so itself.
const HIDE_POINTERS: [(&str, &str); 7] = [
    ("libjvm.so", "a JVM"),
    ("libj9vm", "a JVM"),
    ("libcoreclr.so", ".NET"),
    ("libgc.so", "Boehm's collector"),
    ("libasan.so", "AddressSanitizer"),
    ("libcuda.so", "CUDA"),
    ("[aio]", "asynchronous I/O"),
];
/// The symbols of virtual tables that are kept, over all files.
const MOST_SYMBOL_BYTES: usize = 16 << 20;

/// The variables of the files that may hold glibc's malloc: libc, or else a static program.
pub fn malloc_data(process: Inspection) -> Vec<Range<u64>> {
    let is_libc =
        |it: &&Mapping| [&b"libc.so"[..], b"libc-2."].iter().any(|s| it.base_name().starts_with(s));
    let files: Vec<_> = process.code().filter(is_libc).chain(process.program()).collect();
    let data_of = |file: &'_ Mapping| {
        let data = process.mappings.iter().filter(|it| it.name == file.name && it.writable);
        Vec::from_iter(data.map(|it| it.range.clone()))
    };
    files.into_iter().flat_map(data_of).collect()
}

pub fn hides_pointers(process: Inspection) -> Option<&'static str> {
    let has = |start: &str| {
        process.mappings.iter().any(|it| it.base_name().starts_with(start.as_bytes()))
    };
    HIDE_POINTERS.iter().find(|(start, _)| has(start)).map(|(_, owner)| *owner)
}

/// Names the allocators whose heaps are not read.
pub fn unread_allocators(process: Inspection) -> Part<'static> {
    let named_in = |text: &str| Vec::from_iter(UNREAD.iter().filter(|it| text.contains(it.0)));
    let libraries =
        process.code().flat_map(|it| named_in(&String::from_utf8_lossy(it.base_name())));
    let linked_in = process.program().and_then(|it| process.open(it)).map(|program| {
        let survey = survey(&program.elf, "", &Rules::default());
        // One without its symbols is not traced, and is named only in a notice.
        let notices = survey.notices.into_iter().filter(|it| it.contains("is linked in"));
        Vec::from_iter(survey.allocator.into_iter().chain(notices).flat_map(|it| named_in(&it)))
    });
    let allocators: BTreeSet<_> = libraries.chain(linked_in.into_iter().flatten()).collect();
    let mut part = Part { is_partial: !allocators.is_empty(), ..Part::default() };
    for (name, hint) in allocators {
        part.heaps.push(Heap { kind: (*name).into(), ..Heap::default() });
        part.notes.push(format!(
            "{name}'s heap is not read, so its blocks, classes and free bytes are unknown{hint}."
        ));
    }
    part
}

/// Looks up the symbols of virtual tables, reading each file's when they are first needed.
pub fn vtable_symbols(process: Inspection) -> SymbolAt {
    let (mut files, mut kept) = (std::collections::HashMap::new(), 0);
    Box::new(move |mapping, address| {
        let symbols: &Vec<Symbol> = files.entry(mapping.name.clone()).or_insert_with(|| {
            let code = process.code().find(|it| it.name == mapping.name);
            let file = code.filter(|_| kept < MOST_SYMBOL_BYTES).and_then(|it| process.open(it));
            let Some(file) = file else { return Vec::new() };
            let mut symbols = file.elf.symbols(|name| name.starts_with("_ZTV")).unwrap_or_default();
            symbols.iter_mut().for_each(|it| it.address = it.address.wrapping_add(file.bias));
            symbols.sort_unstable_by_key(|it| it.address);
            kept += symbols.iter().map(|it| size_of::<Symbol>() + it.name.len()).sum::<usize>();
            symbols
        });
        // An object points past the two words that begin its table.
        let index = symbols.binary_search_by_key(&(address - 16), |it| it.address).ok()?;
        Some(symbols[index].name.clone())
    })
}
