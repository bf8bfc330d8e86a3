//! Where each version of CPython keeps what we read, in its default build for 64-bit Linux.

use std::ops::RangeInclusive;

use tracer_common::runtimes::python::Offsets;

use super::text::is_of_type;
use crate::process::memory::Memory;

/// The minor versions of Python 3 that are known.
pub const KNOWN: RangeInclusive<u8> = 9..=14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    pub minor: u8,
    /// In `_PyRuntime`: the newest interpreter, and in the next word the main one.
    pub runtime_interpreters: u16,
    /// `sys.modules`.
    pub interpreter_modules: u16,
    pub frame_locals: u16,
    pub code_local_names: u16,
    /// In a type made at run time. The keys that its instances share are in the next word.
    pub type_qualified_name: u16,
    pub offsets: Offsets,
}

impl Version {
    pub fn known(minor: u8) -> Option<Self> {
        let mut it = Self::oldest();
        if minor >= 10 {
            it.type_qualified_name = 864;
            it.frame_locals = 352;
            (it.offsets.frame_instruction, it.offsets.instruction_bytes) = (96, 2);
        }
        if minor >= 11 {
            (it.runtime_interpreters, it.interpreter_modules) = (40, 888);
            (it.frame_locals, it.code_local_names) = (72, 96);
            it.offsets = Offsets {
                interpreter_threads: 16,
                thread_id: 152,
                thread_frame: 56,
                has_cframe: 1,
                cframe_frame: 8,
                frame_bytes: 72,
                frame_previous: 48,
                frame_instruction: 56,
                instruction_bytes: 0,
                frame_is_entry: 68,
                function_version: 128,
                code_bytes: 184,
                code_texts: [128, 112, 136],
                code_first_line: 72,
                code_first_traceable: 168,
                ..it.offsets
            };
        }
        if minor >= 12 {
            (it.interpreter_modules, it.type_qualified_name) = (944, 872);
            it.offsets = Offsets {
                interpreter_threads: 72,
                thread_id: 136,
                cframe_frame: 0,
                frame_previous: 8,
                frame_code: 0,
                frame_is_entry: 0,
                frame_owner: 70,
                function_version: 0,
                code_version: 92,
                code_bytes: 192,
                code_first_line: 68,
                code_first_traceable: 176,
                ascii_data: 40,
                unicode_data: 56,
                ..it.offsets
            };
        }
        // From here on the rest comes from `with_debug_offsets`.
        if minor >= 13 {
            it.offsets.has_cframe = 0;
            (it.offsets.code_bytes, it.offsets.code_first_traceable) = (200, 184);
        }
        if minor >= 14 {
            (it.frame_locals, it.offsets.frame_bytes, it.offsets.frame_owner) = (80, 80, 74);
            (it.offsets.code_bytes, it.offsets.code_first_traceable) = (208, 192);
        }
        KNOWN.contains(&minor).then_some(Self { minor, ..it })
    }

    /// Whether a running interpreter is laid out as this says. None if it has not started yet.
    /// `list` is the address of the head of the list of interpreters.
    pub fn describes(&self, memory: &dyn Memory, list: u64) -> Option<bool> {
        const THREAD_INTERPRETER: u64 = 16;
        let main = memory.pointer(list.checked_add(8)?)?;
        let field = |offset: u16| memory.u64(main + u64::from(offset)).filter(|&it| it != 0);
        let thread = field(self.offsets.interpreter_threads)?;
        let modules = field(self.interpreter_modules)?;
        let owner = memory.u64(thread.saturating_add(THREAD_INTERPRETER));
        Some(owner == Some(main) && is_of_type(memory, modules, "dict"))
    }

    fn oldest() -> Self {
        Self {
            minor: 9,
            runtime_interpreters: 32,
            interpreter_modules: 856,
            frame_locals: 360,
            code_local_names: 72,
            type_qualified_name: 856,
            offsets: Offsets {
                interpreter_next: 0,
                interpreter_threads: 8,
                thread_next: 8,
                thread_id: 176,
                thread_frame: 24,
                frame_bytes: 112,
                frame_previous: 24,
                frame_code: 32,
                frame_instruction: 104,
                instruction_bytes: 1,
                code_bytes: 176,
                code_texts: [112, 104, 120],
                code_first_line: 40,
                ascii_data: 48,
                unicode_data: 72,
                ..Offsets::default()
            },
        }
    }

    /// From 3.13 `_PyRuntime` begins with `_Py_DebugOffsets`, of which `word` reads the word at an
    /// offset. The large structs, which change between patch releases, are taken from there; the
    /// small ones must be as we know them.
    pub fn with_debug_offsets(mut self, word: impl Fn(u64) -> Option<u64>) -> Option<Self> {
        let (interpreter, modules, thread, frame, code) =
            if self.minor == 13 { (48, 88, 152, 224, 272) } else { (48, 96, 176, 248, 312) };
        let offset = |at: u64| u16::try_from(word(at)?).ok();
        self.runtime_interpreters = offset(40)?;
        self.interpreter_modules = offset(modules)?;
        let offsets = &mut self.offsets;
        offsets.interpreter_next = offset(interpreter + 16)?;
        offsets.interpreter_threads = offset(interpreter + 24)?;
        offsets.thread_next = offset(thread + 16)?;
        offsets.thread_frame = offset(thread + 32)?;
        offsets.thread_id = offset(thread + 40)?;
        let [name, file, line_table] = offsets.code_texts;
        let expected = [
            (frame + 8, offsets.frame_previous),
            (frame + 16, offsets.frame_code),
            (frame + 24, offsets.frame_instruction),
            (frame + 32, self.frame_locals),
            (frame + 40, offsets.frame_owner),
            (code + 8, file),
            (code + 24, name),
            (code + 32, line_table),
            (code + 40, offsets.code_first_line),
            (code + 72, offsets.code_bytes),
        ];
        let agrees = expected.iter().all(|&(at, known)| offset(at) == Some(known));
        (agrees && word(0)? == u64::from_le_bytes(*b"xdebugpy")).then_some(self)
    }
}
