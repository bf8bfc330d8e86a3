//! What can be learnt from an ELF file: symbols, probe points, unwind rows and the names of frames.
//!
//! The files belong to other users and may change under us, so they are read in bounded pieces and
//! never mapped.

mod arch;
mod file;
mod go;
mod names;
mod probe;
mod rules;
mod survey;
mod symbols;
#[cfg(test)]
mod tests;
mod unwind;

pub use file::{ElfFile, Segment};
pub(crate) use go::Table as GoTable;
pub use names::{PerfMap, name_frames};
pub(crate) use names::{demangle_bare, memory_file};
pub use probe::{Hook, Probe};
pub use rules::Rules;
pub use survey::{Role, Survey, survey};
pub use symbols::Symbol;
pub use unwind::{unwind_rows, unwind_rows_within};
