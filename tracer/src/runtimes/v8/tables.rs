//! The packed tables that lead from an instruction to the source. Pure.

use super::version::Offsets;

/// A place in the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub offset: u32,
    /// Which of the code's inlined calls it is in.
    pub inlining: Option<u32>,
}

impl Position {
    /// Both parts are stored plus one. The lowest bit marks a place in V8's own source.
    pub fn unpack(packed: u64) -> Option<Self> {
        let offset = ((packed >> 1) as u32 & 0x3fff_ffff).checked_sub(1)?;
        let inlining = u32::from((packed >> 31) as u16).checked_sub(1);
        (packed & 1 == 0).then_some(Self { offset, inlining })
    }
}

/// Seven bits a byte, lowest first.
pub fn unsigned(bytes: &mut impl Iterator<Item = u8>) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.next()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn signed(bytes: &mut impl Iterator<Item = u8>) -> Option<i64> {
    unsigned(bytes).map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
}

fn fixed(bytes: &mut impl Iterator<Item = u8>, size: usize) -> Option<u32> {
    let mut whole = [0; 4];
    for byte in whole.get_mut(..size)? {
        *byte = bytes.next()?;
    }
    Some(u32::from_le_bytes(whole))
}

/// The last position at or before an offset in the code. -1 is the function's entry.
pub fn position_at(table: &[u8], offset: i64) -> Option<Position> {
    let mut bytes = table.iter().copied().peekable();
    let (mut at, mut packed, mut found) = (-1i64, 0i64, None);
    while bytes.peek().is_some() {
        // The sign says whether a statement starts here.
        let step = signed(&mut bytes)?;
        at = at.checked_add(if step < 0 { !step } else { step })?;
        packed = packed.checked_add(signed(&mut bytes)?)?;
        if at > offset {
            break;
        }
        found = Position::unpack(packed as u64).or(found);
    }
    found
}

/// The bytecode that baseline code runs before a return address. `lengths` has the length of the
/// prologue's machine code, then that of each bytecode's.
pub fn baseline_offset(offsets: &Offsets, lengths: &[u8], bytecode: &[u8], pc: u64) -> Option<i64> {
    let mut lengths = lengths.iter().copied();
    let mut end = unsigned(&mut lengths)?;
    let mut found = (pc <= end).then_some(-1);
    let mut at = 0;
    while let Some(&first) = bytecode.get(at) {
        end = end.checked_add(unsigned(&mut lengths)?)?;
        found = found.or((pc <= end).then_some(at as i64));
        // The first four bytecodes are prefixes, which make operands two or four bytes wide.
        let (prefix, wider) = if first < 4 { (1, 1 + 2 * usize::from(first & 1)) } else { (0, 0) };
        let code = usize::from(*bytecode.get(at + prefix)?);
        let digit = |digits: &[u8]| digits.get(code).map(|it| usize::from(it - b'0'));
        at += prefix + digit(offsets.bytecode_sizes)? + wider * digit(offsets.bytecode_scalables)?;
    }
    // With other sizes than this V8's, the two would not end together.
    found.filter(|_| at == bytecode.len() && lengths.next().is_none())
}

/// A call after which optimised code can be left for the interpreter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeoptPoint {
    pub return_offset: u32,
    /// What replaces the return address on the stack once the code is no longer valid.
    pub exit_offset: u32,
    pub index: u32,
}

/// The point with this return address or exit. `table` starts at the length of a safepoint table.
pub fn deopt_point(table: &[u8], header: usize, is_maglev: bool, pc: u32) -> Option<DeoptPoint> {
    let mut bytes = table.iter().copied();
    let (count, sizes) = (fixed(&mut bytes, 4)?, fixed(&mut bytes, 4)?);
    let [registers_size, pc_size, index_size] =
        [1, 4, 7].map(|shift| (sizes >> shift) as usize & 7);
    if sizes & 1 == 0 || pc_size == 0 {
        return None;
    }
    let size = 2 * pc_size + index_size + usize::from(is_maglev) + registers_size;
    table.get(header..)?.chunks_exact(size).take(count as usize).find_map(|entry| {
        let mut bytes = entry.iter().copied();
        let return_offset = fixed(&mut bytes, pc_size)?;
        let index = fixed(&mut bytes, index_size)?.checked_sub(1)?;
        let exit_offset = fixed(&mut bytes, pc_size)?.checked_sub(1)?;
        let point = DeoptPoint { return_offset, exit_offset, index };
        [return_offset, exit_offset].contains(&pc).then_some(point)
    })
}
