//! The census of Python's heap, against `gc` and `sys._debugmallocstats`.

use std::process::Command;

use nmt_trace_tests::{Python, Subject, Trace, assert_near};
use serde_json::Value;

use crate::{list, number};

pub fn census_of(pid: u32) -> Value {
    let books = Trace::attach(pid, &["--level", "maps", "--census"]).stop().books();
    assert!(!books.to_string().contains("hunter2"), "contents are shown");
    books["census"].clone()
}

/// The census of `heap.py`, and its own figures.
fn take(command: &mut Command) -> (Value, Value) {
    let mut subject = Subject::start(command);
    (census_of(subject.pid()), serde_json::from_str(subject.step()).unwrap())
}

#[track_caller]
pub fn find<'a>(items: &'a Value, field: &str, value: &str) -> &'a Value {
    let found = list(items).iter().find(|it| it[field] == value);
    found.unwrap_or_else(|| panic!("no {value} in {items}"))
}

fn count(census: &Value, name: &str) -> u64 {
    let classes = list(&census["classes"]).iter().filter(|it| it["name"] == name);
    classes.map(|it| number(&it["count"])).sum()
}

#[test]
fn each_version_has_its_own_figures_and_containers() {
    for python in Python::all() {
        let (census, own) = take(&mut python.subject("heap.py"));
        let what = |name: &str| format!("{name} of {python:?}");
        let heap = find(&census["heaps"], "kind", "python");
        for figure in ["used", "free"] {
            assert_near(&what(figure), number(&heap[figure]), number(&own[figure]), 0.01);
        }
        for (name, expected) in own["counts"].as_object().unwrap() {
            assert_near(&what(name), count(&census, name), number(expected), 0.01);
        }
        for (path, container, length, item) in [
            ("__main__.SESSIONS", "list", 30_000, "__main__.Session"),
            ("__main__.BLOBS", "list", 100, "bytes"),
            ("__main__.server.cache", "dict", 25_000, "bytes"),
            ("__main__.server.by_user[…]", "collections.deque", 20_000, "bytes"),
            ("__main__.Server.registry", "set", 40_000, "int"),
            ("__main__.origin.trail", "list", 15_000, "__main__.Point"),
            ("__main__.square[…]", "dict", 12_000, "int"),
            ("serve().backlog", "list", 30_000, "tuple"),
        ] {
            let holder = find(&census["holders"], "path", path);
            let found = (&holder["container"], number(&holder["length"]), &holder["item"]);
            assert_eq!(found, (&container.into(), length, &item.into()), "{}", what(path));
        }
        for (path, expected) in own["sizes"].as_object().unwrap() {
            let holder = find(&census["holders"], "path", path);
            assert_near(&what(path), number(&holder["bytes"]), number(expected), 0.15);
        }
    }
}

#[test]
fn objects_in_mallocs_heap_are_counted_too() {
    let (census, own) = take(Python::system().subject("heap.py").env("PYTHONMALLOC", "malloc"));
    assert_eq!(count(&census, "__main__.Session"), number(&own["counts"]["__main__.Session"]));
    assert_eq!(find(&census["holders"], "path", "__main__.SESSIONS")["length"], 30_000);
}
