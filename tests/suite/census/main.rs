//! The census, against malloc's own figures, Valgrind and /proc.

mod classes;
mod commands;
mod glibc;
mod harmless;
mod python;
mod unreachable;

use std::process::Command;

use nmt_trace_tests::{Program, Report, Subject, Trace};
use serde_json::Value;

const AT_ONCE: [&str; 5] = ["--census", "--level", "maps", "--duration", "1ms"];

fn heaps(case: &str) -> Command {
    let mut command = Program::new("census/heaps.c").command();
    command.arg(case);
    command
}

#[track_caller]
fn report_of(pid: u32) -> Report {
    Trace::attach(pid, &AT_ONCE).wait()
}

#[track_caller]
fn census_of(subject: &Subject) -> Value {
    report_of(subject.pid()).books()["census"].clone()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// The entry of a list whose `field` is `name`.
#[track_caller]
fn entry<'a>(entries: &'a Value, field: &str, name: &str) -> &'a Value {
    let found = list(entries).iter().find(|it| it[field] == name);
    found.unwrap_or_else(|| panic!("no {name} in {entries}"))
}

#[track_caller]
fn class<'a>(census: &'a Value, name: &str) -> &'a Value {
    entry(&census["classes"], "name", name)
}

#[track_caller]
fn glibc_heap(census: &Value) -> &Value {
    entry(&census["heaps"], "kind", "glibc")
}

/// The bytes in use and free, as the subject has just printed them.
fn mallinfo(subject: &Subject) -> (u64, u64) {
    let (used, free) = subject.at.split_once(' ').unwrap();
    (used.parse().unwrap(), free.parse().unwrap())
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in\n{text}");
    }
}
