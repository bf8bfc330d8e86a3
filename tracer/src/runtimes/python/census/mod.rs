//! The census of CPython's heap: its arenas, its objects by type, and its largest containers.
//!
//! All but this file are pure: they see the process through [`Memory`] alone.

mod arenas;
mod blocks;
mod containers;
mod dicts;
mod holders;
mod native;
mod objects;
mod pools;
mod references;
mod roots;
mod sizes;
#[cfg(test)]
mod tests;
mod types;

use std::ops::Range;

use super::binary::Binary;
use super::versions::Version;
use crate::process::Mapping;
use crate::process::memory::{Budget, Inspection, Memory, PageCache, Part};
use arenas::Arenas;
use holders::Search;
use native::{Namer, Native};
use objects::Objects;

/// Where to begin in one process.
struct Interpreter {
    version: Version,
    /// The address of the head of the list of interpreters.
    list: u64,
    /// The interpreter's own variables.
    data: Vec<Range<u64>>,
    /// The mappings in which malloc's blocks may lie, in order.
    anonymous: Vec<Range<u64>>,
}

pub fn take<'a>(process: Inspection<'a>) -> Option<Part<'a>> {
    let name = |code: &Mapping| String::from_utf8_lossy(code.base_name()).into_owned();
    let libraries = process.code().filter(|it| name(it).starts_with("libpython"));
    let (binary, file) = process.program().into_iter().chain(libraries).find_map(|code| {
        let file = process.open(code)?;
        Some((Binary::recognise(&file.elf, &name(code))?, file))
    })?;
    let binary = match binary {
        Ok(binary) => binary,
        Err(unknown) => return Some(missed(&unknown.notice("Python's objects are not counted"))),
    };
    // The last segments are the writable ones.
    let segments = file.elf.segments().iter().rev().take_while(|it| !it.executable).take(2);
    let data = segments.map(|it| {
        let start = it.address.wrapping_add(file.bias);
        start..start.saturating_add(it.memory_size)
    });
    let anonymous = process.mappings.iter().filter(|it| it.writable && !it.shared && !it.is_file());
    let interpreter = Interpreter {
        version: binary.version,
        list: binary.interpreters(file.bias),
        data: data.collect(),
        anonymous: anonymous.map(|it| it.range.clone()).collect(),
    };
    Some(read(process.memory, &interpreter, process.budget))
}

fn read<'a>(memory: &'a dyn Memory, interpreter: &Interpreter, budget: &Budget) -> Part<'a> {
    let (cache, version) = (PageCache::new(memory), interpreter.version);
    let Some(objects) = Objects::new(cache, version, interpreter.list, budget.share(1.0)) else {
        return missed("Python's objects are not counted: its interpreter is not running");
    };
    let mut part = Part::default();
    // The containers are the answer that is wanted most, so they come first.
    let search = Search::run(&objects, budget, 0.35);
    let finding = budget.share(0.5);
    let arenas = Arenas::find(memory, &objects, &interpreter.data, &finding);
    let mut native = Native::new(&interpreter.anonymous, &arenas);
    let mut largest = Vec::new();
    if arenas.all.is_empty() && finding.is_spent() {
        part.is_partial = true;
        part.notes.push("Time ran out before Python's small-object arenas were found.".into());
    } else if arenas.all.is_empty() {
        part.notes.push(
            "Python's small-object arenas were not found, as when PYTHONMALLOC is set.".into(),
        );
    } else {
        largest = pools::count(memory, &objects, &arenas, &mut native, budget, &mut part);
        part.ranges = arenas.ranges();
    }
    if objects.has_subinterpreters() {
        part.is_partial = true;
        part.notes.push("Only Python's main interpreter is searched for containers, and a subinterpreter may have arenas of its own.".into());
    }
    if !native.follow(&objects, &budget.share(0.5)) {
        part.is_partial = true;
        part.notes.push("Not all the native memory of Python's objects was traced to them, so its containers may hold more than is shown.".into());
    }
    let (holders, is_whole) = search.holders(&native, &largest);
    part.holders = holders;
    if !is_whole {
        part.is_partial = true;
        part.notes.push("The search for Python's largest containers ended early.".into());
    }
    if objects.is_out_of_room() {
        part.is_partial = true;
        part.notes.push("Python has more types than fit in the census's memory, so the objects of some have no name.".into());
    }
    part.namer = Some(Box::new(Namer::new(objects, native)));
    part
}

fn missed<'a>(why: &str) -> Part<'a> {
    Part { notes: vec![format!("{why}.")], is_partial: true, ..Part::default() }
}
