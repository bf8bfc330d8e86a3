//! Gives a file its role, and its functions theirs where they differ.

use std::ops::Range;

use rangemap::RangeMap;
use tracer_common::owner::is_runtime_library;

use super::catalog::{self, Family};
use super::functions::{Class, Functions};
use super::role::Role;
use super::signature;
use crate::elf::arch::{Code, Sweep, Target};
use crate::elf::rules::{Action, FileRules};

/// Functions with one role that are this close are parted only by padding.
const PADDING: u64 = 16;
/// The most code, between two functions of an allocator, that is taken to be part of it.
const MAX_PRIVATE_RUN: u64 = 128 << 10;

pub fn of_file(name: &str, functions: &Functions) -> Role {
    // musl's loader is its libc too, and often has no SONAME.
    if is_runtime_library(name.as_bytes()) {
        Role::Runtime
    } else if catalog::is_allocator_library(name) && !functions.families.is_empty() {
        Role::Allocator
    } else {
        Role::Owner
    }
}

/// The file's role under the user's rules, and the exceptions to it by file offset.
pub fn assign(
    code: &Code,
    built_in: Role,
    functions: &Functions,
    rules: &FileRules,
) -> (Role, Vec<(Range<u64>, Role)>) {
    let whole_file = rules.whole_file.first().filter(|_| built_in != Role::Allocator);
    let role = match whole_file.map(|it| it.action) {
        Some(Action::Category(category)) => Role::Rule(category),
        _ => built_in,
    };
    let mut map = RangeMap::new();
    let mut set = |range: &Range<u64>, role| {
        if !range.is_empty() {
            map.insert(range.clone(), role);
        }
    };
    // Later ones cover earlier ones.
    let of_class = |class| functions.all.iter().filter(move |it| it.1 == class).map(|it| &it.0);
    if built_in != Role::Runtime {
        of_class(Class::Fixed(Role::Runtime)).for_each(|range| set(range, Role::Runtime));
    }
    if built_in == Role::Owner {
        let standard = functions.interface.iter().filter(|it| signature::is_standard(&it.0.name));
        standard.for_each(|it| set(&it.0.addresses(), Role::Runtime));
    }
    if built_in != Role::Allocator {
        let mut categorised: Vec<_> = functions.categorised.iter().collect();
        categorised.retain(|it| whole_file.is_none_or(|rule| it.0 < rule.index));
        categorised.sort_by_key(|it| std::cmp::Reverse(it.0));
        categorised.into_iter().for_each(|(_, category, range)| set(range, Role::Rule(*category)));
        allocator_code(code, functions).iter().for_each(|range| set(range, Role::Allocator));
    }
    of_class(Class::Fixed(Role::ThreadStart)).for_each(|range| set(range, Role::ThreadStart));
    (role, to_offsets(code, functions, map.into_iter().filter(|it| it.1 != role)))
}

/// The addresses of an allocator that shares its file with other code.
fn allocator_code(code: &Code, functions: &Functions) -> Vec<Range<u64>> {
    let mut ranges = Vec::new();
    if functions.families.is_empty() {
        return ranges;
    }
    // A tail call leaves no frame behind, so the unnamed functions that it leads to count too.
    let named =
        |target: &Target| target.address.is_none_or(|it| functions.classes_at(it).count() > 0);
    for (symbol, _) in &functions.interface {
        if !signature::belongs_to(&symbol.name, &functions.families) {
            continue;
        }
        ranges.push(symbol.addresses());
        if functions.families.iter().any(|it| it.is_libc()) {
            for range in Sweep::of(code, symbol.addresses(), &named).addresses() {
                match ranges.last_mut() {
                    Some(last) if last.end == range.start => last.end = range.end,
                    _ => ranges.push(range),
                }
            }
        }
    }
    // The linker keeps an object file's functions together, the `static` ones among them.
    let mut previous: Option<(Family, u64)> = None;
    for (range, class) in &functions.all {
        match *class {
            Class::Internal(family) if functions.families.contains(&family) => {
                let run = previous.filter(|&(it, end)| {
                    it == family
                        && !family.is_libc()
                        && range.start.saturating_sub(end) <= MAX_PRIVATE_RUN
                });
                ranges.push(run.map_or(range.start, |it| it.1.min(range.start))..range.end);
                previous = Some((family, range.end));
            }
            Class::Private | Class::Interface => {}
            _ => previous = None,
        }
    }
    ranges
}

fn to_offsets(
    code: &Code,
    functions: &Functions,
    spans: impl Iterator<Item = (Range<u64>, Role)>,
) -> Vec<(Range<u64>, Role)> {
    let mut offsets = RangeMap::new();
    let mut previous: Option<(u64, Role)> = None;
    for (range, role) in spans {
        let Some(segment) = code.elf.segment_at(range.start) else { continue };
        let padded = previous.filter(|&(end, it)| {
            it == role
                && end >= segment.address
                && range.start - end < PADDING
                && (end..range.start).all(|at| functions.classes_at(at).count() == 0)
        });
        let (start, end) =
            (padded.map_or(range.start, |it| it.0), range.end.min(segment.addresses().end));
        let offset = |address| address - segment.address + segment.file_offset;
        offsets.insert(offset(start)..offset(end), role);
        previous = Some((end, role));
    }
    offsets.into_iter().collect()
}
