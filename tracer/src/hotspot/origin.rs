//! Tells a new mapping's category from the functions of libjvm that are on its stack.

use std::ops::Range;

use rangemap::RangeMap;

use super::category::*;

/// How the qualified names of the functions that map memory for each category begin. The first match
/// counts. Functions that every category shares, as those of `os` and `ReservedSpace`, match none.
const FUNCTIONS: [(&str, &[&str]); 9] = [
    (
        JAVA_HEAP,
        &[
            "Universe::reserve_heap",
            "ReservedHeapSpace::",
            "HeapReserver::",
            "ZVirtualMemory",
            "ZPhysicalMemoryBacking",
            "XVirtualMemory",
            "XPhysicalMemoryBacking",
        ],
    ),
    (CODE, &["CodeHeap::", "CodeCache::reserve_heap_memory", "CodeCache::initialize"]),
    (SHARED_CLASSES, &["MetaspaceShared::", "FileMapInfo::"]),
    (
        CLASS,
        &["Metaspace::allocate_metaspace_compressed", "Metaspace::reserve_address_space_for_compr"],
    ),
    (METASPACE, &["metaspace::VirtualSpace", "VirtualSpaceNode::", "VirtualSpaceList::"]),
    (SAFEPOINT, &["SafepointMechanism::default_initialize"]),
    (INTERNAL, &["PerfMemory::"]),
    (TRACING, &["JfrVirtualMemory"]),
    (
        GC,
        &[
            "G1CollectedHeap::initialize",
            "G1CMMarkStack::",
            "G1FromCardCache::",
            "ParallelScavengeHeap::initialize",
            "PSParallelCompact::initialize",
            "GenCollectedHeap::initialize",
            "SerialHeap::initialize",
            "ShenandoahHeap::initialize",
            "ZArguments::create_heap",
            "ZSharedArguments::create_heap",
            "ZCollectedHeap::ZCollectedHeap",
            "ZHeap::ZHeap",
            "XHeap::XHeap",
            "ZMarkStackSpace::",
            "XMarkStackSpace::",
        ],
    ),
];

pub fn of_function(mangled: &str) -> Option<&'static str> {
    let (class, rest) = component(mangled.strip_prefix("_ZN")?)?;
    let member = if rest.starts_with('C') { class } else { component(rest)?.0 };
    let matches = |start: &&str| match start.split_once("::") {
        Some((whole, start)) => class == whole && member.starts_with(start),
        None => class.starts_with(start),
    };
    FUNCTIONS.iter().find(|(_, starts)| starts.iter().any(matches)).map(|(category, _)| *category)
}

/// Splits off a name that follows its length.
fn component(mangled: &str) -> Option<(&str, &str)> {
    let (length, rest) = mangled.split_at(mangled.find(|c: char| !c.is_ascii_digit())?);
    rest.split_at_checked(length.parse().ok()?)
}

#[derive(Default)]
pub struct Origins(RangeMap<u64, &'static str>);

impl Origins {
    pub fn add(&mut self, function: &str, code: Range<u64>) {
        if let Some(category) = of_function(function).filter(|_| !code.is_empty()) {
            self.0.insert(code, category);
        }
    }

    /// The innermost known function decides: a collector's set-up also reserves the heap.
    pub fn of_stack(
        &self,
        return_addresses: impl IntoIterator<Item = u64>,
    ) -> Option<&'static str> {
        return_addresses
            .into_iter()
            .find_map(|address| self.0.get(&address.wrapping_sub(1)))
            .copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_known_function_names_the_category() {
        let functions = [
            ("_ZN2os14reserve_memoryEm6MemTagb", 0x100..0x200),
            ("_ZN8Universe12reserve_heapEmm", 0x200..0x300),
            ("_ZN15G1CollectedHeap10initializeEv", 0x300..0x400),
            ("_ZN5ZHeapC2Ev", 0x400..0x500),
            ("_ZN99Short", 0x500..0x600),
        ];
        let mut origins = Origins::default();
        functions.into_iter().for_each(|(name, code)| origins.add(name, code));
        assert_eq!(origins.of_stack([0x150, 0x300, 0x350]), Some(JAVA_HEAP));
        assert_eq!(origins.of_stack([0x150, 0x350]), Some(GC));
        assert_eq!(origins.of_stack([0x450]), Some(GC));
        assert_eq!(origins.of_stack([0x150, 0x550]), None);
    }
}
