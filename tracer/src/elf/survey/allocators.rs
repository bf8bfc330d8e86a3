//! Recognises the allocators in a file and chooses their probes.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, bail};
use object::LittleEndian as Le;
use tracer_common::probe::Call;

use super::Role;
use super::catalog::{self, Family, Signature};
use super::functions::Functions;
use crate::elf::arch::{self, Code, Escape, Sweep, Target};
use crate::elf::file::ElfFile;
use crate::elf::probe::{Hook, Probe, add_probes, with_exits};
use crate::elf::symbols::Symbol;

const MAX_SEARCHED_BYTES: u64 = 64 << 20;
const SEARCH_CHUNK: u64 = 256 << 10;

/// The name of the allocator that is traced, and its probes.
pub fn probe(
    code: &Code,
    functions: &Functions,
    role: Role,
    notices: &mut Vec<String>,
) -> (Option<String>, Vec<Probe>) {
    let mut families = functions.families.clone();
    if role == Role::Owner {
        recognise_stripped(code.elf, functions, &mut families, notices);
    }
    let mut addresses = HashSet::new();
    let traced: Vec<&(Symbol, Signature)> = (functions.interface.iter())
        .filter(|(symbol, _)| catalog::belongs_to(&symbol.name, &families))
        .filter(|(symbol, _)| addresses.insert(symbol.address))
        .collect();
    let allocator = Allocator { code, families: &families, traced: &traced };
    let mut probes = Vec::new();
    for (symbol, signature) in traced.iter().filter(|it| !allocator.is_redundant(&it.0, it.1)) {
        match allocator.probes_of(symbol, *signature) {
            Ok(more) => add_probes(&mut probes, more),
            Err(error) => notices.push(format!("{} is not traced: {error:#}", symbol.name)),
        }
    }
    // A static program has libc's other functions even where its malloc was replaced.
    if families.len() > 1 && !functions.interface.iter().any(|it| it.0.name == "pvalloc") {
        families.remove(&Family::Glibc);
    }
    let names: Vec<&str> = families.iter().map(|it| it.name()).collect();
    ((!probes.is_empty()).then(|| names.join(", ")), probes)
}

/// Finds an allocator whose own symbols are gone, and says so if it cannot be traced.
fn recognise_stripped(
    elf: &ElfFile,
    functions: &Functions,
    families: &mut BTreeSet<Family>,
    notices: &mut Vec<String>,
) {
    if elf.section(".go.buildinfo").is_some() {
        notices.push("the Go allocator is not traced; the Go heap shows as mappings".to_owned());
    }
    let replaces_malloc = functions.defines("malloc") && functions.defines("free");
    let is_program = elf.soname().is_none() && elf.header.e_entry.get(Le) != 0;
    let stripped = elf.section(".symtab").is_none();
    if !families.is_empty() || !(replaces_malloc || (is_program && stripped)) {
        return;
    }
    match (family_by_messages(elf), replaces_malloc) {
        (Some(family), true) => _ = families.insert(family),
        (Some(family), false) => notices.push(format!(
            "allocator not traced: {} is linked in without its symbols, so what it serves shows only as mappings",
            family.name()
        )),
        (None, true) => notices.push(
            "allocator not traced: it has a malloc of its own, of which only what it passes on to a known allocator is counted"
                .to_owned(),
        ),
        (None, false) => {}
    }
}

fn family_by_messages(elf: &ElfFile) -> Option<Family> {
    // Joined here, or this program would hold them all itself.
    let messages = [
        (Family::Jemalloc, ["<jemalloc>:", "Malformed conf string"].join(" ")),
        (Family::Tcmalloc, ["Attempt to free", "invalid pointer"].join(" ")),
        (Family::Mimalloc, ["mimalloc:", "warning: "].join(" ")),
    ];
    let section = elf.section(".rodata")?;
    let size = section.size().min(MAX_SEARCHED_BYTES);
    // The chunks overlap by more than the length of a message.
    (0..size).step_by(SEARCH_CHUNK as usize - 64).find_map(|start| {
        let offset = section.offset().checked_add(start)?;
        let chunk = elf.read(offset, SEARCH_CHUNK.min(size - start)).ok()?;
        let found = |message: &str| memchr::memmem::find(&chunk, message.as_bytes()).is_some();
        messages.iter().find(|it| found(&it.1)).map(|it| it.0)
    })
}

struct Allocator<'a> {
    code: &'a Code<'a>,
    families: &'a BTreeSet<Family>,
    traced: &'a [&'a (Symbol, Signature)],
}

impl Allocator<'_> {
    /// The traced function at `target`, here or in whichever file the loader finds it.
    fn signature_at(&self, target: &Target) -> Option<Signature> {
        let here = self.traced.iter().find(|it| Some(it.0.address) == target.address);
        here.map(|it| it.1).or_else(|| Signature::of(target.import.as_ref()?))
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

    fn probes_of(&self, symbol: &Symbol, signature: Signature) -> Result<Vec<Probe>> {
        let hook = match signature {
            Signature { call: Call::Free, .. } => Hook::Entry,
            Signature { operator: true, .. } => Hook::EntryWithExits,
            _ => Hook::EntryAndReturn,
        };
        let entry =
            Probe::entry(self.code, symbol, signature.call as u8, signature.arguments, hook)?;
        if hook != Hook::EntryWithExits {
            return Ok(vec![entry]);
        }
        let returns_a_block =
            |target: &Target| self.signature_at(target).is_some_and(|it| it.call == Call::Malloc);
        let sweep = Sweep::of(self.code, symbol.addresses(), &returns_a_block);
        // tcmalloc jumps through a pointer only to its handler for exhausted memory.
        let harmless = |escape: &&Escape| {
            matches!(escape, Escape::Pointer(_)) && self.families.contains(&Family::Tcmalloc)
        };
        if let Some(escape) = sweep.escapes.iter().find(|it| !harmless(it)) {
            bail!("{escape}");
        }
        with_exits(self.code.elf, entry, &sweep, &[])
    }
}
