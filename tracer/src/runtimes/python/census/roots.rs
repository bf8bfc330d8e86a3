//! Where a program's paths to its objects begin: modules, and the variables of running functions.

use super::containers::items;
use super::dicts::dict_entries;
use super::objects::{Object, Objects};
use super::types::Kind;
use crate::process::memory::{Budget, Memory};
use crate::runtimes::python::code::Code;

const MOST_MODULES: u64 = 1 << 16;
const MOST_THREADS: usize = 1024;
const MOST_FRAMES: usize = 4096;
const MOST_LOCALS: u64 = 256;
const LONGEST_FUNCTION: usize = 80;

/// By name. A module comes before those that import from it, so what it defines is named after it.
pub fn modules(objects: &Objects) -> Vec<(String, Object)> {
    let module = |(name, module)| Some((objects.name_at(name)?, objects.at(module)?));
    let entries =
        dict_entries(&objects.memory, objects.version.minor, objects.modules, MOST_MODULES)
            .into_iter();
    let mut modules =
        Vec::from_iter(entries.filter_map(module).filter(|it| it.1.of.kind == Kind::Module));
    modules.sort_by_key(|(name, _)| name == "__main__");
    modules
}

/// Named as in `serve().cache`, outermost frames first, until the budget is spent.
pub fn locals(objects: &Objects, budget: &Budget) -> impl Iterator<Item = (String, Object)> {
    let (memory, offsets) = (&objects.memory, &objects.version.offsets);
    let field = |base: u64, offset: u16| memory.pointer(base + u64::from(offset));
    let first_thread = field(objects.interpreter, offsets.interpreter_threads);
    let threads = std::iter::successors(first_thread, |&it| field(it, offsets.thread_next));
    let frames = threads.take(MOST_THREADS).flat_map(|thread| {
        let mut frame = field(thread, offsets.thread_frame);
        if offsets.has_cframe != 0 {
            frame = frame.and_then(|it| field(it, offsets.cframe_frame));
        }
        std::iter::successors(frame, |&it| field(it, offsets.frame_previous))
    });
    let frames = Vec::from_iter(frames.take(MOST_FRAMES));
    let frames = frames.into_iter().rev().take_while(|_| !budget.is_spent());
    frames.filter_map(|frame| of_frame(objects, frame)).flatten()
}

fn of_frame(objects: &Objects, frame: u64) -> Option<Vec<(String, Object)>> {
    let version = &objects.version;
    let code = objects.behind(frame + u64::from(version.offsets.frame_code))?;
    let function = Code::read(&objects.memory, version, code.address)?.0.function;
    let function = &function[..function.floor_char_boundary(LONGEST_FUNCTION)];
    let names = objects.behind(code.address + u64::from(version.code_local_names))?;
    let slots = (frame + u64::from(version.frame_locals)..).step_by(8);
    let names =
        Some(items(objects, &names, MOST_LOCALS)).filter(|it| it.len() < MOST_LOCALS as usize)?;
    let local = |((_, name), slot)| {
        let mut value = objects.behind(slot)?;
        // A variable that an inner function uses.
        if value.of.kind == Kind::Cell {
            value = objects.behind(value.address + 16)?;
        }
        Some((format!("{function}().{}", objects.name_at(name)?), value))
    };
    Some(names.into_iter().zip(slots).filter_map(local).collect())
}
