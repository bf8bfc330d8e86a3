//! One running JVM: what it is, and how it names its memory.

use std::collections::HashMap;

use tracer_common::jvm::NameLayout;

use super::category::JAVA_HEAP;
use super::library::{NMT_CANARY, RETURN_BARRIER};
use super::memory::{Memory, WORD};
use super::structs::Structs;
use super::symbols::Symbols;

/// A tag is one byte.
const MOST_TAGS: usize = 256;

/// The flag that selects each collector.
const COLLECTORS: [(&str, &str); 7] = [
    ("UseG1GC", "G1"),
    ("UseZGC", "ZGC"),
    ("UseShenandoahGC", "Shenandoah"),
    ("UseConcMarkSweepGC", "CMS"),
    ("UseEpsilonGC", "Epsilon"),
    ("UseParallelGC", "Parallel"),
    ("UseSerialGC", "Serial"),
];

pub struct Vm {
    pub(crate) memory: Memory,
    pub(super) symbols: Symbols,
    pub(crate) structs: Structs,
    flags: HashMap<String, u64>,
    tags: Vec<String>,
}

impl Vm {
    /// `None` until the loader has set libjvm up.
    pub fn open(memory: Memory, symbols: Symbols) -> Option<Self> {
        let structs = Structs::read(&memory, &symbols)?;
        let flags = structs.flags(&memory).unwrap_or_default();
        let tags = read_tags(&memory, &symbols).unwrap_or_default();
        Some(Self { memory, symbols, structs, flags, tags })
    }

    /// As `java -version` gives it for the VM: `17.0.9+9`, and `25.392-b08` for JDK 8.
    pub fn version(&self) -> Option<String> {
        self.memory.string(self.structs.address("Abstract_VM_Version::_s_vm_release")?)
    }

    /// The JDK's major version.
    pub(crate) fn jdk(&self) -> Option<u64> {
        // JDK 8 gives HotSpot's own version, 25. It is the last with a single code heap.
        if self.structs.address("CodeCache::_heap").is_some() {
            return Some(8);
        }
        self.memory.count(self.structs.address("Abstract_VM_Version::_vm_major_version")?)
    }

    /// Its interpreter and its stubs are all made before it starts a second Java thread.
    pub(crate) fn has_started(&self) -> bool {
        let threads = self.structs.address("Threads::_number_of_threads");
        threads.and_then(|it| self.memory.count(it)).is_some_and(|threads| threads > 1)
    }

    /// The stub to which a virtual thread returns for the frames that it has left on the Java heap.
    pub(crate) fn return_barrier(&self) -> Option<u64> {
        self.variable(RETURN_BARRIER)
    }

    pub fn collector(&self) -> Option<&'static str> {
        COLLECTORS.iter().find(|(flag, _)| self.is_on(flag)).map(|(_, name)| *name)
    }

    pub fn is_on(&self, flag: &str) -> bool {
        self.flags.get(flag).and_then(|&value| self.memory.byte(value)) == Some(1)
    }

    /// The name of each memory tag, by its number. A stripped libjvm has none.
    pub fn tags(&self) -> &[String] {
        &self.tags
    }

    /// The bytes that the JVM's own NMT adds to each block it asks malloc for; 0 when that is off.
    pub fn nmt_header(&self) -> u64 {
        const SUMMARY_OR_DETAIL: [i32; 2] = [2, 3];
        let level = self.symbols.address("_ZN10MemTracker15_tracking_levelE");
        let level = level.and_then(|level| self.memory.int(level));
        if !level.is_some_and(|level| SUMMARY_OR_DETAIL.contains(&level)) {
            return 0;
        }
        // Later versions follow the block with a two-byte canary.
        if self.symbols.any_starts_with(NMT_CANARY) { 18 } else { 16 }
    }

    pub fn name_layout(&self) -> Option<NameLayout> {
        let offset = |field| self.structs.offset(field);
        // From JDK 12 to 14 the length is the high half of an `int`.
        let shared = offset("Symbol::_length_and_refcount").map(|both| both + 2);
        NameLayout::new(
            offset("Klass::_name")?,
            offset("Symbol::_length").or(shared)?,
            offset("Symbol::_body")?,
        )
    }

    /// The text of one of HotSpot's interned names.
    pub fn name(&self, symbol: u64) -> Option<Vec<u8>> {
        let layout = self.name_layout()?;
        let length = self.memory.int(symbol.checked_add(layout.length())?)? as u16;
        self.memory.bytes(symbol + layout.text(), length.into())
    }

    /// The word in a variable that only the symbol table names.
    pub(super) fn variable(&self, symbol: &str) -> Option<u64> {
        self.memory.word(self.symbols.address(symbol)?)
    }

    /// The non-null word in a static field.
    pub(crate) fn global(&self, field: &str) -> Option<u64> {
        self.memory.pointer(self.structs.address(field)?)
    }

    /// The address of a field of an object.
    pub(crate) fn place(&self, object: u64, field: &str) -> Option<u64> {
        Some(object + self.structs.offset(field)?)
    }

    pub(crate) fn field(&self, object: u64, field: &str) -> Option<u64> {
        self.memory.word(self.place(object, field)?)
    }
}

fn read_tags(memory: &Memory, symbols: &Symbols) -> Option<Vec<String>> {
    // The newer table has the enumerator's own name before each display name.
    let tables = [("_ZN7NMTUtil8_stringsE", 2), ("_ZN7NMTUtil18_memory_type_namesE", 1)];
    let (table, words) =
        tables.iter().find_map(|&(name, words)| Some((symbols.extent(name)?, words)))?;
    let names = table.step_by(words * WORD as usize).take(MOST_TAGS);
    let names = names.map(|entry| memory.string(entry + (words as u64 - 1) * WORD));
    names
        .collect::<Option<Vec<_>>>()
        .filter(|names| names.first().is_some_and(|first| first == JAVA_HEAP))
}

#[cfg(test)]
impl Vm {
    /// A JVM that has nothing but these one-word variables.
    pub(super) fn with_variables(memory: Memory, variables: &[(&str, u64)]) -> Self {
        let mut library = super::Library::default();
        library
            .symbols
            .extend(variables.iter().map(|&(name, at)| (name.to_owned(), at..at + WORD)));
        let symbols = Symbols { library: library.into(), bias: 0 };
        let (structs, flags, tags) = Default::default();
        Self { memory, symbols, structs, flags, tags }
    }
}
