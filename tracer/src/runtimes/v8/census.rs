//! V8's part of a census: how much its heaps take. Their objects are not read.

use super::file::V8File;
use super::pages::pages_in;
use crate::model::census::{Heap, kind};
use crate::process::memory::{Inspection, Part};

pub fn take<'a>(process: Inspection<'a>) -> Option<Part<'a>> {
    let version = process.code().find_map(|it| V8File::read(&process.open(it)?.elf))?.version;
    let mut part = Part { hides_pointers: Some("V8"), ..Part::default() };
    let version = match version {
        Ok(version) => version,
        Err(why) => {
            part.notes.push(format!("{why}. Its heap has no name here."));
            return Some(Part { is_partial: true, ..part });
        }
    };
    let go_on = || !process.budget.is_spent();
    part.ranges = pages_in(process.memory, &version.offsets.page, process.mappings, go_on);
    let resident = part.ranges.iter().map(|it| process.memory.resident(it.clone())).sum();
    part.heaps.push(Heap { kind: kind::V8.into(), resident: Some(resident), ..Heap::default() });
    part.notes.push(
        "The objects in V8's heap are not read: a heap snapshot (node --heapsnapshot-signal) shows \
         them. Buffers lie outside it, in malloc's heap."
            .into(),
    );
    if process.budget.is_spent() {
        part.is_partial = true;
        part.notes.push("Time ran out before all of V8's pages were found.".into());
    }
    Some(part)
}
