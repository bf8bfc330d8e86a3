//! Chooses the probes of the allocators in a file.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, bail};
use tracer_common::probe::Call;

use super::catalog::{self, Family};
use super::functions::Functions;
use super::signature::{self, Signature};
use crate::elf::arch::{self, Code, Escape, Sweep, Target};
use crate::elf::probe::{Hook, Probe, add_probes, with_exits};
use crate::elf::symbols::Symbol;

pub struct Allocator<'a> {
    code: &'a Code<'a>,
    functions: &'a Functions,
    families: &'a BTreeSet<Family>,
    /// One name for each function, the hottest first.
    traced: Vec<&'a (Symbol, Signature)>,
}

impl<'a> Allocator<'a> {
    pub fn new(code: &'a Code, functions: &'a Functions, families: &'a BTreeSet<Family>) -> Self {
        let mut addresses = HashSet::new();
        let traced = (functions.interface.iter())
            .filter(|(symbol, _)| signature::belongs_to(&symbol.name, families))
            .filter(|(symbol, _)| addresses.insert(symbol.address))
            .collect();
        Self { code, functions, families, traced }
    }

    /// With a return probe on each function that cannot throw.
    pub fn probes(&self, notices: &mut Vec<String>) -> Vec<Probe> {
        let mut probes = Vec::new();
        let ends_the_call =
            |target: &Target| self.probed_at(target).is_some_and(|it| it.call != Call::Free);
        for (symbol, signature) in self.needing_probes() {
            let hook = if signature.operator { Hook::EntryWithExits } else { Hook::EntryAndReturn };
            let entry = self.entry(symbol, *signature, hook);
            match entry.and_then(|entry| self.and_exits(symbol, entry, &ends_the_call, &[])) {
                Ok(more) => add_probes(&mut probes, more),
                Err(error) => notices.push(format!("{} is not traced: {error:#}", symbol.name)),
            }
        }
        probes
    }

    /// With probes on the exits of every function that allocates.
    pub fn probes_without_returns(&self) -> Result<Vec<Probe>> {
        // What `probes` leaves out, with a notice, is left out here too.
        let (functions, entries): (Vec<_>, Vec<Probe>) = (self.needing_probes())
            .filter_map(|it| Some((it, self.entry(&it.0, it.1, Hook::EntryWithExits).ok()?)))
            .unzip();
        // `realloc` ends in `free` only for a size of zero, which is counted at its entry.
        let ends_the_call = |target: &Target| self.probed_at(target).is_some();
        let mut probes = Vec::new();
        for (&(symbol, signature), &entry) in functions.iter().zip(&entries) {
            let with_exits = |entries| self.and_exits(symbol, entry, &ends_the_call, entries);
            match with_exits(&entries) {
                Ok(more) => add_probes(&mut probes, more),
                Err(_) if signature.operator && with_exits(&[]).is_err() => {}
                Err(error) => bail!("{} needs a return probe: {error:#}", symbol.name),
            }
        }
        Ok(probes)
    }

    fn needing_probes(&self) -> impl Iterator<Item = &'a (Symbol, Signature)> {
        self.traced.iter().copied().filter(|it| !self.is_redundant(&it.0, it.1))
    }

    /// The traced function at `target`, here or in whichever file the loader finds it.
    fn signature_at(&self, target: &Target) -> Option<Signature> {
        let here = self.traced.iter().find(|it| Some(it.0.address) == target.address);
        here.map(|it| it.1).or_else(|| Signature::of(target.import.as_ref()?))
    }

    /// The same, unless it only wraps another and so has no probes of its own.
    fn probed_at(&self, target: &Target) -> Option<Signature> {
        let here = self.traced.iter().find(|it| Some(it.0.address) == target.address);
        self.signature_at(target).filter(|_| here.is_none_or(|it| !self.is_redundant(&it.0, it.1)))
    }

    /// Whether another probe sees all that one on this function would.
    fn is_redundant(&self, symbol: &Symbol, signature: Signature) -> bool {
        let other = |target: &Target| {
            self.signature_at(target).filter(|_| target.address != Some(symbol.address))
        };
        if signature.operator || signature.call == Call::Free {
            let same_call =
                |target: &Target| other(target).is_some_and(|it| it.call == signature.call);
            return arch::only_wraps(self.code, symbol.address, &same_call);
        }
        // Both libcs multiply and call realloc.
        let multiplies =
            symbol.name == "reallocarray" && self.families.iter().all(|it| it.is_libc());
        multiplies
            || arch::forwards_to(self.code, symbol.address).and_then(|it| other(&it))
                == Some(signature)
    }

    /// `hook` is for a function that allocates; one that releases needs only its arguments.
    fn entry(&self, symbol: &Symbol, signature: Signature, hook: Hook) -> Result<Probe> {
        let hook = if signature.call == Call::Free { Hook::Entry } else { hook };
        Probe::entry(self.code, symbol, signature.call as u8, signature.arguments, hook)
    }

    /// `entry`, and its function's exits if it needs them. A tail call of a function for which
    /// `ends_the_call` holds is left to that function's probes.
    fn and_exits(
        &self,
        symbol: &Symbol,
        entry: Probe,
        ends_the_call: &dyn Fn(&Target) -> bool,
        entries: &[Probe],
    ) -> Result<Vec<Probe>> {
        if entry.hook != Hook::EntryWithExits {
            return Ok(vec![entry]);
        }
        let returns_first_argument = |target: &Target| {
            let address = target.address.or(target.resolver);
            address.is_some_and(|it| self.functions.returning_first_argument.contains(&it))
                || target.import.as_deref().is_some_and(catalog::returns_first_argument)
        };
        let stop = |target: &Target| ends_the_call(target) || returns_first_argument(target);
        let sweep = Sweep::of(self.code, symbol.addresses(), &stop);
        // tcmalloc jumps through a pointer only to its handler for exhausted memory.
        let harmless = |escape: &&Escape| {
            matches!(escape, Escape::Pointer(_)) && self.families.contains(&Family::Tcmalloc)
        };
        if let Some(escape) = sweep.escapes.iter().find(|it| !harmless(it)) {
            bail!("{escape}");
        }
        let tail_calls = sweep.tail_call_points(self.code, &returns_first_argument);
        with_exits(self.code.elf, entry, &sweep, &tail_calls, entries)
    }
}
