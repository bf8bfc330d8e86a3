//! V8, as Node 20, 22 and 24 have it: JavaScript frames, and the pages of its heap.

mod census;
mod code;
mod file;
mod function;
mod heap;
mod instance;
mod liveness;
mod namer;
mod pages;
mod script;
mod strings;
mod tables;
#[cfg(test)]
mod tests;
mod translation;
mod version;

pub use census::take as census;
pub use instance::recognise;
