//! The address ranges that a JVM's own structures point to, by category.

use std::ops::Range;

use super::category::*;
use super::memory::{PAGE, WORD, pages, read_until_stable};
use super::metaspace::Half;
use super::vm::Vm;

const MOST_CODE_HEAPS: u64 = 8;
/// The class-data archive is reserved together with class space, which is aligned to this.
const CLASS_SPACE_ALIGNMENT: u64 = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub range: Range<u64>,
    pub category: &'static str,
}

impl Vm {
    /// What the JVM has reserved so far. Where claims overlap, the later one is right.
    pub fn claims(&self) -> Vec<Claim> {
        let nodes = |half| self.space(half).map(|space| space.nodes).unwrap_or_default();
        let class_space = nodes(Half::ClassSpace);
        let found = [
            (GC, self.card_table().into_iter().chain(self.g1_tables()).collect()),
            (JAVA_HEAP, read_until_stable(|| self.heap()).into_iter().collect()),
            (CODE, read_until_stable(|| self.code_heaps()).unwrap_or_default()),
            (SHARED_CLASSES, self.archive(class_space.first()).into_iter().collect()),
            (CLASS, class_space),
            (self.symbols.library.metadata_category(), nodes(Half::Metadata)),
            (SAFEPOINT, self.polling_pages().into_iter().collect()),
            (INTERNAL, self.perf_memory().into_iter().collect()),
        ];
        let claims = |(category, ranges): (_, Vec<_>)| {
            ranges.into_iter().map(move |range| Claim { range, category })
        };
        found.into_iter().flat_map(claims).collect()
    }

    fn heap(&self) -> Option<Range<u64>> {
        let reserved =
            self.place(self.global("Universe::_collectedHeap")?, "CollectedHeap::_reserved")?;
        let start = self.field(reserved, "MemRegion::_start")?;
        let end = start + self.field(reserved, "MemRegion::_word_size")? * WORD;
        // The first ZGC puts its whole address range here, mapped or not.
        pages(start, end).filter(|_| !self.is_on("UseZGC"))
    }

    fn code_heaps(&self) -> Option<Vec<Range<u64>>> {
        let both = |heap| {
            ["CodeHeap::_memory", "CodeHeap::_segmap"]
                .map(|field| self.code_heap_space(heap, field))
        };
        self.code_heap_objects()?.into_iter().flat_map(both).collect()
    }

    /// The address of each `CodeHeap`.
    pub(crate) fn code_heap_objects(&self) -> Option<Vec<u64>> {
        if let Some(only) = self.global("CodeCache::_heap") {
            return Some(vec![only]);
        }
        let array = self.global("CodeCache::_heaps")?;
        let length = ["GrowableArrayBase::_len", "GenericGrowableArray::_len"];
        let length = self.memory.count(length.iter().find_map(|it| self.place(array, it))?)?;
        let data = self.field(array, "GrowableArray<int>::_data")?;
        let heap = |index| self.memory.pointer(data + index * WORD);
        (0..length.min(MOST_CODE_HEAPS)).map(heap).collect()
    }

    /// What one of a code heap's two `VirtualSpace` fields has reserved.
    pub(crate) fn code_heap_space(&self, heap: u64, field: &str) -> Option<Range<u64>> {
        let space = self.place(heap, field)?;
        let bound = |field| self.field(space, field);
        pages(bound("VirtualSpace::_low_boundary")?, bound("VirtualSpace::_high_boundary")?)
    }

    /// The metadata in the class-data archive. In JDK 11 only the symbol table names its bounds.
    pub(crate) fn archive_bounds(&self) -> Option<Range<u64>> {
        let base = "_ZN12MetaspaceObj22_shared_metaspace_baseE";
        let top = "_ZN12MetaspaceObj21_shared_metaspace_topE";
        self.described_archive().or_else(|| Some(self.variable(base)?..self.variable(top)?))
    }

    /// JDK 26 has the second name.
    fn described_archive(&self) -> Option<Range<u64>> {
        ["shared", "aot"].into_iter().find_map(|name| {
            let bound = |end| self.global(&format!("MetaspaceObj::_{name}_metaspace_{end}"));
            Some(bound("base")?..bound("top")?)
        })
    }

    fn archive(&self, class_space: Option<&Range<u64>>) -> Option<Range<u64>> {
        let Range { start: base, end: top } = self.described_archive()?;
        let next = class_space.map(|space| space.start);
        pages(
            base,
            next.filter(|next| (top..top + CLASS_SPACE_ALIGNMENT).contains(next)).unwrap_or(top),
        )
    }

    fn card_table(&self) -> Option<Range<u64>> {
        if !matches!(self.collector()?, "Serial" | "Parallel" | "CMS") {
            return None;
        }
        let (table, class) = match self.global("BarrierSet::_barrier_set") {
            Some(set) => (self.field(set, "CardTableBarrierSet::_card_table")?, "CardTable"),
            None => {
                let heap = self.global("Universe::_collectedHeap")?;
                (self.field(heap, "CollectedHeap::_barrier_set")?, "CardTableModRefBS")
            }
        };
        let start = self.field(table, &format!("{class}::_byte_map"))?;
        pages(start, start + self.field(table, &format!("{class}::_byte_map_size"))?)
    }

    /// G1 keeps its card table, offset table and bitmaps in mappers. No table says which fields of the
    /// heap point to them, but their virtual tables give them away.
    fn g1_tables(&self) -> Vec<Range<u64>> {
        /// An object points past the first two words of its virtual table.
        const VTABLE_HEADER: u64 = 2 * WORD;
        /// A mapper's bounds follow its virtual table and its listener.
        const BOUNDS: u64 = 2 * WORD;
        let vtables = [
            "_ZTV35G1RegionsLargerThanCommitSizeMapper",
            "_ZTV36G1RegionsSmallerThanCommitSizeMapper",
        ]
        .map(|name| self.symbols.address(name).map(|vtable| vtable + VTABLE_HEADER));
        let table = |word: &[u8; WORD as usize]| {
            let mapper = u64::from_le_bytes(*word);
            let vtable = self.memory.word(mapper).filter(|&it| vtables.contains(&Some(it)));
            let bound = |offset| vtable.and_then(|_| self.memory.word(mapper + BOUNDS + offset));
            pages(bound(0)?, bound(WORD)?)
        };
        let tables = || {
            let heap = self.global("Universe::_collectedHeap").filter(|_| self.is_on("UseG1GC"))?;
            let fields = self.memory.bytes(heap, self.structs.size("G1CollectedHeap")? as usize)?;
            // The heap has a mapper too.
            let heap = self.heap()?;
            let tables = fields.as_chunks().0.iter().filter_map(table);
            Some(tables.filter(|table| !heap.contains(&table.start)).collect())
        };
        tables().unwrap_or_default()
    }

    fn polling_pages(&self) -> Option<Range<u64>> {
        self.tags().iter().find(|tag| *tag == SAFEPOINT)?;
        let variables = ["_ZN18SafepointMechanism13_polling_pageE", "_ZN2os13_polling_pageE"];
        let start = variables.iter().find_map(|name| self.variable(name))?;
        pages(start, start + 2 * PAGE)
    }

    pub(super) fn perf_memory(&self) -> Option<Range<u64>> {
        pages(self.global("PerfMemory::_start")?, self.global("PerfMemory::_end")?)
    }
}
