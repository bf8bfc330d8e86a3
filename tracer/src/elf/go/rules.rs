//! How to step over each Go function's frame, from the frame sizes that the runtime keeps.

use tracer_common::unwind::{Kind, Rule};

use super::table::{Function, Table, field};
use crate::elf::arch;

/// Flags of a function.
const FIRST_FRAME: u8 = 1;
const WRITES_SP: u8 = 2;
const ASSEMBLY: u8 = 4;

const WORD: u64 = 8;
const MOST_RULES: usize = 4 << 20;
/// What these call does not return to them, so the stack that they left may be in other use.
const LEAVE_FOR_GOOD: [&str; 2] = ["runtime.mcall", "runtime.morestack"];

/// The rule from each address on, in order; None where Go's code ends.
pub fn rules(table: &Table) -> Vec<(u64, Option<Rule>)> {
    let (mut rules, mut end) = (Vec::new(), None);
    for function in table.functions() {
        let flags = table.byte(table.tail_of(&function) + 1).unwrap_or(0);
        let sizes = || table.runs(&function, function.record + field::FRAME_SIZES);
        let largest = sizes().map(|(_, size)| size).max();
        let Some(largest) = largest.filter(|_| rules.len() < MOST_RULES) else {
            rules.push((function.code.start, None));
            continue;
        };
        let mut push = |address, rule| rules.push((address, Some(rule)));
        if flags & FIRST_FRAME != 0 {
            push(function.code.start, Rule::plain(Kind::Outermost));
        } else if flags & WRITES_SP != 0 {
            push(function.code.start, across_stacks(table, &function, largest));
        } else if flags & ASSEMBLY != 0 {
            sizes().take(MOST_RULES).for_each(|(run, size)| push(run.start, of_size(size)));
        } else {
            // Every call is made from the whole frame, but that of `morestack`, where a walk ends.
            push(function.code.start, of_size(largest));
        }
        end = Some(function.code.end);
    }
    rules.extend(end.map(|end| (end, None)));
    rules
}

/// A function that has a frame at all keeps its caller's frame pointer at the top.
fn of_size(size: i32) -> Rule {
    match u64::try_from(size) {
        Ok(size) => Rule::new(Kind::FromSp, size + WORD, if size == 0 { 0 } else { 2 * WORD }),
        Err(_) => Rule::plain(Kind::Unsupported),
    }
}

/// For a function that goes over from a goroutine's stack to its thread's, or back.
fn across_stacks(table: &Table, function: &Function, size: i32) -> Rule {
    if LEAVE_FOR_GOOD.iter().any(|name| table.is_named(function, name)) {
        return Rule::plain(Kind::Outermost);
    }
    if !table.is_named(function, "runtime.asmcgocall") {
        return Rule::plain(Kind::OtherStack);
    }
    // The goroutine's stack may move while C runs, so the frame pointer that C saved can be stale.
    match (table.code_of(function).and_then(|code| arch::go_depth_slot(&code)), size) {
        (Some(slot), 0 | 8) => Rule::new(Kind::OtherStack, slot + WORD, 2 * size as u64),
        _ => Rule::plain(Kind::Unsupported),
    }
}
