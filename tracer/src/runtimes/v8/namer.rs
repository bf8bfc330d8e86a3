//! Names for the frames of one process.

use std::collections::HashMap;
use std::sync::Arc;

use tracer_common::frame::RawFrame;
use tracer_common::runtimes::v8::{OBJECT_TAG, Place, pack, unpack};

use super::code::{self, Call};
use super::function::Function;
use super::heap::Heap;
use super::liveness::Liveness;
use super::script::{MOST_LINES, Script, ScriptKey};
use crate::model::site::{Frame, Language};

const MODULE: &str = "[javascript]";
const UNNAMED: &str = "<anonymous>";
const MOST_FRAMES: usize = 1 << 13;
const MOST_SCRIPTS: usize = 1 << 12;

/// What it remembers is bounded, as a process can make code without end.
#[derive(Default)]
pub struct Namer {
    liveness: Liveness,
    frames: HashMap<RawFrame, Vec<Arc<Frame>>>,
    scripts: HashMap<ScriptKey, Script>,
    lines: usize,
}

impl Namer {
    /// Inlined calls first. None if the frame's function has moved or died.
    pub fn name(&mut self, heap: Heap, raw: RawFrame) -> Option<Vec<Arc<Frame>>> {
        if let Some(known) = self.frames.get(&raw) {
            return Some(known.clone());
        }
        let calls = heap.read_until_stable(|heap| read_calls(heap, &mut self.liveness, raw))?;
        let outermost = calls.len() - 1;
        let mut frames = Vec::new();
        for (index, (function, position)) in calls.into_iter().enumerate() {
            let script = self.script(heap, function.script)?;
            let name = Some(function.name).filter(|it| !it.is_empty());
            frames.push(Arc::new(Frame {
                function: name
                    .or_else(|| Some(if script.is_eval { "eval" } else { UNNAMED }.into())),
                module: MODULE.into(),
                file: Some(script.file.clone()),
                line: position.and_then(|it| script.line_at(it)),
                inlined: index != outermost,
                language: Some(Language::JavaScript),
                ..Frame::default()
            }));
        }
        if self.frames.len() >= MOST_FRAMES {
            self.frames.clear();
        }
        // V8 makes a missing table of positions when the program first asks for a stack.
        if frames.iter().all(|it| it.line.is_some()) {
            self.frames.insert(raw, frames.clone());
        }
        Some(frames)
    }

    fn script(&mut self, heap: Heap, key: ScriptKey) -> Option<&Script> {
        if !self.scripts.contains_key(&key) {
            let script = heap.read_until_stable(|heap| {
                let script = Script::read(heap, key)?;
                self.liveness.check_script(heap, key.pointer).map(|()| script)
            })?;
            if self.scripts.len() >= MOST_SCRIPTS || self.lines >= MOST_LINES {
                (self.scripts, self.lines) = Default::default();
            }
            self.lines += script.lines();
            self.scripts.insert(key, script);
        }
        self.scripts.get(&key)
    }
}

/// At least one. If only the compiled code is gone, the function stands alone and has no position.
fn read_calls(heap: Heap, liveness: &mut Liveness, raw: RawFrame) -> Option<Vec<Call>> {
    let (shared, place) = unpack(raw.value, raw.detail);
    let function = Function::read(heap, liveness, shared)?;
    (pack(function.identity, place) == (raw.value, raw.detail)).then_some(())?;
    let position = match place {
        Place::Interpreted(offset) => {
            let start = heap.version.offsets.bytecode_start - OBJECT_TAG;
            function.position_at(heap, i64::from(offset) - start as i64)
        }
        Place::Compiled { pc, call } => match code::calls_at(heap, liveness, &function, (pc, call))
        {
            Some(calls) => return Some(calls),
            None => None,
        },
    };
    Some(vec![(function, position)])
}
