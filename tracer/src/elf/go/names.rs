//! Functions, files and lines, with the calls that were inlined.

use super::table::{Function, Table, field};
use crate::model::site::{Frame, Language};

const MOST_INLINED: usize = 64;
/// Which of a function's tables gives the inlined call at an instruction, and which lists those calls.
const INLINING_INDEXES: u64 = 2;
const INLININGS: u64 = 3;

impl Table<'_> {
    /// The calls before a return address, inlined ones first. None outside Go's own code.
    pub fn frames_at(&self, return_address: u64) -> Option<Vec<Frame>> {
        let mut address = return_address.checked_sub(1)?;
        let function = self.function_at(address)?;
        let mut frames = Vec::new();
        while let Some((name, call)) = self.inlined_at(&function, address) {
            (frames.len() < MOST_INLINED).then_some(())?;
            frames.push(Frame { inlined: true, ..self.frame(&function, address, name)? });
            address = function.code.start + call;
        }
        let outer = self.frame(&function, address, self.u32(function.record + field::NAME)?)?;
        frames.push(Frame { function_offset: Some(return_address - function.code.start), ..outer });
        Some(frames)
    }

    /// None for C code too, which Go's own linker lists without lines.
    fn frame(&self, function: &Function, address: u64, name: u64) -> Option<Frame> {
        let value = |field| self.value_at(function, function.record + field, address);
        let unit = self.u32(function.record + field::UNIT)?;
        let file = self.u32(self.module.units + 4 * (unit + value(field::FILES)?))?;
        Some(Frame {
            function: Some(self.name_at(name)?),
            file: self.string(self.module.files + file),
            line: value(field::LINES).filter(|&it| it > 0).map(|it| it as u32),
            language: Some(Language::Go),
            ..Frame::default()
        })
    }

    /// The name of the function that was inlined at `address`, and the offset of an instruction
    /// that has its caller's line.
    fn inlined_at(&self, function: &Function, address: u64) -> Option<(u64, u64)> {
        let (tail, tables) =
            (self.tail_of(function), self.u32(function.record + field::VALUE_TABLES)?);
        (tables > INLINING_INDEXES && u64::from(self.byte(tail + 3)?) > INLININGS).then_some(())?;
        let index = self.value_at(function, tail + 4 + 4 * INLINING_INDEXES, address)?;
        let list = self
            .u32(tail + 4 + 4 * (tables + INLININGS))
            .filter(|&it| it != u64::from(u32::MAX))?;
        let (size, name) = if self.module.is_before_1_20 { (20, 12) } else { (16, 4) };
        let name = self.module.function_data + list + size * index + name;
        Some((self.u32(name)?, self.u32(name + 4)?))
    }
}
