//! One call in a stack.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// A language whose frames are read from its runtime, not from an ELF file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    Python,
    Java,
    JavaScript,
    Go,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: Option<String>,
    /// The base name of the file; `[anonymous]` for generated code.
    pub module: String,
    /// The return address as the ELF file counts addresses; the process address for generated code.
    pub offset: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// The distance from the start of the function.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function_offset: Option<u64>,
    /// The compiler inlined this call into the next frame, with which it shares `offset`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inlined: bool,
    /// None for native code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub language: Option<Language>,
}

impl Frame {
    /// The function, else module plus offset.
    pub fn name(&self) -> Cow<'_, str> {
        let place = || format!("{}+{:#x}", self.module, self.offset).into();
        self.function.as_deref().map_or_else(place, Cow::Borrowed)
    }

    /// What tells an interpreted frame from others, since it has no lasting address. None for native code.
    pub(crate) fn source_position(&self) -> Option<(Option<&str>, Option<&str>, Option<u32>)> {
        self.language.map(|_| (self.function.as_deref(), self.file.as_deref(), self.line))
    }

    /// `grow+0x1f in libfoo.so at table.c:42`.
    pub fn describe(&self) -> String {
        let mut text = self.name().into_owned();
        if self.function.is_some() {
            match self.function_offset {
                _ if self.inlined => text += " (inlined)",
                Some(offset) => text += &format!("+{offset:#x}"),
                None => {}
            }
            text += &format!(" in {}", self.module);
        }
        match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{text} at {file}:{line}"),
            (Some(file), None) => format!("{text} at {file}"),
            (None, _) => text,
        }
    }
}
