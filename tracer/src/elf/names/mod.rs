//! Names for the frames of a stack.

mod debug_files;
mod demangle;
mod extract;
mod perf_map;
mod symbolizer;

pub(crate) use demangle::demangle_bare;
pub(crate) use extract::memory_file;
pub use perf_map::PerfMap;
pub use symbolizer::name_frames;
