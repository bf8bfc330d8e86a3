//! From a return address in baseline, Maglev or TurboFan code to the calls that it stands for.

use tracer_common::runtimes::v8::{OBJECT_TAG, call_check, is_object};

use super::function::Function;
use super::heap::Heap;
use super::liveness::Liveness;
use super::tables::{self, Position};
use super::translation::{self, InterpretedFrame};

const CODE_INSTRUCTIONS: u64 = 32;
const INSTRUCTIONS_CODE: u64 = 8;
const ALIGNMENT: u64 = 32;
const LONGEST_CODE: u64 = 1 << 20;
const KIND: u32 = 0xf;
const MAGLEV_SAFEPOINTS_HEADER: usize = 16;
const MOST_INLINED: usize = 64;
/// The points in deoptimisation data start this far after its function. Each has its translation second.
const FIRST_POINT: u64 = 5;
const POINT_ITEMS: u64 = 3;

/// A function, and the place in its source if that is known.
pub type Call = (Function, Option<u32>);

struct Code {
    pointer: u64,
    start: u64,
    size: u64,
}

/// The calls at `pc` in the code of `function`, innermost first. None if that code is gone.
pub fn calls_at(
    heap: Heap,
    liveness: &mut Liveness,
    function: &Function,
    (pc, call): (u64, u8),
) -> Option<Vec<Call>> {
    let offsets = heap.version.offsets;
    heap.memory.u64(pc.checked_sub(8)?).filter(|&before| call_check(before) == call)?;
    let code = find(heap, pc)?;
    let (data, offset) = (heap.word(code.pointer, offsets.code_data)?, pc - code.start);
    let table = || heap.byte_array(heap.word(code.pointer, offsets.code_data + 8)?);
    // Maglev and TurboFan are the next two kinds.
    let tier = (heap.u32(code.pointer, offsets.code_flags)? & KIND)
        .checked_sub(heap.version.baseline_kind)?;
    if tier == 0 {
        let bytecode = function.bytecode(heap).filter(|&it| it == data)?;
        let bytecode = heap.bytes_of(bytecode, offsets.bytecode_start)?;
        let offset = tables::baseline_offset(offsets, &table()?, &bytecode, offset)?;
        return Some(vec![(function.clone(), function.position_at(heap, offset))]);
    }
    let shared = heap.item(data, offsets.shared_index)?;
    let shared = if offsets.shared_is_wrapped { heap.word(shared, 8)? } else { shared };
    (shared == function.identity.shared).then_some(())?;

    let is_maglev = tier == 1;
    let header = if is_maglev { MAGLEV_SAFEPOINTS_HEADER - offsets.safepoints_prefix } else { 8 };
    let metadata_size = u64::from(heap.u32(code.pointer, offsets.code_size + 4)?).min(LONGEST_CODE);
    let metadata = heap.memory.bytes(code.start + code.size, metadata_size as usize)?;
    let safepoints = metadata.get(offsets.safepoints_prefix..)?;
    let point = tables::deopt_point(safepoints, header, is_maglev, offset as u32);
    if is_maglev {
        return translated(heap, liveness, function, data, point?.index.into());
    }
    let offset = point.map_or(offset as i64, |it| it.return_offset.into());
    with_callers(heap, liveness, function, data, tables::position_at(&table()?, offset - 1)?)
}

/// The calls that a deoptimisation would rebuild. Maglev's own record of positions is wrong in the
/// loops that it has peeled.
fn translated(
    heap: Heap,
    liveness: &mut Liveness,
    outermost: &Function,
    data: u64,
    point: u64,
) -> Option<Vec<Call>> {
    let offsets = heap.version.offsets;
    let entry = offsets.shared_index + FIRST_POINT + POINT_ITEMS * point;
    let start = heap.item(data, entry + 1)? >> 32;
    let (all, literals) = (heap.item(data, 0)?, heap.item(data, offsets.literals_index)?);
    let frames =
        translation::frames(&heap.byte_array(all)?, start as usize, offsets.opcodes.as_ref()?)?;
    let call = |frame: &InterpretedFrame| {
        let function = Function::read(heap, liveness, heap.item(literals, frame.literal)?)?;
        let position = function.position_at(heap, frame.bytecode_offset);
        Some((function, position))
    };
    let calls: Vec<Call> = frames.iter().rev().map(call).collect::<Option<_>>()?;
    (calls.last()?.0 == *outermost).then_some(calls)
}

/// Follows a position out through the calls that were inlined. `data` is the deoptimisation data.
fn with_callers(
    heap: Heap,
    liveness: &mut Liveness,
    outermost: &Function,
    data: u64,
    mut position: Position,
) -> Option<Vec<Call>> {
    let offsets = heap.version.offsets;
    let call =
        |function: Function, at| function.range.contains(&at).then_some((function, Some(at)));
    let inlinings = heap.byte_array(heap.item(data, offsets.shared_index + 1)?)?;
    let mut calls = Vec::new();
    while let Some(inlining) = position.inlining.filter(|_| calls.len() < MOST_INLINED) {
        let entry = inlinings.as_chunks::<8>().0.get(2 * inlining as usize..)?.first_chunk()?;
        let [caller, literal] = entry.map(u64::from_le_bytes);
        let function = match literal as u32 {
            u32::MAX => outermost.clone(),
            index => {
                let shared = heap.item(heap.item(data, offsets.literals_index)?, index.into())?;
                Function::read(heap, liveness, shared)?
            }
        };
        calls.push(call(function, position.offset)?);
        position = Position::unpack(caller)?;
    }
    calls.push(call(outermost.clone(), position.offset).filter(|_| position.inlining.is_none())?);
    Some(calls)
}

/// Searches back from `pc` for the header of its instructions. The function itself is no help: it
/// points to its newest code, which need not be what a frame runs.
fn find(heap: Heap, pc: u64) -> Option<Code> {
    let (offsets, types) = (heap.version.offsets, &heap.version.types);
    let starts = (pc.saturating_sub(LONGEST_CODE) / ALIGNMENT..=pc / ALIGNMENT).rev();
    for start in starts.map(|it| it * ALIGNMENT) {
        let header = start.checked_sub(offsets.instructions_start)?;
        let instructions = header + OBJECT_TAG;
        if !is_object(heap.memory.u64(header)?)
            || heap.expect(instructions, types.instructions).is_none()
        {
            continue;
        }
        let pointer = heap.expect(heap.word(instructions, INSTRUCTIONS_CODE)?, types.code)?;
        heap.word(pointer, CODE_INSTRUCTIONS).filter(|&it| it == instructions)?;
        let size = heap.u32(pointer, offsets.code_size)?.into();
        return (pc <= start + size).then_some(Code { pointer, start, size });
    }
    None
}
