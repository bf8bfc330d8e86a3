//! The user's categories and pool allocators.

mod parse;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use globset::GlobMatcher;
use tracer_common::probe::Call;

use super::names::demangle_bare;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Each pattern of the file is one rule, so that each can be reported if it matches nothing.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    categories: Vec<String>,
    rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
pub(super) struct Rule {
    pub index: usize,
    pub action: Action,
    /// The files it applies to; all, if there are none.
    libraries: Vec<GlobMatcher>,
    /// Without one, it applies to the whole file.
    function: Option<GlobMatcher>,
    description: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Category(u16),
    Pool(PoolCall),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PoolCall {
    pub call: Call,
    /// The places, from 0, of the arguments that `call` needs.
    pub arguments: [Option<usize>; 2],
    pub category: u16,
    pub releasable: bool,
}

/// The rules that apply to one file, in the user's order.
pub(super) struct FileRules<'a> {
    pub whole_file: Vec<&'a Rule>,
    pub by_function: Vec<&'a Rule>,
}

impl Rules {
    pub fn load(path: &Path) -> Result<Self> {
        let read = || {
            let mut bytes = Vec::new();
            File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
            ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than 1 MB");
            Self::parse(&bytes)
        };
        read().with_context(|| format!("cannot use the rules in {}", path.display()))
    }

    /// Indexed by `Role::Rule`, and by the `extra` of a pool function's cookie.
    pub fn categories(&self) -> &[String] {
        &self.categories
    }

    pub fn len(&self) -> usize {
        self.rules.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// Such as `function "parse_*" of category "Parser" (line 3)`.
    pub fn describe(&self, rule: usize) -> String {
        self.rules[rule].description.clone()
    }

    /// A category rule may match any frame, so the walk cannot stop at the first owner.
    pub fn needs_whole_stack(&self) -> bool {
        self.rules.iter().any(|it| matches!(it.action, Action::Category(_)))
    }

    /// The category rules that match an interpreted function, each with its category. `sources`
    /// are the names of its file, which stands in for a library.
    pub(crate) fn for_interpreted(&self, function: &str, sources: &[&str]) -> Vec<(usize, u16)> {
        let FileRules { mut whole_file, by_function } = self.for_file(sources);
        let matches = |rule: &&Rule| rule.function.iter().any(|glob| glob.is_match(function));
        whole_file.extend(by_function.into_iter().filter(matches));
        whole_file.sort_by_key(|rule| rule.index);
        let category = |rule: &Rule| match rule.action {
            Action::Category(category) => Some((rule.index, category)),
            Action::Pool(_) => None,
        };
        whole_file.into_iter().filter_map(category).collect()
    }

    pub(super) fn for_file(&self, names: &[&str]) -> FileRules<'_> {
        let matches = |glob: &GlobMatcher| names.iter().any(|name| glob.is_match(name));
        let applies =
            |rule: &&Rule| rule.libraries.is_empty() || rule.libraries.iter().any(matches);
        let (by_function, whole_file) =
            self.rules.iter().filter(applies).partition(|it| it.function.is_some());
        FileRules { whole_file, by_function }
    }
}

impl FileRules<'_> {
    /// The rules that match a symbol as it is, or demangled without its parameters.
    pub fn matching(&self, symbol: &str) -> impl Iterator<Item = &Rule> {
        let demangled = demangle_bare(symbol);
        self.by_function.iter().copied().filter(move |rule| {
            let mut names = [Some(symbol), demangled.as_deref()].into_iter().flatten();
            rule.function.as_ref().is_some_and(|glob| names.any(|name| glob.is_match(name)))
        })
    }
}
