//! Tells which allocators a file holds, and which of them can be traced.

use std::collections::BTreeSet;

use object::LittleEndian as Le;

use super::catalog::{Family, Marker};
use super::functions::Functions;
use super::role::Role;
use crate::elf::file::ElfFile;

const MAX_SEARCHED_BYTES: u64 = 64 << 20;
const SEARCH_CHUNK: u64 = 256 << 10;

#[derive(Default)]
pub struct Found {
    /// The allocators to probe.
    pub families: BTreeSet<Family>,
    pub untraced: Option<String>,
}

impl Found {
    pub fn name(&self, functions: &Functions) -> String {
        // A static program has libc's other functions even where its malloc was replaced.
        let replaced = self.families.len() > 1 && !functions.defines("pvalloc");
        let used = self.families.iter().filter(|&&it| !(replaced && it == Family::Glibc));
        used.map(|it| it.name()).collect::<Vec<_>>().join(", ")
    }
}

pub fn allocators(
    elf: &ElfFile,
    functions: &Functions,
    role: Role,
    notices: &mut Vec<String>,
) -> Found {
    let replaces_malloc = functions.defines("malloc") && functions.defines("free");
    let untraced = functions.markers.iter().find_map(|marker| match marker {
        Marker::FreeThreadedPython => Some("free-threaded Python's mimalloc".to_owned()),
        Marker::Sanitizer(name) if replaces_malloc => Some(format!("{name}'s malloc")),
        Marker::Valgrind => Some("Valgrind's malloc".to_owned()),
        _ => None,
    });
    let mut found = Found { families: functions.families.clone(), untraced };
    if functions.markers.contains(&Marker::Python) && !replaces_malloc {
        // Python calls into the middle of its mimalloc, so probes on the interface would see little.
        found.families.remove(&Family::Mimalloc);
    } else if role == Role::Owner && found.untraced.is_none() {
        recognise_stripped(elf, replaces_malloc, &mut found, notices);
    }
    found
}

/// Finds an allocator whose own symbols are gone, and says so if it cannot be traced.
fn recognise_stripped(
    elf: &ElfFile,
    replaces_malloc: bool,
    found: &mut Found,
    notices: &mut Vec<String>,
) {
    if elf.section(".go.buildinfo").is_some() {
        notices.push("the Go allocator is not traced; the Go heap shows as mappings".to_owned());
    }
    let is_program = elf.soname().is_none() && elf.header.e_entry.get(Le) != 0;
    let stripped = elf.section(".symtab").is_none();
    if !found.families.is_empty() || !(replaces_malloc || (is_program && stripped)) {
        return;
    }
    match (family_by_messages(elf), replaces_malloc) {
        (Some(family), true) => _ = found.families.insert(family),
        (Some(family), false) => {
            found.untraced = Some(format!("a {} that is linked in without its symbols", family.name()));
        }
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
