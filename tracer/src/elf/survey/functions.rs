//! One pass over a file's symbols, which keeps all that the survey needs of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Result, ensure};

use super::catalog::{self, Family, Marker};
use super::role::Role;
use super::signature::{self, Signature};
use crate::elf::file::ElfFile;
use crate::elf::rules::{Action, FileRules, PoolCall};
use crate::elf::symbols::{Definition, Symbol};

const MAX_PROBED: usize = 1024;
const MAX_PREFIXES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Named like the malloc family, or like `new` and `delete`.
    Interface,
    Internal(Family),
    Fixed(Role),
    /// A `static` C function, whose name tells nothing.
    Private,
    Other,
}

#[derive(Default)]
pub struct Functions {
    /// Every function, sorted by address.
    pub all: Vec<(Range<u64>, Class)>,
    pub families: BTreeSet<Family>,
    pub markers: BTreeSet<Marker>,
    pub interface: Vec<(Symbol, Signature)>,
    /// The addresses of `memset` and the like.
    pub returning_first_argument: BTreeSet<u64>,
    /// For each prefix that may be a jemalloc's, the functions that suggest it.
    prefixes: BTreeMap<String, BTreeSet<u64>>,
    /// Functions that category rules name: the rule, its category and the addresses.
    pub categorised: Vec<(usize, u16, Range<u64>)>,
    pub pools: Vec<(Symbol, PoolCall)>,
    pub matched_rules: BTreeSet<usize>,
}

impl Functions {
    pub fn read(elf: &ElfFile, rules: &FileRules) -> Result<Self> {
        let functions = Self::read_with(elf, rules, &[])?;
        // jemalloc can be built with any prefix. One function so named may be a program's wrapper.
        let prefixes = functions.prefixes.iter().filter(|it| it.1.len() >= 2);
        let prefixes: Vec<&str> = prefixes.map(|it| it.0.as_str()).collect();
        if prefixes.is_empty() { Ok(functions) } else { Self::read_with(elf, rules, &prefixes) }
    }

    /// Reads the functions that have one of `jemalloc_prefixes` as if they had the usual `je_`.
    fn read_with(elf: &ElfFile, rules: &FileRules, jemalloc_prefixes: &[&str]) -> Result<Self> {
        let mut functions = Self::default();
        functions.families.extend(jemalloc_prefixes.first().map(|_| Family::Jemalloc));
        let mut too_many = false;
        elf.each_definition(|definition| {
            too_many |= functions.interface.len() + functions.pools.len() > MAX_PROBED;
            if catalog::returns_first_argument(definition.name) {
                functions.returning_first_argument.insert(definition.address);
            }
            if definition.function && !too_many {
                match jemalloc_prefixes.iter().find_map(|it| definition.name.strip_prefix(it)) {
                    Some(rest) => {
                        functions.add(&Definition { name: &format!("je_{rest}"), ..definition });
                    }
                    None => functions.add(&definition),
                }
                functions.apply(rules, &definition);
            }
        })?;
        ensure!(!too_many, "over {MAX_PROBED} functions to probe");
        functions.all.sort_unstable_by_key(|it| it.0.start);
        functions.interface.sort_by_key(|(it, _)| (signature::coldness(&it.name), it.address));
        Ok(functions)
    }

    fn add(&mut self, definition: &Definition) {
        let name = definition.name;
        self.families.extend(Family::shown_by(name));
        self.markers.extend(Marker::shown_by(name));
        if let Some(prefix) = signature::other_jemalloc_prefix(name)
            && self.prefixes.len() < MAX_PREFIXES
        {
            self.prefixes.entry(prefix.to_owned()).or_default().insert(definition.address);
        }
        let class = if let Some(signature) = Signature::of(name) {
            self.interface.push((definition.to_symbol(), signature));
            Class::Interface
        } else if catalog::is_thread_start(name) {
            Class::Fixed(Role::ThreadStart)
        } else if catalog::is_runtime(name) {
            Class::Fixed(Role::Runtime)
        } else if let Some(family) = Family::of_internal(name) {
            Class::Internal(family)
        } else if definition.local && !name.starts_with("_Z") && !name.starts_with("_R") {
            Class::Private
        } else {
            Class::Other
        };
        self.all.push((definition.addresses(), class));
    }

    fn apply(&mut self, rules: &FileRules, definition: &Definition) {
        if rules.by_function.is_empty() {
            return;
        }
        let stem = catalog::stem(definition.name);
        for rule in rules.matching(stem) {
            match rule.action {
                Action::Category(category) => {
                    self.categorised.push((rule.index, category, definition.addresses()));
                }
                // A compiler's copy of a function may take other arguments.
                Action::Pool(_) if stem != definition.name => continue,
                Action::Pool(call) => self.pools.push((definition.to_symbol(), call)),
            }
            self.matched_rules.insert(rule.index);
        }
    }

    /// The classes of the symbols that start at `address`.
    pub fn classes_at(&self, address: u64) -> impl Iterator<Item = Class> {
        let first = self.all.partition_point(|it| it.0.start < address);
        self.all[first..].iter().take_while(move |it| it.0.start == address).map(|it| it.1)
    }

    pub fn defines(&self, name: &str) -> bool {
        self.interface.iter().any(|(symbol, _)| symbol.name == name)
    }
}
