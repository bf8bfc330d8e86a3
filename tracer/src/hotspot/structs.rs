//! The tables in which HotSpot describes its own types for debuggers. Stripping keeps them.

use std::collections::HashMap;

use super::memory::Memory;
use super::symbols::Symbols;

const MOST_ENTRIES: u64 = 10_000;
/// No described type is larger.
const LARGEST_TYPE: u64 = 1 << 20;

/// Fields are named `Type::_field`.
#[derive(Default)]
pub struct Structs {
    offsets: HashMap<String, u64>,
    statics: HashMap<String, u64>,
    sizes: HashMap<String, u64>,
}

impl Structs {
    /// `None` until the loader has relocated libjvm and run its constructors.
    pub fn read(memory: &Memory, symbols: &Symbols) -> Option<Self> {
        let layout = |name: &str| memory.word(symbols.address(&format!("gHotSpotVM{name}"))?);
        let column = |name: &str| layout(name).filter(|&offset| offset < LARGEST_TYPE);
        let rows = |table: &str, stride: &str, name: u64| {
            let (table, stride) = (layout(table)?, column(stride)?);
            let rows = (0..MOST_ENTRIES).map(move |index| table + index * stride);
            Some(rows.map_while(move |row| Some((row, memory.string(row + name)?))))
        };
        let mut structs = Self::default();

        let [owner, field, is_static, offset, address] =
            ["TypeName", "FieldName", "IsStatic", "Offset", "Address"]
                .map(|name| column(&format!("StructEntry{name}Offset")));
        for (row, owner) in rows("Structs", "StructEntryArrayStride", owner?)? {
            let name = format!("{owner}::{}", memory.string(row + field?)?);
            if memory.int(row + is_static?)? != 0 {
                structs.statics.extend(memory.pointer(row + address?).map(|at| (name, at)));
            } else {
                let offset = memory.word(row + offset?).filter(|&offset| offset < LARGEST_TYPE);
                structs.offsets.extend(offset.map(|offset| (name, offset)));
            }
        }

        let size = column("TypeEntrySizeOffset")?;
        for (row, name) in
            rows("Types", "TypeEntryArrayStride", column("TypeEntryTypeNameOffset")?)?
        {
            let size = memory.word(row + size).filter(|&size| size < LARGEST_TYPE);
            structs.sizes.extend(size.map(|size| (name, size)));
        }
        // The platform's own entries come last, so the tables are whole.
        structs.offset("OSThread::_thread_id").and(structs.size("Thread")).map(|_| structs)
    }

    pub fn offset(&self, field: &str) -> Option<u64> {
        self.offsets.get(field).copied()
    }

    /// The address of a static field.
    pub fn address(&self, field: &str) -> Option<u64> {
        self.statics.get(field).copied()
    }

    pub fn size(&self, name: &str) -> Option<u64> {
        self.sizes.get(name).copied()
    }

    /// Where each `-XX:` flag keeps its value.
    pub fn flags(&self, memory: &Memory) -> Option<HashMap<String, u64>> {
        let flag = ["JVMFlag", "Flag"].into_iter().find(|name| self.size(name).is_some())?;
        let member = |name: &str| format!("{flag}::{name}");
        let table = memory.pointer(self.address(&member("flags"))?)?;
        let count = memory.word(self.address(&member("numFlags"))?)?.min(MOST_ENTRIES);
        let (name, value) = (self.offset(&member("_name"))?, self.offset(&member("_addr"))?);
        let stride = self.size(flag)?;
        let entry = |row| Some((memory.string(row + name)?, memory.pointer(row + value)?));
        Some((0..count).filter_map(|index| entry(table + index * stride)).collect())
    }
}
