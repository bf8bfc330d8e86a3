//! The runtimes whose heaps a census reads.

use super::{go, hotspot, python, v8};
use crate::process::memory::{Inspection, Part};

/// Reads one runtime's heaps. None, and quickly, if the process does not have that runtime.
type Walker = for<'a> fn(Inspection<'a>) -> Option<Part<'a>>;

/// They run in this order, before malloc's heap is read.
const WALKERS: &[Walker] = &[
    // One line a runtime.
    go::census,
    hotspot::census,
    python::census,
    v8::census,
];

pub(crate) fn take(process: Inspection) -> Vec<Part> {
    WALKERS.iter().filter_map(|walker| walker(process)).collect()
}
