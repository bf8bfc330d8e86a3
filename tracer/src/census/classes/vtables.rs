//! The class of a C++ object, from the virtual table that its first word points to.

use crate::elf::demangle_bare;
use crate::process::Mapping;
use crate::process::memory::Memory;

const LONGEST_NAME: usize = 1024;

/// The symbol that covers an address in a file's mapping.
pub type SymbolAt<'a> = Box<dyn FnMut(&Mapping, u64) -> Option<String> + 'a>;

pub struct Vtables<'a> {
    memory: &'a dyn Memory,
    /// Tables and names are believed only in these, so a block's contents never become a name.
    files: Vec<&'a Mapping>,
    symbol_at: SymbolAt<'a>,
}

impl<'a> Vtables<'a> {
    pub fn new(memory: &'a dyn Memory, mappings: &'a [Mapping], symbol_at: SymbolAt<'a>) -> Self {
        let has_code = mappings.iter().filter(|it| it.executable && it.is_file());
        let has_code: std::collections::HashSet<_> = has_code.map(|it| &it.name).collect();
        let files = mappings.iter().filter(|it| !it.shared && has_code.contains(&it.name));
        Self { memory, files: files.collect(), symbol_at }
    }

    /// A quick test that most words fail.
    pub fn may_be_table(&self, word: u64) -> bool {
        word.is_multiple_of(8) && self.file_at(word).is_some()
    }

    pub fn class_name(&mut self, table: u64) -> Option<String> {
        // Before the functions come the offset to the whole object, and the type's description.
        (self.memory.u64(table.checked_sub(16)?)? == 0).then_some(())?;
        let mangled = match self.memory.u64(table - 8)? {
            0 => self.name_by_symbol(table)?,
            description => self.name_by_rtti(description)?,
        };
        let name = demangle_bare(&format!("_ZTS{mangled}"))?;
        Some(simplified(name.strip_prefix("typeinfo name for ")?))
    }

    fn name_by_rtti(&self, description: u64) -> Option<String> {
        self.file_at(description)?;
        // The description is an object too, of one of the C++ runtime's own classes.
        let its_description = self.memory.pointer(self.memory.pointer(description)? - 8)?;
        self.type_name(its_description)?.ends_with("class_type_infoE").then_some(())?;
        self.type_name(description)
    }

    fn type_name(&self, description: u64) -> Option<String> {
        let name = self.memory.pointer(description + 8)?;
        self.file_at(name).filter(|file| !file.writable)?;
        // A star marks a class that is local to its file.
        Some(self.memory.c_string(name, LONGEST_NAME)?.trim_start_matches('*').to_owned())
    }

    /// For code that was built without RTTI and is not stripped.
    fn name_by_symbol(&mut self, table: u64) -> Option<String> {
        self.file_at(self.memory.u64(table)?).filter(|file| file.executable)?;
        let file = self.file_at(table)?;
        Some((self.symbol_at)(file, table)?.strip_prefix("_ZTV")?.to_owned())
    }

    fn file_at(&self, address: u64) -> Option<&'a Mapping> {
        let index = self.files.partition_point(|file| file.range.end <= address);
        self.files.get(index).copied().filter(|file| file.range.start <= address)
    }
}

/// `make_shared` puts an object inside one of the library's own, whose name is mostly noise.
fn simplified(name: &str) -> String {
    let wrappers = ["std::_Sp_counted_ptr_inplace<", "std::__1::__shared_ptr_emplace<"];
    let inner = wrappers.iter().find_map(|wrapper| name.strip_prefix(wrapper)).and_then(|rest| {
        let allocator = rest.rfind(", std::allocator<").or(rest.rfind(", std::__1::allocator<"))?;
        Some(&rest[..allocator])
    });
    inner.map_or_else(|| name.to_owned(), |inner| format!("std::shared_ptr<{inner}>"))
}
