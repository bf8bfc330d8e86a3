//! Tells the user's code from libraries and runtimes, by names alone, so that it works on saved stacks.

use std::sync::Arc;

use tracer_common::owner::FileName;

use super::names::bare;
use crate::model::frame::{Frame, Language};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Author {
    /// The native code of Python, a JVM or Node, and code without a name that they generate.
    Interpreter,
    /// A standard library, or a wrapper around malloc.
    Runtime,
    /// An installed package or a system library.
    Library,
    User,
}

/// One for each frame.
pub(crate) fn authors(stack: &[Arc<Frame>]) -> Vec<Author> {
    each_author(stack).collect()
}

/// The same, for a caller that stops early.
pub(crate) fn each_author(stack: &[Arc<Frame>]) -> impl Iterator<Item = Author> {
    let interpreted = stack.iter().any(|it| it.language.is_some() || is_interpreter(&it.module));
    let author = move |frame: &Arc<Frame>| {
        let (function, file) = (frame.function.as_deref(), frame.file.as_deref());
        let (function, file) = (function.unwrap_or(""), file.unwrap_or(""));
        match frame.language {
            Some(Language::Python) => python(file),
            Some(Language::Java) => java(function),
            Some(Language::JavaScript) => javascript(file),
            Some(Language::Go) => go(function, file),
            None => native(function, file, &frame.module, interpreted),
        }
    };
    stack.iter().map(author)
}

fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

fn contains_any(text: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| text.contains(part))
}

fn python(file: &str) -> Author {
    // A package's launcher, such as bin/gunicorn, lies under every stack of its process.
    let is_launcher = file.contains("/bin/") && !file.ends_with(".py");
    if is_launcher || contains_any(file, &["site-packages/", "dist-packages/"]) {
        Author::Library
    } else if file.is_empty()
        || file.starts_with("<frozen")
        || contains_any(file, &["/lib/python3", "/lib64/python3"])
    {
        Author::Runtime
    } else {
        Author::User
    }
}

fn java(function: &str) -> Author {
    const RUNTIME: &[&str] = &["java.", "javax.", "jdk.", "sun.", "com.sun.", "kotlin.", "scala."];
    // A frame does not say which jar it came from, so the common libraries are known by name.
    const LIBRARIES: &[&str] = &[
        "akka.",
        "ch.qos.",
        "com.fasterxml.",
        "com.github.luben.",
        "com.google.",
        "com.zaxxer.",
        "io.grpc.",
        "io.micrometer.",
        "io.netty.",
        "io.undertow.",
        "io.vertx.",
        "jakarta.",
        "kotlinx.",
        "okhttp3.",
        "okio.",
        "org.apache.",
        "org.eclipse.",
        "org.hibernate.",
        "org.postgresql.",
        "org.rocksdb.",
        "org.slf4j.",
        "org.springframework.",
        "org.xerial.",
        "reactor.",
    ];
    if function.is_empty() || starts_with_any(function, RUNTIME) {
        Author::Runtime
    } else if starts_with_any(function, LIBRARIES) {
        Author::Library
    } else {
        Author::User
    }
}

fn javascript(file: &str) -> Author {
    if file.is_empty() || starts_with_any(file, &["node:", "internal/"]) {
        Author::Runtime
    } else if file.contains("node_modules/") {
        Author::Library
    } else {
        Author::User
    }
}

fn go(function: &str, file: &str) -> Author {
    const STANDARD: &[&str] = &[
        "bufio",
        "bytes",
        "compress",
        "container",
        "context",
        "crypto",
        "database",
        "encoding",
        "fmt",
        "internal",
        "io",
        "log",
        "maps",
        "net",
        "os",
        "reflect",
        "regexp",
        "runtime",
        "slices",
        "sort",
        "strconv",
        "strings",
        "sync",
        "syscall",
        "text",
        "time",
    ];
    if STANDARD.contains(&function.split(['.', '/']).next().unwrap_or("")) {
        Author::Runtime
    } else if contains_any(file, &["/pkg/mod/", "vendor/", "@v"]) {
        Author::Library
    } else {
        Author::User
    }
}

/// The language whose interpreter a file is, by its base name.
pub(crate) fn interpreter(module: &str) -> Option<Language> {
    let python = module.strip_prefix("lib").unwrap_or(module).strip_prefix("python");
    match module {
        "java" | "libjava.so" | "libjli.so" | "libjvm.so" => Some(Language::Java),
        "node" | "nodejs" => Some(Language::JavaScript),
        _ if module.starts_with("libnode.so") => Some(Language::JavaScript),
        _ if python?.chars().next().is_none_or(|c| c.is_ascii_digit()) => Some(Language::Python),
        _ => None,
    }
}

fn is_interpreter(module: &str) -> bool {
    interpreter(module).is_some()
}

fn native(function: &str, file: &str, module: &str, interpreted: bool) -> Author {
    const RUNTIME_MODULES: &[&str] =
        &["ld-", "libc-", "libpthread", "libjemalloc", "libtcmalloc", "libmimalloc", "libstd-"];
    const RUNTIME_FILES: &[&str] = &["/rustc/", "/rustlib/src/", "/rust/deps/", "/include/c++/"];
    const LIBRARY_FILES: &[&str] = &[
        "/registry/src/",
        "/git/checkouts/",
        "/usr/include/",
        "/vendor/",
        "/third_party/",
        "/.conan",
        "/vcpkg",
    ];
    // For a binary that has symbols and no source paths.
    const LIBRARY_PATHS: &[&str] = &[
        "absl::",
        "axum::",
        "boost::",
        "bytes::",
        "crossbeam",
        "folly::",
        "futures_",
        "google::",
        "h2::",
        "http::",
        "hyper::",
        "hyper_util::",
        "indexmap::",
        "mio::",
        "rayon",
        "serde::",
        "serde_json::",
        "smallvec::",
        "tokio::",
        "tokio_util::",
        "tonic::",
        "tower::",
        "tracing::",
    ];
    if is_interpreter(module) || module == "[anonymous]" && function.is_empty() {
        return Author::Interpreter;
    }
    let name = bare(function);
    if FileName::new(module.as_bytes()).is_runtime()
        || starts_with_any(module, RUNTIME_MODULES)
        || contains_any(file, RUNTIME_FILES)
        || is_runtime_function(&name)
        || is_malloc_wrapper(&name)
    {
        return Author::Runtime;
    }
    // Distributions version their libraries. An interpreter's come with packages, without sources.
    let installed = contains_any(module, &[".so.", ".cpython-", ".abi3."])
        || module.ends_with(".node")
        || interpreted && module.ends_with(".so") && (file.is_empty() || is_jdk_library(module));
    if installed
        || contains_any(file, LIBRARY_FILES)
        || file.is_empty() && starts_with_any(&name, LIBRARY_PATHS)
    {
        Author::Library
    } else {
        Author::User
    }
}

fn is_jdk_library(module: &str) -> bool {
    ["libzip.so", "libnio.so", "libnet.so", "libjimage.so"].contains(&module)
}

fn is_runtime_function(name: &str) -> bool {
    const STARTS: &[&str] = &[
        "std::",
        "core::",
        "alloc::",
        "hashbrown::",
        "__gnu_cxx::",
        "__cxa_",
        "__rust",
        "__rdl_",
        "__libc_",
        "operator new",
        "runtime.",
    ];
    starts_with_any(name, STARTS) || ["_start", "start_thread", "clone", "clone3"].contains(&name)
}

/// `xmalloc`, `g_malloc0`, `CRYPTO_zalloc`, `sqlite3DbMallocRaw`; not `leak_by_malloc`.
fn is_malloc_wrapper(name: &str) -> bool {
    const VERBS: &[&str] =
        &["malloc", "calloc", "realloc", "zalloc", "palloc", "strdup", "strndup", "memalign"];
    const POSTGRESQL: &[&str] = &["AllocSet", "MemoryContextAlloc", "GenerationAlloc", "BumpAlloc"];
    let last = name.rsplit("::").next().unwrap_or(name);
    let start = last.split('_').filter(|word| !word.is_empty()).take(2);
    let is_verb = |word: &str| {
        let word = word.to_ascii_lowercase();
        contains_any(&word, VERBS) && !word.contains("allocat")
    };
    start.into_iter().any(is_verb) || starts_with_any(name, POSTGRESQL)
}
