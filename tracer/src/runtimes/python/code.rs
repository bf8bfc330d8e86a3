//! What names the frames of one code object.

use tracer_common::runtimes::python::{
    BYTES_DATA_OFFSET, FILE, LENGTH_OFFSET, LINE_TABLE, LONGEST_TEXT, NAME, TEXTS, address_check,
};

use super::lines::line_at;
use super::text::{is_of_type, read_string, shown_file, shown_function};
use super::versions::Version;
use crate::model::site::{Frame, Language};
use crate::process::memory::Memory;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Code {
    pub function: String,
    pub file: String,
    pub line_table: Vec<u8>,
    pub first_line: u32,
    pub first_traceable: u32,
}

impl Code {
    /// Reads a code object from the process. Also gives its `address_check`.
    pub fn read(memory: &dyn Memory, version: &Version, address: u64) -> Option<(Self, u64)> {
        let offsets = &version.offsets;
        let field = |offset: u16| address.wrapping_add(offset.into());
        // A freed object's first word links it to the next free block.
        let is_alive =
            memory.u64(address).is_some_and(|it| it as u32 != 0 && (it >> 32) as u16 == 0);
        if !is_alive || !is_of_type(memory, address, "code") {
            return None;
        }
        let mut texts = [0; TEXTS];
        for (text, &offset) in texts.iter_mut().zip(&offsets.code_texts) {
            *text = memory.pointer(field(offset))?;
        }
        let table_length = memory.u64(texts[LINE_TABLE] + LENGTH_OFFSET)?.min(LONGEST_TEXT);
        let code = Self {
            function: shown_function(Some(read_string(memory, offsets, texts[NAME])?)),
            file: shown_file(Some(read_string(memory, offsets, texts[FILE])?)),
            line_table: memory
                .bytes(texts[LINE_TABLE] + BYTES_DATA_OFFSET, table_length as usize)?,
            first_line: memory.u32(field(offsets.code_first_line))?,
            first_traceable: match offsets.code_first_traceable {
                0 => 0,
                offset => memory.u32(field(offset))?,
            },
        };
        let check = address_check(&texts, code.first_line);
        Some((code, check))
    }

    /// None where a traceback has no frame either: before the function has begun, and in the
    /// interpreter's own stubs.
    pub fn frame(&self, minor: u8, offset: i32) -> Option<Frame> {
        if minor >= 11 && i64::from(offset) < 2 * i64::from(self.first_traceable) {
            return None;
        }
        // The oldest format has no end, so one that was cut would give its last line.
        let is_cut = minor == 9 && self.line_table.len() as u64 == LONGEST_TEXT;
        let line = match u32::try_from(offset) {
            Ok(_) if is_cut => None,
            Ok(offset) => line_at(minor, &self.line_table, self.first_line, offset),
            Err(_) => Some(self.first_line),
        };
        Some(Frame {
            function: Some(self.function.clone()),
            module: "[python]".into(),
            file: Some(self.file.clone()),
            line,
            language: Some(Language::Python),
            ..Frame::default()
        })
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Self>() + self.function.len() + self.file.len() + self.line_table.len()
    }
}
