//! Go's heap, for a census. Its frames need no runtime: `elf` names them from the program's own table.

mod census;
mod profile;
mod spans;
#[cfg(test)]
mod tests;

pub use census::take as census;
