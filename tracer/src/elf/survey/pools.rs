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
    let pools: Vec<_> =
        functions.pools.iter().filter(|it| addresses.insert(it.0.address)).collect();
    // One function may end in another, whose entry must not be taken for an exit.
    let entries: Vec<Probe> = pools.iter().flat_map(|it| entry_of(code, &it.0, &it.1)).collect();
    for (symbol, call) in pools {
        let own = probes_of(code, symbol, call, &entries);
        match own.and_then(|own| ensure_free(&own, probes).map(|()| own)) {
            Ok(own) => add_probes(probes, own),
            Err(error) => {
                notices.push(format!("the pool function {} is not traced: {error:#}", symbol.name));
            }
        }
    }
}

fn entry_of(code: &Code, symbol: &Symbol, pool: &PoolCall) -> Result<Probe> {
    let hook = if pool.call == Call::PoolAllocate { Hook::EntryWithExits } else { Hook::Entry };
    let arguments: Vec<usize> = pool.arguments.into_iter().flatten().collect();
    Probe::entry(code, symbol, pool.call as u8, &arguments, hook)
}

fn probes_of(
    code: &Code,
    symbol: &Symbol,
    pool: &PoolCall,
    entries: &[Probe],
) -> Result<Vec<Probe>> {
    let entry = entry_of(code, symbol, pool)?;
    let mut probes = vec![entry];
    if entry.hook == Hook::EntryWithExits {
        // The return probe of the allocator serves as an exit.
        let allocator = |it: &Target| matches!(it.import.as_deref(), Some("malloc" | "calloc"));
        let sweep = Sweep::of(code, symbol.addresses(), &allocator);
        if let Some(escape) = sweep.escapes.first() {
            bail!("{escape}, where its result cannot be seen");
        }
        probes = with_exits(code.elf, entry, &sweep, &[], entries)?;
    }
    for probe in &mut probes {
        probe.cookie = probe.cookie.with_extra(pool.category);
        if pool.releasable {
            probe.cookie = probe.cookie.with_releasable();
        }
    }
    Ok(probes)
}

/// Only exits can be shared.
fn ensure_free(own: &[Probe], others: &[Probe]) -> Result<()> {
    let collides = |probe: &Probe| {
        let mut there = others.iter().filter(|it| it.file_offset == probe.file_offset);
        there.any(|it| (it.hook, probe.hook) != (Hook::Exit, Hook::Exit))
    };
    ensure!(!own.iter().any(collides), "it shares its code with another traced function");
    Ok(())
}
