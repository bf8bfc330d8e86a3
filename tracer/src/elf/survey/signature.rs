//! The functions that allocate and release, by name, and how to read their arguments.

use std::collections::BTreeSet;

use tracer_common::probe::Call;

use super::catalog::Family;

/// How to read a function that allocates or releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature {
    pub call: Call,
    /// The places of the arguments that `call` needs.
    pub arguments: &'static [usize],
    /// A C++ operator, or a function that acts as one. A `new` may throw, or call a handler that does.
    pub operator: bool,
}

impl Signature {
    pub fn of(name: &str) -> Option<Self> {
        if let Some(rest) = name.strip_prefix("_Znwm").or_else(|| name.strip_prefix("_Znam")) {
            return is_standard_overload(rest).then(|| Self::operator(Call::Malloc, 0));
        }
        if let Some(rest) = name.strip_prefix("_ZdlPv").or_else(|| name.strip_prefix("_ZdaPv")) {
            let rest = rest.strip_prefix('m').unwrap_or(rest);
            return is_standard_overload(rest).then(|| Self::operator(Call::Free, 0));
        }
        let own = name.strip_prefix("mi_").and_then(Self::of_mimalloc);
        own.or_else(|| Self::of_tcmalloc(name.strip_prefix("tc_")?))
            .or_else(|| Self::of_c(unprefixed(name)))
    }

    /// The arguments that `call` needs stand in a row, from the place `first`.
    fn function(call: Call, first: usize) -> Self {
        let count = match call {
            Call::Calloc | Call::Realloc | Call::ResizeInPlace => 2,
            Call::ReallocArray => 3,
            _ => 1,
        };
        Self { call, arguments: &(&[0, 1, 2, 3])[first..first + count], operator: false }
    }

    fn operator(call: Call, first: usize) -> Self {
        Self { operator: true, ..Self::function(call, first) }
    }

    fn of_c(name: &str) -> Option<Self> {
        let call = match name {
            "memalign" | "aligned_alloc" => return Some(Self::function(Call::Malloc, 1)),
            "posix_memalign" => {
                return Some(Self {
                    call: Call::PosixMemalign,
                    arguments: &[0, 2],
                    operator: false,
                });
            }
            "malloc" | "valloc" | "pvalloc" | "mallocx" => Call::Malloc,
            "calloc" => Call::Calloc,
            "realloc" | "rallocx" => Call::Realloc,
            "reallocarray" => Call::ReallocArray,
            "strdup" | "strndup" => Call::Strdup,
            "xallocx" => Call::ResizeInPlace,
            "free" | "cfree" | "vfree" | "free_sized" | "free_aligned_sized" | "dallocx"
            | "sdallocx" => Call::Free,
            _ => return None,
        };
        Some(Self::function(call, 0))
    }

    fn of_tcmalloc(name: &str) -> Option<Self> {
        Some(match without_suffixes(name, &["_nothrow", "_aligned", "_sized"]) {
            "new" | "newarray" => Self::operator(Call::Malloc, 0),
            "delete" | "deletearray" => Self::operator(Call::Free, 0),
            "malloc_skip_new_handler" => Self::function(Call::Malloc, 0),
            _ => return None,
        })
    }

    /// Most of mimalloc's functions have a form that takes a heap first, and aligned forms that
    /// take more arguments last.
    fn of_mimalloc(name: &str) -> Option<Self> {
        let in_heap = name.strip_prefix("heap_").or_else(|| name.strip_prefix("theap_"));
        let first = usize::from(in_heap.is_some());
        let suffixes = ["_nothrow", "_at", "_aligned", "_small"];
        let call = match without_suffixes(in_heap.unwrap_or(name), &suffixes) {
            // `mi_heap_new` makes a heap.
            "new" if in_heap.is_some() => return None,
            "new" | "alloc_new" => return Some(Self::operator(Call::Malloc, first)),
            "new_n" | "alloc_new_n" => return Some(Self::operator(Call::Calloc, first)),
            "new_realloc" => return Some(Self::operator(Call::Realloc, first)),
            "new_reallocn" => return Some(Self::operator(Call::ReallocArray, first)),
            "malloc" | "zalloc" | "umalloc" | "uzalloc" => Call::Malloc,
            "calloc" | "mallocn" | "ucalloc" => Call::Calloc,
            "realloc" | "reallocf" | "rezalloc" | "urealloc" => Call::Realloc,
            "reallocn" | "recalloc" | "aligned_recalloc" | "aligned_offset_recalloc" => {
                Call::ReallocArray
            }
            "strdup" | "strndup" | "mbsdup" => Call::Strdup,
            "free" | "free_size" | "ufree" if in_heap.is_none() => Call::Free,
            _ => return None,
        };
        Some(Self::function(call, first))
    }
}

/// `suffixes` are listed from the last in a name to the first.
fn without_suffixes<'a>(name: &'a str, suffixes: &[&str]) -> &'a str {
    suffixes.iter().fold(name, |name, suffix| name.strip_suffix(suffix).unwrap_or(name))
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
    // Any other `strdup` calls `malloc`.
    if matches!(unprefixed(name), "vfree" | "strdup" | "strndup") {
        return families.contains(&Family::Mimalloc);
    }
    let prefixed = PREFIXES.iter().find(|(prefix, _)| name.starts_with(prefix));
    prefixed.map_or(!families.is_empty(), |(_, family)| families.contains(family))
}

/// The prefix of a name that ends like one of jemalloc's own functions, unless it is a known one.
pub fn other_jemalloc_prefix(name: &str) -> Option<&str> {
    const OWN: [&str; 6] = ["mallocx", "rallocx", "sdallocx", "dallocx", "nallocx", "mallctl"];
    let prefix = OWN.iter().find_map(|it| name.strip_suffix(it))?;
    (!matches!(prefix, "" | "je_" | "_rjem_" | "tc_")).then_some(prefix)
}

/// Lower for functions that programs call more often.
pub fn coldness(name: &str) -> usize {
    const HOT: [&str; 9] = [
        "malloc", "free", "_Znwm", "_ZdlPvm", "_ZdlPv", "sdallocx", "realloc", "calloc", "mallocx",
    ];
    HOT.iter().position(|&it| it == unprefixed(name)).unwrap_or(HOT.len())
}
