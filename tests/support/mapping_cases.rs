//! The cases of `mapping_cases.c`.

use crate::{Program, Subject};

/// The libraries through which the cases map memory.
pub const MAPPERS: [&str; 2] = ["libfirst.so", "libsecond.so"];

pub fn mapping_case(name: &str) -> Subject {
    let libraries = MAPPERS.map(|soname| Program::new("mapper.c").library(soname).build());
    Subject::start(Program::new("mapping_cases.c").command().arg(name).args(libraries))
}
