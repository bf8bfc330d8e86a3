//! Language runtimes: one folder each, behind the traits of `interface`.

pub(crate) mod census;
mod go;
mod hotspot;
mod interface;
mod python;
mod v8;

use std::sync::Arc;

use anyhow::Result;

use crate::elf::{ElfFile, Survey};
pub(crate) use interface::{Attachment, Figures, Instance, Request, Runtime, Update};

/// Reads what a file says about the runtime in it. None if it holds no such runtime.
type Recogniser = fn(&ElfFile, &Survey) -> Result<Option<Arc<dyn Runtime>>>;

/// Each runtime, by the name that notices give it.
const RUNTIMES: &[(&str, Recogniser)] = &[
    ("a JVM", hotspot::recognise),
    ("Python", python::recognise),
    ("V8", v8::recognise),
    ("Go", go::recognise),
];

/// The runtimes in a file. One that cannot be read leaves a notice in `survey`.
pub(crate) fn recognise(elf: &ElfFile, survey: &mut Survey) -> Vec<Arc<dyn Runtime>> {
    let mut found = Vec::new();
    for (name, recognise) in RUNTIMES {
        match recognise(elf, survey) {
            Ok(runtime) => found.extend(runtime),
            Err(error) => {
                let notice = format!("{} is not read as {name}: {error:#}.", survey.category);
                survey.notices.push(notice);
            }
        }
    }
    found
}
