//! What a language's runtime changes about the evidence of a site.

use crate::model::code::{self, Author};
use crate::model::site::{Language, Site, SiteKind};
use crate::model::snapshot::{Process, builtin};

pub(super) const JAVA_HEAP: &str = "Java Heap";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Role {
    /// The stack is that of the code that wanted the memory.
    Direct,
    /// The same, but an interpreter allocated it for that code, and a collector may free it.
    Interpreted,
    /// It extends a heap. Whichever call finds the heap full does that, so the stack means nothing.
    Heap,
    /// The working memory of a collector or a compiler, which follows the heap and the warm-up.
    Housekeeping,
}

impl Role {
    /// The stack leads to code that could be mended.
    pub fn names_a_cause(self) -> bool {
        matches!(self, Self::Direct | Self::Interpreted)
    }
}

pub(super) fn role(site: &Site) -> Role {
    const JVM_CATEGORIES: [&str; 5] = ["Arena Chunk", "Code", "Compiler", "GC", "GCCardSet"];
    const V8_FUNCTIONS: [&str; 7] =
        ["Scaveng", "MarkCompact", "Marking", "Sweep", "SlotSet", "::compiler::", "::Zone::"];
    let mut authors = code::each_author(&site.stack);
    let interpreted = authors.find(|&it| it != Author::Runtime) == Some(Author::Interpreter);
    let category = site.category.as_str();
    match site.kind {
        SiteKind::Mmap if !is_anonymous(category) || category == builtin::THREAD => Role::Direct,
        SiteKind::Mmap if interpreted || site.backs_malloc() || is_go(site) => Role::Heap,
        _ if !interpreted => Role::Direct,
        _ if JVM_CATEGORIES.contains(&category) || passes(site, 6, &V8_FUNCTIONS) => {
            Role::Housekeeping
        }
        _ => Role::Interpreted,
    }
}

/// Blocks allocated for interpreted code, by its runtime or by a library that it called.
pub(super) fn is_managed(site: &Site) -> bool {
    site.kind == SiteKind::Malloc
        && code::each_author(&site.stack).any(|it| it == Author::Interpreter)
}

/// The category's mappings count in the process's anonymous memory.
pub(super) fn is_anonymous(category: &str) -> bool {
    ![builtin::BINARIES, builtin::MAPPED_FILES, builtin::SHARED_MEMORY].contains(&category)
}

fn is_go(site: &Site) -> bool {
    passes(site, 4, &["runtime.sys", "runtime.mmap"])
}

/// One of the innermost `depth` functions has one of `parts` in its name.
fn passes(site: &Site, depth: usize, parts: &[&str]) -> bool {
    let mut functions = site.stack.iter().take(depth).filter_map(|it| it.function.as_deref());
    functions.any(|function| parts.iter().any(|part| function.contains(part)))
}

pub(super) fn language(process: &Process) -> Option<Language> {
    let sites = || process.sites.iter().flatten().take(100);
    let modules = sites().flat_map(|site| &site.stack).map(|frame| &frame.module);
    let categories = process.categories.iter().map(|category| &category.name);
    (process.jvm.as_ref().map(|_| Language::Java))
        .or_else(|| code::interpreter(&process.comm))
        .or_else(|| categories.chain(modules).find_map(|name| code::interpreter(name)))
        .or_else(|| sites().any(is_go).then_some(Language::Go))
}

/// The kinds of V8 collection that ran during the trace, which show because each allocates a little.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Collections {
    pub any: bool,
    pub full: bool,
}

impl Collections {
    pub fn seen_in(process: &Process) -> Self {
        let seen = |parts| process.sites.iter().flatten().any(|it| passes(it, usize::MAX, parts));
        let full = seen(&["Heap::MarkCompact", "MarkCompactCollector::CollectGarbage"]);
        Self { full, any: full || seen(&["Heap::Scavenge", "Heap::PerformGarbageCollection"]) }
    }
}

/// A heap whose objects cannot be traced one by one.
pub(super) struct Heap {
    pub name: &'static str,
    /// It holds garbage until a collector runs.
    pub is_collected: bool,
    pub advice: String,
}

/// The runtime's heap, if that is what the mappings of `category` are. After a late attach, its
/// older part has no owner.
pub(super) fn heap(process: &Process, category: &str) -> Option<Heap> {
    let language = language(process)?;
    let belongs = match language {
        Language::Java => category == JAVA_HEAP,
        Language::Go => category == builtin::UNKNOWN || category == process.comm,
        _ => category == builtin::UNKNOWN || code::interpreter(category) == Some(language),
    };
    let pid = process.pid;
    let (name, advice) = match language {
        Language::Python => (
            "the Python heap",
            "Small objects are piling up: look for a global dict, list or cache that only grows. Two tracemalloc snapshots would name the line.".into(),
        ),
        Language::Java => (
            "the Java heap",
            format!("If the old generation still rises after collections (`jstat -gc {pid} 5s`), compare two runs of `jcmd {pid} GC.class_histogram`, which pauses the JVM. The bound is -Xmx."),
        ),
        Language::JavaScript => (
            "the V8 heap",
            "If it still grows after a few minutes, compare two heap snapshots (node --heapsnapshot-signal; each pauses the process). --max-old-space-size bounds this heap.".into(),
        ),
        Language::Go => (
            "the Go heap",
            "Compare two heap profiles with `go tool pprof -diff_base`. GOMEMLIMIT makes the collector keep it smaller.".into(),
        ),
    };
    belongs.then_some(Heap { name, is_collected: language != Language::Python, advice })
}
