//! What a program or library says about the V8 in it.

use std::os::unix::fs::FileExt;

use super::version::{Constants, Version};
use crate::elf::{ElfFile, Symbol};

/// No V8 has less code, so smaller files are not searched.
const LEAST_CODE: u64 = 8 << 20;
const MAJOR: &str = "_ZN2v88internal7Version6major_E";
const MINOR: &str = "_ZN2v88internal7Version6minor_E";
const CONSTANT: &str = "v8dbg_";

/// The V8 in a file, if there is one: its version, or the start of a notice that says why its
/// objects cannot be read.
pub fn version_in(elf: &ElfFile) -> Option<Result<Version, String>> {
    elf.segments().iter().find(|it| it.executable && it.file_size >= LEAST_CODE)?;
    let symbols = elf.symbols(|it| it == MAJOR || it == MINOR || it.starts_with(CONSTANT)).ok()?;
    let named = |name| symbols.iter().find(|it| it.name == name).map(|it| value(elf, it));
    let (major, minor) = (named(MAJOR)?, named(MINOR)?);
    let constant = |it: &Symbol| Some((it.name.strip_prefix(CONSTANT)?.into(), value(elf, it)));
    let constants: Constants = symbols.iter().filter_map(constant).collect();
    let version = Version::new((major, minor), &constants);
    Some(version.map_err(|why| format!("V8 {major}.{minor} is not read, as {why}")))
}

/// An `int`. One that is zero has no bytes in the file.
fn value(elf: &ElfFile, symbol: &Symbol) -> i32 {
    let mut bytes = [0; 4];
    let read = elf.offset_of(symbol.address).map(|at| elf.file().read_exact_at(&mut bytes, at));
    if matches!(read, Some(Ok(()))) { i32::from_le_bytes(bytes) } else { 0 }
}
