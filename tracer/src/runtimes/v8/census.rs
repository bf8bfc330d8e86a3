//! V8's part of a census: how much its heaps take. Their objects are not read.

use super::file::V8File;
use super::pages::pages_in;
use crate::model::census::{Heap, kind};
use crate::process::memory::{Inspection, Part, accessible_parts, resident};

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
    let finding = process.budget.share(0.7);
    let go_on = || !finding.is_spent();
    part.ranges = pages_in(process.memory, &version.offsets.page, process.mappings, go_on);
    let found_all = go_on();
    let mapped = part.ranges.iter().flat_map(|it| accessible_parts(it.clone(), process.mappings));
    let resident = mapped.map(|it| resident(process.memory, it, process.budget)).sum();
    let resident = (!process.budget.is_spent()).then_some(resident);
    part.heaps.push(Heap { kind: kind::V8.into(), resident, ..Heap::default() });
    part.notes.push(
        "The objects in V8's heap are not read: a heap snapshot (node --heapsnapshot-signal) shows \
         them. Buffers lie outside it, in malloc's heap."
            .into(),
    );
    if !found_all || resident.is_none() {
        part.is_partial = true;
        part.notes.push("Time ran out before all of V8's pages were found.".into());
    }
    Some(part)
}
