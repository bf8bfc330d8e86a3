//! What a file is to the tracer: whose frames it holds, and what to probe in it.

mod allocators;
mod catalog;
mod functions;
mod pools;
mod roles;

use std::ops::Range;

use super::arch::Code;
use super::file::ElfFile;
use super::probe::Probe;
use super::rules::Rules;
use functions::Functions;

/// What a stack frame says about the memory that is allocated below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// It belongs to this file.
    Owner,
    /// It belongs to a caller.
    Runtime,
    /// A block belongs to a caller, and a mapping to the allocator.
    Allocator,
    /// `pthread_create`: a mapping is a thread's stack.
    ThreadStart,
    /// It belongs to the user's category with this index.
    Rule(u16),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survey {
    /// The SONAME, else the base name.
    pub category: String,
    pub role: Role,
    /// Exceptions to `role`, by file offset: sorted and disjoint.
    pub spans: Vec<(Range<u64>, Role)>,
    /// The allocator that `probes` trace.
    pub allocator: Option<String>,
    /// One for each offset, the hottest first.
    pub probes: Vec<Probe>,
    pub matched_rules: Vec<usize>,
    /// What cannot be traced here, and why. They hold names from the file.
    pub notices: Vec<String>,
}

pub fn survey(elf: &ElfFile, base_name: &str, rules: &Rules) -> Survey {
    let category = elf.soname().unwrap_or(base_name);
    let rules = rules.for_file(&[category, base_name]);
    let code = Code::new(elf);
    let mut notices = Vec::new();
    let functions = Functions::read(elf, &rules).unwrap_or_else(|error| {
        notices.push(format!("{error:#}; an allocator in it is not traced"));
        Functions::default()
    });

    let role = roles::of_file(category, &functions);
    let (allocator, mut probes) = allocators::probe(&code, &functions, role, &mut notices);
    pools::probe(&code, &functions, &mut probes, &mut notices);
    let (role, spans) = roles::assign(&code, role, &functions, &rules);

    let mut matched_rules: Vec<usize> = rules.whole_file.iter().map(|it| it.index).collect();
    matched_rules.extend(functions.matched_rules);
    matched_rules.sort_unstable();
    Survey {
        category: category.to_owned(),
        role,
        spans,
        allocator,
        probes,
        matched_rules,
        notices: notices.iter().map(|notice| format!("{category}: {notice}")).collect(),
    }
}
