//! The functions of allocators and runtimes, by name.

use std::collections::BTreeSet;

use tracer_common::probe::Call;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    Jemalloc,
    Tcmalloc,
    Mimalloc,
    Glibc,
    Musl,
}

impl Family {
    pub fn name(self) -> &'static str {
        match self {
            Self::Jemalloc => "jemalloc",
            Self::Tcmalloc => "tcmalloc",
            Self::Mimalloc => "mimalloc",
            Self::Glibc => "glibc",
            Self::Musl => "musl",
        }
    }

    /// The family that alone defines a function of this name.
    pub fn shown_by(name: &str) -> Option<Self> {
        Some(match name {
            "mallocx" | "je_malloc_default" | "je_malloc" | "je_mallocx" | "_rjem_malloc"
            | "_rjem_mallocx" => Self::Jemalloc,
            "tc_malloc" | "TCMallocInternalMalloc" => Self::Tcmalloc,
            "mi_malloc" | "mi_malloc_aligned" => Self::Mimalloc,
            "gnu_get_libc_version" | "_int_malloc" => Self::Glibc,
            "__dls3" | "__libc_malloc_impl" | "__simple_malloc" => Self::Musl,
            _ => return None,
        })
    }

    pub fn is_libc(self) -> bool {
        matches!(self, Self::Glibc | Self::Musl)
    }

    /// Whether a function of this family that is not in its interface may have this name.
    pub fn of_internal(name: &str) -> Option<Self> {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|it| name.starts_with(it));
        let stem = stem(name);
        Some(match name.as_bytes().first()? {
            b'j' | b'_' if starts(&["je_", "_rjem_"]) => Self::Jemalloc,
            b'm' | b'_' if starts(&["mi_", "_mi_"]) => Self::Mimalloc,
            b't' | b'T' | b'_' if starts(TCMALLOC_PREFIXES) => Self::Tcmalloc,
            _ if is_glibc_internal(stem) => Self::Glibc,
            _ if is_musl_internal(stem) => Self::Musl,
            _ => return None,
        })
    }
}

const TCMALLOC_PREFIXES: &[&str] = &[
    "tc_",
    "TCMalloc",
    "_ZN8tcmalloc",
    "_Z20TCMalloc_",
    "_ZN16MmapSysAllocator",
    "_ZN16SbrkSysAllocator",
    "_ZN19DefaultSysAllocator",
];

fn is_glibc_internal(name: &str) -> bool {
    matches!(
        name,
        "_int_malloc"
            | "_int_free"
            | "_int_realloc"
            | "_int_memalign"
            | "_mid_memalign"
            | "sysmalloc"
            | "sysmalloc_mmap"
            | "sysmalloc_mmap_fallback"
            | "systrim"
            | "alloc_new_heap"
            | "new_heap"
            | "arena_get2"
            | "tcache_init"
            | "mremap_chunk"
            | "__libc_malloc2"
            | "__libc_calloc2"
            | "__glibc_morecore"
            | "__default_morecore"
    )
}

fn is_musl_internal(name: &str) -> bool {
    matches!(
        name,
        "__libc_malloc_impl"
            | "__malloc_alloc_meta"
            | "__simple_malloc"
            | "default_malloc"
            | "alloc_slot"
            | "alloc_group"
            | "__libc_realloc"
            | "__libc_free"
    )
}

/// The name without the suffix of a compiler's copy, such as `.cold` or `.part.0`.
pub fn stem(name: &str) -> &str {
    // Rust's older mangling has dots of its own, but only before its closing hash.
    let from = if name.starts_with("_ZN") { name.rfind("17h").unwrap_or(0) } else { 0 };
    name[from..].find('.').map_or(name, |dot| &name[..from + dot])
}

/// How to read a function that allocates or releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature {
    pub call: Call,
    /// The places of the arguments that `call` needs.
    pub arguments: &'static [usize],
    /// A C++ operator. A `new` may throw, or call a handler that does.
    pub operator: bool,
}

impl Signature {
    pub fn of(name: &str) -> Option<Self> {
        let operator = |call| Some(Self { call, arguments: &[0], operator: true });
        if let Some(rest) = name.strip_prefix("_Znwm").or_else(|| name.strip_prefix("_Znam")) {
            return operator(Call::Malloc).filter(|_| is_standard_overload(rest));
        }
        if let Some(rest) = name.strip_prefix("_ZdlPv").or_else(|| name.strip_prefix("_ZdaPv")) {
            let rest = rest.strip_prefix('m').unwrap_or(rest);
            return operator(Call::Free).filter(|_| is_standard_overload(rest));
        }
        let (call, arguments): (Call, &[usize]) = match name {
            "mi_new"
            | "mi_new_nothrow"
            | "mi_new_aligned"
            | "mi_new_aligned_nothrow"
            | "tc_new"
            | "tc_newarray" => return operator(Call::Malloc),
            "mi_zalloc" | "mi_malloc_small" | "mi_zalloc_small" | "mi_malloc_aligned"
            | "mi_zalloc_aligned" => (Call::Malloc, &[0]),
            "mi_mallocn" | "mi_calloc_aligned" => (Call::Calloc, &[0, 1]),
            "mi_reallocf" | "mi_rezalloc" | "mi_realloc_aligned" => (Call::Realloc, &[0, 1]),
            "mi_reallocn" | "mi_recalloc" => (Call::ReallocArray, &[0, 1, 2]),
            "mi_free_size" | "mi_free_aligned" | "mi_free_size_aligned" => (Call::Free, &[0]),
            _ => match unprefixed(name) {
                "malloc" | "valloc" | "pvalloc" | "mallocx" => (Call::Malloc, &[0]),
                "memalign" | "aligned_alloc" => (Call::Malloc, &[1]),
                "calloc" => (Call::Calloc, &[0, 1]),
                "realloc" | "rallocx" => (Call::Realloc, &[0, 1]),
                "reallocarray" => (Call::ReallocArray, &[0, 1, 2]),
                "posix_memalign" => (Call::PosixMemalign, &[0, 2]),
                "xallocx" => (Call::ResizeInPlace, &[0, 1]),
                "free" | "cfree" | "free_sized" | "free_aligned_sized" | "dallocx" | "sdallocx" => {
                    (Call::Free, &[0])
                }
                _ => return None,
            },
        };
        Some(Self { call, arguments, operator: false })
    }
}

/// Placement forms take other arguments, and allocate nothing.
fn is_standard_overload(arguments: &str) -> bool {
    let rest = arguments.strip_prefix("St11align_val_t").unwrap_or(arguments);
    matches!(rest, "" | "RKSt9nothrow_t")
}

const PREFIXES: [(&str, Family); 4] = [
    ("je_", Family::Jemalloc),
    ("_rjem_", Family::Jemalloc),
    ("tc_", Family::Tcmalloc),
    ("mi_", Family::Mimalloc),
];

fn unprefixed(name: &str) -> &str {
    PREFIXES.iter().find_map(|(prefix, _)| name.strip_prefix(prefix)).unwrap_or(name)
}

/// Whether a function with a [`Signature`] has a name from C or C++, without an allocator's prefix.
pub fn is_standard(name: &str) -> bool {
    unprefixed(name) == name
}

/// Whether a function with a [`Signature`] is part of one of the allocators in its file.
pub fn belongs_to(name: &str, families: &BTreeSet<Family>) -> bool {
    let prefixed = PREFIXES.iter().find(|(prefix, _)| name.starts_with(prefix));
    prefixed.map_or(!families.is_empty(), |(_, family)| families.contains(family))
}

/// Lower for functions that programs call more often.
pub fn coldness(name: &str) -> usize {
    const HOT: [&str; 9] = [
        "malloc", "free", "_Znwm", "_ZdlPvm", "_ZdlPv", "sdallocx", "realloc", "calloc", "mallocx",
    ];
    HOT.iter().position(|&it| it == unprefixed(name)).unwrap_or(HOT.len())
}

pub fn is_thread_start(name: &str) -> bool {
    matches!(
        stem(name),
        "pthread_create" | "__pthread_create" | "__pthread_create_2_1" | "allocate_stack"
    )
}

/// Wrappers of the system calls that change mappings. tcmalloc has its own, for the whole program.
pub fn is_mapping_call(name: &str) -> bool {
    matches!(
        name.trim_start_matches('_'),
        "mmap" | "mmap64" | "munmap" | "mremap" | "mprotect" | "brk" | "sbrk" | "shmat" | "syscall"
    )
}

/// Functions that only get memory for their caller, wherever they are linked.
pub fn is_runtime(name: &str) -> bool {
    // Rust's shims keep these names inside their mangled ones.
    const RUST_SHIMS: [&str; 3] = ["__rust_", "__rdl_", "__rg_"];
    let rust_shim = || {
        let verb = ["alloc", "alloc_zeroed", "realloc"].iter().map(|it| name.strip_suffix(it));
        verb.flatten().any(|rest| RUST_SHIMS.iter().any(|it| rest.ends_with(it)))
    };
    is_mapping_call(name)
        || matches!(name.trim_start_matches('_'), "strdup" | "strndup" | "wcsdup")
        || (name.starts_with('_') && rust_shim())
}

pub fn is_runtime_library(name: &str) -> bool {
    const PREFIXES: [&str; 12] = [
        "libc.so",
        "libc.musl-",
        "ld-musl-",
        "ld-linux-",
        "libstdc++.so",
        "libc++.so",
        "libc++abi.so",
        "libgcc_s.so",
        "libpthread.so",
        "libdl.so",
        "librt.so",
        "linux-vdso.so",
    ];
    PREFIXES.iter().any(|it| name.starts_with(it))
}

pub fn is_allocator_library(name: &str) -> bool {
    ["libjemalloc", "libtcmalloc", "libmimalloc"].iter().any(|it| name.starts_with(it))
}
