//! A script's file, and the lines of its source.

use tracer_common::runtimes::v8::SCRIPT_ID_WORD;

use super::heap::Heap;

const SOURCE: u64 = 8;
const NAME: u64 = 16;
const FIRST_LINE: u64 = 24;
/// The function that called `eval`, in a script that it made.
const EVAL_CALLER: u64 = 72;
const SOURCE_URL: u64 = 112;
const LONGEST_SOURCE: u64 = 128 << 20;
pub const MOST_LINES: usize = 2 << 20;

/// The file of code that `eval` or `new Function` made.
const UNNAMED: &str = "<anonymous>";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScriptKey {
    pub pointer: u64,
    pub id: u32,
}

impl ScriptKey {
    pub fn read(heap: Heap, pointer: u64) -> Option<Self> {
        heap.expect(pointer, heap.version.types.script)?;
        Some(Self { pointer, id: heap.integer(pointer, 8 * SCRIPT_ID_WORD as u64)? as u32 })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Script {
    pub file: String,
    pub is_eval: bool,
    first_line: i32,
    /// Where each line but the first starts; None if the source cannot be read.
    line_starts: Option<Vec<u32>>,
}

impl Script {
    pub fn read(heap: Heap, key: ScriptKey) -> Option<Self> {
        ScriptKey::read(heap, key.pointer).filter(|it| *it == key)?;
        let text = |offset| {
            let field = heap.word(key.pointer, offset)?;
            let is_undefined = heap.type_of(field)? == heap.version.types.oddball;
            if is_undefined { Some(String::new()) } else { heap.text(field) }
        };
        let name = [text(SOURCE_URL)?, text(NAME)?].into_iter().find(|it| !it.is_empty());
        Some(Self {
            file: name.map_or(UNNAMED.into(), without_source),
            is_eval: heap
                .expect(heap.word(key.pointer, EVAL_CALLER)?, heap.version.types.shared)
                .is_some(),
            first_line: heap.integer(key.pointer, FIRST_LINE)?,
            line_starts: line_starts(heap, heap.word(key.pointer, SOURCE)?),
        })
    }

    pub fn line_at(&self, position: u32) -> Option<u32> {
        let index = self.line_starts.as_ref()?.partition_point(|&start| start <= position);
        u32::try_from(index as i64 + i64::from(self.first_line) + 1).ok().filter(|&it| it > 0)
    }

    pub fn lines(&self) -> usize {
        self.line_starts.as_ref().map_or(0, Vec::len)
    }
}

/// A module that was imported from a `data:` URL has its source for a name.
fn without_source(name: String) -> String {
    let is_data = name.get(..5).is_some_and(|it| it.eq_ignore_ascii_case("data:"));
    if is_data { "data:[…]".into() } else { name }
}

fn line_starts(heap: Heap, source: u64) -> Option<Vec<u32>> {
    const LINE_FEED: u16 = 0x0a;
    const RETURN: u16 = 0x0d;
    let length = heap.string_length(source).filter(|&it| it <= LONGEST_SOURCE)?;
    let (mut starts, mut position, mut previous) = (Vec::new(), 0, 0);
    heap.each_unit(source, length, |unit| {
        position += 1;
        if matches!(unit, LINE_FEED | RETURN | 0x2028 | 0x2029) && starts.len() < MOST_LINES {
            starts.pop_if(|_| (previous, unit) == (RETURN, LINE_FEED));
            starts.push(position);
        }
        previous = unit;
    })?;
    (starts.len() < MOST_LINES).then_some(starts)
}
