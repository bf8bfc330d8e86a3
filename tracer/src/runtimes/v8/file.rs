//! What a program or library says about the V8 in it.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::version::{Constants, Version};
use crate::elf::{ElfFile, Symbol};

/// No V8 has less code, so smaller files are not searched.
const LEAST_CODE: u64 = 8 << 20;
const MAJOR: &str = "_ZN2v88internal7Version6major_E";
const MINOR: &str = "_ZN2v88internal7Version6minor_E";
const CONSTANT: &str = "v8dbg_";
/// Node 20 calls an addon or a binding through these, until the call has been made a few times.
const CALL_HELPERS: [&str; 3] = [
    "_ZN2v88internal21Builtin_HandleApiCallE",
    "_ZN2v88internal12_GLOBAL__N_119HandleApiCallHelper",
    "_ZN2v88internal25FunctionCallbackArguments4CallE",
];
const MOST_HELPERS: usize = 16;

pub struct V8File {
    /// Or the start of a notice that says why its objects cannot be read.
    pub version: Result<Version, String>,
    /// As file offsets.
    pub call_helpers: Vec<Range<u64>>,
}

impl V8File {
    /// None unless the file has a V8.
    pub fn read(elf: &ElfFile) -> Option<Self> {
        elf.segments().iter().find(|it| it.executable && it.file_size >= LEAST_CODE)?;
        let is_helper = |name: &str| CALL_HELPERS.iter().any(|it| name.starts_with(it));
        let symbols = elf.symbols(|name| {
            name == MAJOR || name == MINOR || name.starts_with(CONSTANT) || is_helper(name)
        });
        let symbols = symbols.ok()?;
        let named = |name| symbols.iter().find(|it| it.name == name).map(|it| value(elf, it));
        let (major, minor) = (named(MAJOR)?, named(MINOR)?);
        let constant = |it: &Symbol| Some((it.name.strip_prefix(CONSTANT)?.into(), value(elf, it)));
        let constants: Constants = symbols.iter().filter_map(constant).collect();
        let version = Version::new((major, minor), &constants)
            .map_err(|why| format!("V8 {major}.{minor} is not read, as {why}"));
        let offsets =
            |it: &Symbol| elf.offset_of(it.address).map(|at| at..at.saturating_add(it.size));
        let helpers = symbols.iter().filter(|it| is_helper(&it.name)).take(MOST_HELPERS);
        Some(Self { version, call_helpers: helpers.filter_map(offsets).collect() })
    }
}

/// An `int`. One that is zero has no bytes in the file.
fn value(elf: &ElfFile, symbol: &Symbol) -> i32 {
    let mut bytes = [0; 4];
    let read = elf.offset_of(symbol.address).map(|at| elf.file().read_exact_at(&mut bytes, at));
    if matches!(read, Some(Ok(()))) { i32::from_le_bytes(bytes) } else { 0 }
}
