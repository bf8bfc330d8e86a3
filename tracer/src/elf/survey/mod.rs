//! What a file is to the tracer: whose frames it holds, and what to probe in it.

mod allocators;
mod catalog;
mod functions;
mod pools;
mod recognise;
mod role;
mod roles;
mod signature;

use std::ops::Range;

use super::arch::Code;
use super::file::ElfFile;
use super::probe::Probe;
use super::rules::Rules;
use allocators::Allocator;
use functions::Functions;
pub use role::Role;

/// What the tracer needs to know of one ELF file.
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
    /// What to place instead of `probes` where a return probe is not safe: the same functions,
    /// probed at their exits. An error names the function for which that cannot be done.
    pub probes_without_returns: Result<Vec<Probe>, String>,
    /// An allocator in this file that serves the program and is not traced, as a phrase such as
    /// "AddressSanitizer's malloc". `notices` does not repeat it.
    pub untraced_allocator: Option<String>,
    pub matched_rules: Vec<usize>,
    /// What cannot be traced here, and why. They hold names from the file.
    pub notices: Vec<String>,
}

impl Survey {
    pub(crate) fn role_at(&self, offset: u64) -> Role {
        let span = self.spans.get(self.spans.partition_point(|it| it.0.end <= offset));
        span.filter(|it| it.0.contains(&offset)).map_or(self.role, |it| it.1)
    }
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
    let found = recognise::allocators(elf, &functions, role, &mut notices);
    let allocator = Allocator::new(&code, &functions, &found.families);
    let mut probes = allocator.probes(&mut notices);
    let name = (!probes.is_empty()).then(|| found.name(&functions));
    pools::probe(&code, &functions, &mut probes, &mut notices);
    let (role, spans) = roles::assign(&code, role, &functions, &rules);
    let probes_without_returns = allocator.probes_without_returns().map(|mut probes| {
        pools::probe(&code, &functions, &mut probes, &mut Vec::new());
        probes
    });

    let mut matched_rules: Vec<usize> = rules.whole_file.iter().map(|it| it.index).collect();
    matched_rules.extend(&functions.matched_rules);
    matched_rules.sort_unstable();
    Survey {
        category: category.to_owned(),
        role,
        spans,
        allocator: name,
        probes,
        probes_without_returns: probes_without_returns.map_err(|it| format!("{category}: {it:#}")),
        untraced_allocator: found.untraced,
        matched_rules,
        notices: notices.iter().map(|notice| format!("{category}: {notice}")).collect(),
    }
}
