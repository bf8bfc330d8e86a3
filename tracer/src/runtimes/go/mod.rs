//! Go's heap, for a census. Its frames need no runtime: `elf` names them from the program's own table.

mod census;
mod profile;
mod spans;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::interface::Runtime;
use crate::elf::{ElfFile, GoTable, Survey};
pub use census::take as census;

/// Only gives notice of a Go that is not known.
pub fn recognise(elf: &ElfFile, _: &Survey) -> Result<Option<Arc<dyn Runtime>>> {
    ensure!(!GoTable::is_unknown(elf), "its table of functions is not as Go 1.18 to 1.26 write it");
    Ok(None)
}
