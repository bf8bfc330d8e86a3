//! What a libjvm file says about itself, whichever process maps it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use rangemap::RangeMap;
use tracer_common::jvm::{JvmCall, NameLayout};
use tracer_common::owner::Owner;

use super::category::{self, CLASS, METASPACE};
use super::origin;
use super::probes::{self, SET_ARENA_SIZE};
use crate::elf::{ElfFile, Probe};

pub const SONAME: &str = "libjvm.so";
pub(super) const NMT_CANARY: &str = "_ZNK12MallocHeader20print_block_on_error";
pub(super) const RETURN_BARRIER: &str = "_ZN12StubRoutines19_cont_returnBarrierE";

/// How the names of the variables and virtual tables that are read begin.
const DATA: [&str; 18] = [
    "gHotSpotVM",
    "_ZN7NMTUtil",
    "_ZN10MemTracker15_tracking_levelE",
    NMT_CANARY,
    "_ZN20ClassLoaderDataGraph",
    "_ZN13InstanceKlass26_total_instanceKlass_countE",
    "_ZN13NonJavaThread9_the_listE",
    "_ZN9metaspace16MetaspaceContext",
    "_ZN9metaspace15RunningCounters",
    "_ZN9Metaspace",
    "_ZN12MetaspaceObj2",
    "_ZN12MetaspaceAux11_used_wordsE",
    "_ZN14MetaspaceUtils11_used_wordsE",
    "_ZN18SafepointMechanism13_polling_pageE",
    "_ZN2os13_polling_pageE",
    RETURN_BARRIER,
    "_ZTV35G1RegionsLargerThanCommitSizeMapper",
    "_ZTV36G1RegionsSmallerThanCommitSizeMapper",
];

#[derive(Default)]
pub struct Library {
    /// By ELF address.
    pub(super) symbols: BTreeMap<String, Range<u64>>,
    /// By file offset: the functions that map memory for one category.
    pub parts: RangeMap<u64, Owner>,
    probes: Vec<Probe>,
}

impl Library {
    /// `None` if this is not HotSpot: other virtual machines give their library the same name.
    pub fn read(elf: &ElfFile) -> Result<Option<Self>> {
        let is_data = |name: &str| DATA.iter().any(|start| name.starts_with(start));
        let symbols = elf.symbols(|name| {
            is_data(name)
                || probes::of_function(name).is_some()
                || origin::of_function(name).is_some()
        })?;
        let mut library = Self::default();
        for symbol in symbols {
            let extent = symbol.address..symbol.address.saturating_add(symbol.size);
            if let Some((call, arguments)) = probes::of_function(&symbol.name) {
                library.probes.push(elf.entry_probe(&symbol, call as u8, arguments)?);
            }
            library.symbols.insert(symbol.name, extent);
        }
        library.parts = library.find_parts(elf);
        let size_offset = library.arena_size_offset(elf);
        library.probes.retain_mut(|probe| {
            let is_arena = !(is(probe, JvmCall::Tagged) || is(probe, JvmCall::Object));
            if is_arena {
                probe.cookie = probe.cookie.with_extra(size_offset.unwrap_or(0));
            }
            !is_arena || size_offset.is_some()
        });
        // Arenas that are seen to grow but never to shrink would be worse than none.
        let arena_calls = [JvmCall::ArenaNew, JvmCall::ArenaGrow, JvmCall::ArenaDrop];
        if !arena_calls.into_iter().all(|call| library.can_probe(call)) {
            library.probes.retain(|probe| is(probe, JvmCall::Tagged) || is(probe, JvmCall::Object));
        }
        Ok(library.symbols.contains_key("gHotSpotVMStructs").then_some(library))
    }

    pub fn is_stripped(&self) -> bool {
        self.symbols.keys().all(|name| !name.starts_with("_ZN7NMTUtil")) && self.probes.is_empty()
    }

    /// Before JDK 16, NMT had both halves of metaspace under `Class`.
    pub(super) fn metadata_category(&self) -> &'static str {
        if self.symbols.contains_key("_ZN9Metaspace11_space_listE") { CLASS } else { METASPACE }
    }

    pub fn can_probe(&self, call: JvmCall) -> bool {
        self.probes.iter().any(|probe| is(probe, call))
    }

    /// The probes that tag malloc blocks and follow arenas.
    pub fn heap_probes(&self) -> impl Iterator<Item = Probe> {
        self.probes.iter().copied().filter(|probe| !is(probe, JvmCall::Object))
    }

    /// The probes that sample Java objects.
    pub fn object_probes(&self, names: NameLayout) -> impl Iterator<Item = Probe> {
        let probes = self.probes.iter().filter(|probe| is(probe, JvmCall::Object));
        probes.map(move |probe| Probe { cookie: probe.cookie.with_extra(names.0), ..*probe })
    }

    fn find_parts(&self, elf: &ElfFile) -> RangeMap<u64, Owner> {
        let part = |(name, code): (&String, &Range<u64>)| {
            let name = origin::of_function(name)?;
            let name = if name == METASPACE { self.metadata_category() } else { name };
            let start = elf.offset_of(code.start)?;
            let end = start.checked_add(code.end - code.start).filter(|&end| end > start)?;
            Some((start..end, category::owner(name)))
        };
        self.symbols.iter().filter_map(part).collect()
    }

    fn arena_size_offset(&self, elf: &ElfFile) -> Option<u16> {
        let mut prologue = [0; 64];
        let offset = elf.offset_of(self.symbols.get(SET_ARENA_SIZE)?.start)?;
        elf.file().read_exact_at(&mut prologue, offset).ok()?;
        probes::arena_size_offset(&prologue)
    }
}

fn is(probe: &Probe, call: JvmCall) -> bool {
    probe.cookie.kind() == call as u8
}
