//! Translations: how to rebuild the interpreter's frames from an optimised one. `Error.stack` reads
//! them too. Pure.

use super::tables::unsigned;
use super::version::Opcodes;

/// The first opcodes start a JavaScript frame: two for the interpreter's, and two for built-ins.
const INTERPRETED: u8 = 2;
const JAVASCRIPT: u8 = 4;
const MOST_OPERATIONS: usize = 1 << 16;
const MOST_FRAMES: i64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InterpretedFrame {
    /// The index of its function among the code's literals.
    pub literal: u64,
    pub bytecode_offset: i64,
}

/// An opcode and its first operands.
type Operation = (u8, [u64; 3]);

fn operations(bytes: &[u8], opcodes: &Opcodes) -> impl Iterator<Item = Operation> {
    let mut bytes = bytes.iter().copied();
    let repeat = opcodes.repeat();
    let next = move || {
        let (opcode, mut operands) = (bytes.next()?, [0; 3]);
        let Some(count) = opcodes.operand_counts.get(usize::from(opcode)) else {
            // The bytes that are no opcode are short for a repeat.
            return Some((repeat, [u64::from(opcode - repeat - 1), 0, 0]));
        };
        for index in 0..usize::from(count - b'0') {
            let value = unsigned(&mut bytes)?;
            operands.get_mut(index).into_iter().for_each(|it| *it = value);
        }
        Some((opcode, operands))
    };
    std::iter::from_fn(next).take(MOST_OPERATIONS)
}

/// The lowest bit is the sign.
fn signed(value: u64) -> i64 {
    (value >> 1) as i64 * if value & 1 == 0 { 1 } else { -1 }
}

/// The frames of the translation at `start`, outermost first.
pub fn frames(all: &[u8], start: usize, opcodes: &Opcodes) -> Option<Vec<InterpretedFrame>> {
    let mut own = operations(all.get(start..)?, opcodes);
    let (opcode, [distance, _, count]) = own.next()?;
    let mut left = Some(signed(count)).filter(|it| (1..=MOST_FRAMES).contains(it))?;
    opcodes.begin.contains(&opcode).then_some(())?;
    // A repeat stands for the operations at the same places in an earlier translation.
    let earlier = start.checked_sub(distance.try_into().ok()?)?;
    let mut earlier = operations(&all[earlier..start], opcodes).skip(1);
    let (mut frames, mut repeats) = (Vec::new(), 0);
    while left > 0 {
        let (opcode, [offset, literal, _]) = if repeats > 0 {
            repeats -= 1;
            earlier.next()?
        } else {
            let operation = own.next()?;
            if operation.0 == opcodes.repeat() {
                repeats = operation.1[0];
                continue;
            }
            earlier.next();
            operation
        };
        if opcodes.begin.contains(&opcode) {
            return None;
        }
        left -= i64::from(opcode < JAVASCRIPT);
        if opcode < INTERPRETED {
            let literal = signed(literal).try_into().ok()?;
            frames.push(InterpretedFrame { literal, bytecode_offset: signed(offset) });
        }
    }
    Some(frames)
}
