//! Chooses the probes of the pool functions that a user's rules name.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use tracer_common::probe::Call;

use super::functions::Functions;
use crate::elf::arch::{Code, Sweep, Target};
use crate::elf::probe::{Hook, Probe, add_probes, with_exits};
use crate::elf::rules::PoolCall;
use crate::elf::symbols::Symbol;

pub fn probe(
    code: &Code,
    functions: &Functions,
    probes: &mut Vec<Probe>,
    notices: &mut Vec<String>,
) {
    let mut addresses = HashSet::new();
    for (symbol, call) in functions.pools.iter().filter(|it| addresses.insert(it.0.address)) {
        match probes_of(code, symbol, call, probes) {
            Ok(more) => add_probes(probes, more),
            Err(error) => {
                notices.push(format!("the pool function {} is not traced: {error:#}", symbol.name));
            }
        }
    }
}

fn probes_of(
    code: &Code,
    symbol: &Symbol,
    pool: &PoolCall,
    others: &[Probe],
) -> Result<Vec<Probe>> {
    let allocates = pool.call == Call::PoolAllocate;
    let hook = if allocates { Hook::EntryWithExits } else { Hook::Entry };
    let arguments: Vec<usize> = pool.arguments.into_iter().flatten().collect();
    let entry = Probe::entry(code, symbol, pool.call as u8, &arguments, hook)?;
    let mut probes = vec![entry];
    if allocates {
        // The return probe of the allocator serves as an exit.
        let allocator = |it: &Target| matches!(it.import.as_deref(), Some("malloc" | "calloc"));
        let sweep = Sweep::of(code, symbol.addresses(), &allocator);
        if let Some(escape) = sweep.escapes.first() {
            bail!("{escape}, where its result cannot be seen");
        }
        probes = with_exits(code.elf, entry, &sweep)?;
    }
    for probe in &mut probes {
        let shared_exit = |other: &Probe| {
            other.hook == Hook::Exit && probe.hook == Hook::Exit && other.cookie.is(pool.call)
        };
        let mut there = others.iter().filter(|it| it.file_offset == probe.file_offset);
        ensure!(there.all(shared_exit), "it shares its code with another traced function");
        probe.cookie = probe.cookie.with_extra(pool.category);
        if pool.releasable {
            probe.cookie = probe.cookie.with_releasable();
        }
    }
    Ok(probes)
}
