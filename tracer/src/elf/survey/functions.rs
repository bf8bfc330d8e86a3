//! One pass over a file's symbols, which keeps all that the survey needs of them.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Result, ensure};

use super::Role;
use super::catalog::{self, Family, Signature};
use crate::elf::file::ElfFile;
use crate::elf::rules::{Action, FileRules, PoolCall};
use crate::elf::symbols::{Definition, Symbol};

const MAX_PROBED: usize = 1024;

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
    pub interface: Vec<(Symbol, Signature)>,
    /// Functions that category rules name: the rule, its category and the addresses.
    pub categorised: Vec<(usize, u16, Range<u64>)>,
    pub pools: Vec<(Symbol, PoolCall)>,
    pub matched_rules: BTreeSet<usize>,
}

impl Functions {
    pub fn read(elf: &ElfFile, rules: &FileRules) -> Result<Self> {
        let mut functions = Self::default();
        let mut too_many = false;
        elf.each_definition(|definition| {
            too_many |= functions.interface.len() + functions.pools.len() > MAX_PROBED;
            if definition.function && !too_many {
                functions.add(&definition);
                functions.apply(rules, &definition);
            }
        })?;
        ensure!(!too_many, "over {MAX_PROBED} functions to probe");
        functions.all.sort_unstable_by_key(|it| it.0.start);
        functions.interface.sort_by_key(|(it, _)| (catalog::coldness(&it.name), it.address));
        Ok(functions)
    }

    fn add(&mut self, definition: &Definition) {
        let name = definition.name;
        self.families.extend(Family::shown_by(name));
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
