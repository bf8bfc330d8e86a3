//! CPython 3.9 to 3.14: the names of its frames, and the census of its heap.

mod binary;
mod census;
mod code;
mod frames;
mod lines;
mod received;
mod text;
mod versions;

pub use census::take as census;
pub use frames::recognise;
