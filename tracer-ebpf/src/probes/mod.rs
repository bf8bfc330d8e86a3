//! The programs, by what they watch.

mod heap;
mod library;
mod mapping;
mod pool;
mod process;
