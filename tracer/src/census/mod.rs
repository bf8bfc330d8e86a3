//! A census: what the heaps of a running process hold, memory from before attach included.
//!
//! It needs no tracing, and never stops the process, writes to it or probes it. docs/census.md has
//! the method.

mod assemble;
mod classes;
mod files;
mod glibc;
mod malloc;
mod observer;
mod reach;
mod series;
mod take;
#[cfg(test)]
mod tests;
mod window;

pub(crate) use series::{Series, Watcher, unwatched};
pub(crate) use take::Limits;
