//! Finds the cheapest place to see a function's arguments.
//!
//! The kernel emulates a few instructions and single-steps the rest, at about ten times the cost.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use iced_x86::{FlowControl, Register as Machine};
use tracer_common::probe::{ARGUMENT_REGISTERS, Register};

use super::code::{
    Code, Effects, REGISTERS, direct_target, is_emulated, is_jump, register_copy, stack_growth,
};
use super::point::Point;

const MAX_PROLOGUE: usize = 32;

/// Where a probe may stand in relation to the stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stack {
    /// Before anything is pushed: a return probe takes the return address from the top.
    Untouched,
    Any,
    /// After a push if that can be, so that no return probe shares the place. The kernel diverts
    /// the return for another process's probe too, wherever it meets a breakpoint.
    PreferPushed,
}

/// The first emulated instruction that each call passes once with its `arguments` still in
/// registers, or else the entry.
pub fn entry_point(
    code: &Code,
    function: Range<u64>,
    arguments: &[usize],
    stack: Stack,
) -> Result<Point> {
    ensure!(arguments.len() <= 4, "a probe can read at most four arguments");
    let arguments: Option<Vec<Register>> =
        arguments.iter().map(|&index| ARGUMENT_REGISTERS.get(index).copied()).collect();
    let arguments = arguments.context("only the first six arguments are passed in registers")?;
    let first = code.at(function.start).context("its code cannot be decoded")?;
    let find = |stack| {
        let point = emulated_point(code, &function, &arguments, stack)?;
        is_passed_once(code, &function, point.address).then_some(point)
    };
    let later = find(stack).or_else(|| find(Stack::Any).filter(|_| stack == Stack::PreferPushed));
    let stepped = !is_emulated(&first);
    Ok(later.unwrap_or(Point {
        address: function.start,
        arguments,
        pushed: 0,
        stepped,
        condition: None,
    }))
}

fn emulated_point(
    code: &Code,
    function: &Range<u64>,
    arguments: &[Register],
    stack: Stack,
) -> Option<Point> {
    // For each register, the one whose value at entry it holds now.
    let mut holds = REGISTERS.map(|(register, _)| Some(register));
    let place = |machine| REGISTERS.iter().position(|it| it.1 == machine);
    let mut pushed = 0;
    for instruction in code.within(function.clone()).take(MAX_PROLOGUE) {
        if is_emulated(&instruction) && (stack != Stack::PreferPushed || pushed != 0) {
            let holder =
                |&argument| Some(REGISTERS[holds.iter().position(|&it| it == Some(argument))?].0);
            return Some(Point {
                address: instruction.ip(),
                arguments: arguments.iter().map(holder).collect::<Option<_>>()?,
                pushed: u16::try_from(pushed).ok()?,
                stepped: false,
                condition: None,
            });
        }
        let effects = Effects::of(&instruction);
        pushed += stack_growth(&instruction, &effects)?;
        // Unwinding starts from the caller's `rbp`.
        // After a store, a released block may already belong to another thread.
        if instruction.flow_control() != FlowControl::Next
            || effects.writes(Machine::RBP)
            || effects.stores_outside_stack
            || (stack == Stack::Untouched && pushed != 0)
        {
            return None;
        }
        let copied = register_copy(&instruction).and_then(|(_, from)| holds[place(from)?]);
        for (held, (_, machine)) in holds.iter_mut().zip(REGISTERS) {
            if effects.writes(machine) {
                *held = copied;
            }
        }
    }
    None
}

/// No jump leads back between the entry and `address`, and the whole function could be checked.
fn is_passed_once(code: &Code, function: &Range<u64>, address: u64) -> bool {
    let mut reached = function.start;
    let loops = code.within(function.clone()).any(|instruction| {
        reached = instruction.next_ip();
        let target = direct_target(&instruction).filter(|_| is_jump(&instruction));
        target.is_some_and(|it| function.start < it && it <= address)
    });
    !loops && reached >= function.end
}
