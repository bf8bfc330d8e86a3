//! Symbol tables and imports, read in batches: a large program's names would not fit our budget.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use object::LittleEndian as Le;
use object::elf::{self, Rela64, Sym64};

use super::file::{ElfFile, MAX_NAME, Section, string_at};

const MAX_ENTRIES: u64 = 4 << 20;
const MAX_STRING_TABLE: u64 = 512 << 20;
const MAX_KEPT_BYTES: usize = 64 << 20;
const MAX_IMPORTS: usize = 1 << 18;
const BATCH: u64 = 1 << 16;
const WINDOW: u64 = 128 << 10;
/// The size of a symbol, and of a relocation.
const ENTRY: u64 = 24;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Symbol {
    pub name: String,
    pub address: u64,
    pub size: u64,
}

impl Symbol {
    pub(super) fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

/// A defined symbol, while its name is in memory.
pub(super) struct Definition<'a> {
    pub name: &'a str,
    pub address: u64,
    pub size: u64,
    pub function: bool,
    pub local: bool,
}

impl Definition<'_> {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }

    pub fn to_symbol(&self) -> Symbol {
        Symbol { name: self.name.to_owned(), address: self.address, size: self.size }
    }
}

/// The symbol that the loader stores in a slot of the global offset table.
pub(super) struct Import {
    pub name: String,
    /// The file's own definition, if it has one.
    pub address: Option<u64>,
}

/// What the loader stores in a slot of the global offset table.
#[derive(Clone, Copy)]
pub(super) enum Slot {
    /// The symbol with this index in `.dynsym`.
    Import(u32),
    /// The result of the `IFUNC` resolver at this address.
    Resolver(u64),
}

impl ElfFile {
    /// The defined symbols of `.symtab` and `.dynsym` whose names pass `filter`, without versions.
    pub fn symbols(&self, filter: impl Fn(&str) -> bool) -> Result<Vec<Symbol>> {
        let (mut symbols, mut bytes) = (Vec::new(), 0);
        self.each_definition(|it| {
            if bytes <= MAX_KEPT_BYTES && filter(it.name) {
                bytes += size_of::<Symbol>() + it.name.len();
                symbols.push(it.to_symbol());
            }
        })?;
        ensure!(bytes <= MAX_KEPT_BYTES, "over {} MB of matching symbols", MAX_KEPT_BYTES >> 20);
        symbols.sort_unstable();
        symbols.dedup();
        Ok(symbols)
    }

    /// Whether `.dynsym` defines this name. It is far quicker to read than `.symtab`.
    pub(crate) fn exports(&self, name: &str) -> bool {
        let mut found = false;
        let mut visit = |it: Definition| found |= it.name == name;
        self.table(elf::SHT_DYNSYM).is_some_and(|it| self.each_in(it, &mut visit).is_ok()) && found
    }

    /// A symbol that is in both tables is visited twice.
    pub(super) fn each_definition(&self, mut visit: impl FnMut(Definition)) -> Result<()> {
        for table in [elf::SHT_DYNSYM, elf::SHT_SYMTAB].into_iter().flat_map(|it| self.table(it)) {
            self.each_in(table, &mut visit).context("unreadable symbol table")?;
        }
        Ok(())
    }

    fn table(&self, kind: u32) -> Option<&Section> {
        self.sections.iter().find(|it| it.kind() == kind)
    }

    fn strings_of(&self, table: &Section) -> Option<&Section> {
        self.sections.get(table.header.sh_link.get(Le) as usize)
    }

    fn each_in(&self, table: &Section, visit: &mut dyn FnMut(Definition)) -> Result<()> {
        let strings = self.strings_of(table).context("it has no names")?;
        ensure!(strings.size() <= MAX_STRING_TABLE, "over {} MB of names", MAX_STRING_TABLE >> 20);
        let (mut window, mut window_start) = (Vec::new(), 0);
        self.each_batch(table, |mut batch: Vec<Sym64<Le>>| {
            batch.retain(|it| {
                it.st_shndx.get(Le) != elf::SHN_UNDEF
                    && !matches!(it.st_type(), elf::STT_FILE | elf::STT_SECTION | elf::STT_TLS)
                    && (1..strings.size()).contains(&it.st_name.get(Le).into())
            });
            batch.sort_unstable_by_key(|it| it.st_name.get(Le));
            for symbol in batch {
                let start = u64::from(symbol.st_name.get(Le));
                let end = strings.size().min(start + MAX_NAME as u64);
                if start < window_start || end > window_start + window.len() as u64 {
                    let size = WINDOW.min(strings.size() - start);
                    window = self.read(strings.offset().saturating_add(start), size)?;
                    window_start = start;
                }
                let Some(name) = string_at(&window, (start - window_start) as usize) else {
                    continue;
                };
                visit(Definition {
                    name: memchr::memchr(b'@', name.as_bytes()).map_or(name, |at| &name[..at]),
                    address: symbol.st_value.get(Le),
                    size: symbol.st_size.get(Le),
                    function: symbol.st_type() == elf::STT_FUNC,
                    local: symbol.st_bind() == elf::STB_LOCAL,
                });
            }
            Ok(())
        })
    }

    fn each_batch<T: object::Pod>(
        &self,
        table: &Section,
        mut visit: impl FnMut(Vec<T>) -> Result<()>,
    ) -> Result<()> {
        let count = table.size() / ENTRY;
        ensure!(count <= MAX_ENTRIES, "{count} entries; the limit is {MAX_ENTRIES}");
        (0..count).step_by(BATCH as usize).try_for_each(|first| {
            let offset = table.offset().saturating_add(first * ENTRY);
            visit(self.read_array(offset, BATCH.min(count - first))?)
        })
    }

    /// The slots that calls go through, by address.
    pub(super) fn import_slots(&self) -> Result<HashMap<u64, Slot>> {
        let mut slots = HashMap::new();
        for table in [".rela.plt", ".rela.dyn"].into_iter().flat_map(|it| self.section(it)) {
            self.each_batch(table, |batch: Vec<Rela64<Le>>| {
                slots.extend(batch.iter().filter_map(|it| {
                    let slot = match it.r_type(Le, false) {
                        elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT => {
                            Slot::Import(it.r_sym(Le, false))
                        }
                        elf::R_X86_64_IRELATIVE => Slot::Resolver(it.r_addend.get(Le) as u64),
                        _ => return None,
                    };
                    Some((it.r_offset.get(Le), slot))
                }));
                ensure!(slots.len() <= MAX_IMPORTS, "over {MAX_IMPORTS} imports");
                Ok(())
            })?;
        }
        Ok(slots)
    }

    pub(super) fn import(&self, index: u32) -> Option<Import> {
        let table = self.table(elf::SHT_DYNSYM)?;
        let offset = table.offset().checked_add(u64::from(index) * ENTRY)?;
        let symbol: Sym64<Le> = self.read_array(offset, 1).ok()?.pop()?;
        let name = self.strings_of(table)?.offset().checked_add(symbol.st_name.get(Le).into())?;
        let defined =
            symbol.st_shndx.get(Le) != elf::SHN_UNDEF && symbol.st_type() == elf::STT_FUNC;
        let address = defined.then(|| symbol.st_value.get(Le));
        Some(Import { name: self.read_string(name)?, address })
    }
}
