//! The functions of libjvm that tell a new mapping's category. The innermost one on its stack decides,
//! since a collector's set-up also reserves the heap.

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_known_by_its_class_and_the_start_of_its_name() {
        let functions = [
            ("_ZN8Universe12reserve_heapEmm", Some(JAVA_HEAP)),
            ("_ZN15G1CollectedHeap10initializeEv", Some(GC)),
            ("_ZN5ZHeapC2Ev", Some(GC)),
            ("_ZN8Universe7genesisEv", None),
            ("_ZN2os14reserve_memoryEm6MemTagb", None),
            ("_ZN99Short", None),
        ];
        for (function, category) in functions {
            assert_eq!(of_function(function), category, "{function}");
        }
    }
}
