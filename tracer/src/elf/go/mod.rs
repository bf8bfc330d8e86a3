//! The table of functions that every Go program keeps for its own tracebacks, stripped or not.
//! It is read as Go 1.18 and later write it.

mod locate;
mod names;
mod rules;
mod table;

pub(super) use rules::rules;
pub(crate) use table::Table;
