//! Tells from the name of a function or a file which allocator or runtime it is part of.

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

pub fn is_allocator_library(name: &str) -> bool {
    ["libjemalloc", "libtcmalloc", "libmimalloc"].iter().any(|it| name.starts_with(it))
}

/// Functions of libc whose result is their first argument.
pub fn returns_first_argument(name: &str) -> bool {
    matches!(name, "memset" | "memcpy" | "memmove")
}

/// A runtime that brings an allocator which cannot be traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Marker {
    /// Any build of CPython. From 3.13 it links mimalloc, which only free-threaded builds use.
    Python,
    FreeThreadedPython,
    Sanitizer(&'static str),
    Valgrind,
}

impl Marker {
    /// The runtime that alone defines a function of this name.
    pub fn shown_by(name: &str) -> Option<Self> {
        Some(match name {
            "PyObject_Malloc" => Self::Python,
            "_Py_MergeZeroLocalRefcount" => Self::FreeThreadedPython,
            "__asan_init" => Self::Sanitizer("AddressSanitizer"),
            "__hwasan_init" => Self::Sanitizer("HWAddressSanitizer"),
            "__lsan_init" => Self::Sanitizer("LeakSanitizer"),
            "__msan_init" => Self::Sanitizer("MemorySanitizer"),
            "__tsan_init" => Self::Sanitizer("ThreadSanitizer"),
            // Valgrind encodes in a function's name which one it replaces.
            _ if name.starts_with("_vgr") && name.ends_with("_malloc") => Self::Valgrind,
            _ => return None,
        })
    }
}
