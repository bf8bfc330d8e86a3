//! The programs, by what they watch.

mod burst;
mod fault;
mod heap;
mod jvm;
mod library;
mod mapping;
mod mmap_lock;
mod pool;
mod process;
mod string;
mod syscall;
