//! Which methods and bytecodes an address in compiled code stands for.

use std::cmp::Ordering;

use tracer_common::runtimes::hotspot::{BlobOffsets, COMPILE_ID_BITS};

use crate::hotspot::Vm;
use crate::runtimes::hotspot::stream::Stream;

const WORD: u64 = 8;
/// Far beyond what the compilers inline.
const DEEPEST_INLINING: usize = 256;
/// A scope begins with three numbers.
const SCOPE_HEAD: usize = 15;

/// One method of those that a compiled frame runs.
pub struct Scope {
    pub method: u64,
    pub bytecode_index: Option<u64>,
}

pub struct Nmethod<'a> {
    pub vm: &'a Vm,
    pub offsets: &'a BlobOffsets,
    pub jdk: u64,
    pub address: u64,
}

/// Where an nmethod keeps its code and its debugging information.
struct Parts {
    code: u64,
    /// Sorted `PcDesc`s, each of which leads from a return address to its innermost scope.
    places: u64,
    places_end: u64,
    scopes: u64,
    methods: u64,
}

impl Nmethod<'_> {
    /// Its own method, if the result of this compilation is still at this address.
    pub fn method(&self, compile_id: u64) -> Option<u64> {
        let (vm, offsets) = (self.vm, self.offsets);
        let block = self.address.checked_sub(offsets.in_block)?;
        let is_used = vm.memory.byte(vm.place(block, "HeapBlock::Header::_used")?)? == 1;
        let header = self.short("CodeBlob::_header_size")?;
        let id = self.int("nmethod::_compile_id")? & ((1 << COMPILE_ID_BITS) - 1);
        let method = self.word("nmethod::_method").or_else(|| self.word("CompiledMethod::_method"));
        method.filter(|&it| {
            it != 0 && is_used && header == offsets.nmethod_header && id == compile_id
        })
    }

    /// Innermost first, for the return address `offset` bytes into the nmethod of `method`.
    pub fn scopes(&self, method: u64, offset: u64) -> Option<Vec<Scope>> {
        let parts = self.parts()?;
        let mut next =
            self.first_scope(&parts, (self.address + offset).checked_sub(parts.code)?)?;
        if next == 0 {
            // A native method, or a call that cannot stop for the collector.
            return Some(vec![Scope { method, bytecode_index: None }]);
        }
        let mut scopes = Vec::new();
        while next != 0 && scopes.len() < DEEPEST_INLINING {
            let head = self.vm.memory.bytes(parts.scopes + next, SCOPE_HEAD)?;
            let mut head = Stream::new(&head, self.jdk);
            let mut number = || head.unsigned().map(u64::from);
            // Methods count from 1, and so do bytecodes: 0 is the entry, before a lock is taken.
            let (caller, index, bytecode) = (number()?, number()?.checked_sub(1)?, number()?);
            let method = self.vm.memory.pointer(parts.methods + index * WORD)?;
            scopes.push(Scope { method, bytecode_index: Some(bytecode.saturating_sub(1)) });
            next = caller;
        }
        (next == 0 && scopes.last()?.method == method).then_some(scopes)
    }

    /// The offset of the innermost scope at this offset in the code; 0 if it has none.
    fn first_scope(&self, parts: &Parts, code_offset: u64) -> Option<u64> {
        let (vm, size) = (self.vm, self.vm.structs.size("PcDesc")?);
        let (mut low, mut high) =
            (0, parts.places_end.checked_sub(parts.places)?.checked_div(size)?);
        while low < high {
            let middle = low.midpoint(high);
            let field = |name| vm.memory.int(vm.place(parts.places + middle * size, name)?);
            match i64::from(field("PcDesc::_pc_offset")?).cmp(&(code_offset as i64)) {
                Ordering::Less => low = middle + 1,
                Ordering::Greater => high = middle,
                Ordering::Equal => return field("PcDesc::_scope_decode_offset")?.try_into().ok(),
            }
        }
        Some(0)
    }

    fn parts(&self) -> Option<Parts> {
        let within = |field| Some(self.address + self.int(field)?);
        // From JDK 23 the debugging information is outside the code cache, and from 25 the methods too.
        let Some(outside) = self.word("nmethod::_immutable_data") else {
            return Some(Parts {
                code: self.word("CodeBlob::_code_begin")?,
                places: within("nmethod::_scopes_pcs_offset")?,
                places_end: within("nmethod::_dependencies_offset")?,
                scopes: self.word("CompiledMethod::_scopes_data_begin")?,
                methods: within("nmethod::_metadata_offset")?,
            });
        };
        let scopes = outside + self.int("nmethod::_scopes_data_offset")?;
        let methods = match self.word("CodeBlob::_mutable_data") {
            Some(data) => data + self.int("CodeBlob::_relocation_size")?,
            None => within("CodeBlob::_data_offset")? + self.short("nmethod::_metadata_offset")?,
        };
        Some(Parts {
            code: within("CodeBlob::_code_offset")?,
            places: outside + self.int("nmethod::_scopes_pcs_offset")?,
            places_end: scopes,
            scopes,
            methods,
        })
    }

    fn word(&self, field: &str) -> Option<u64> {
        self.vm.field(self.address, field)
    }

    fn int(&self, field: &str) -> Option<u64> {
        self.vm.memory.count(self.vm.place(self.address, field)?)
    }

    fn short(&self, field: &str) -> Option<u64> {
        Some(self.vm.memory.int(self.vm.place(self.address, field)?)? as u64 & 0xffff)
    }
}
