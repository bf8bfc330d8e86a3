//! Follows a function through its cold parts and tail calls.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::ops::Range;

use gimli::UnwindContext;
use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use tracer_common::unwind::Kind;

use super::code::{Code, Target, direct_target, falls_through, is_call, is_jump};
use crate::elf::file::ElfFile;
use crate::elf::symbols::Symbol;

const MAX_INSTRUCTIONS: usize = 50_000;
const MAX_WRAPPER_INSTRUCTIONS: usize = 64;

/// A way out of a function that no probe of this file can see.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Escape {
    Import(String),
    Pointer(u64),
    Undecodable(u64),
    TooLong,
}

impl fmt::Display for Escape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Import(name) => write!(f, "it ends by jumping to {name}, in another file"),
            Self::Pointer(at) => write!(f, "it ends by jumping through a pointer, at {at:#x}"),
            Self::Undecodable(at) => write!(f, "the code at {at:#x} cannot be decoded"),
            Self::TooLong => write!(f, "it has over {MAX_INSTRUCTIONS} instructions"),
        }
    }
}

/// All the code that can run in a function's frame, before it returns to its caller.
#[derive(Default)]
pub struct Sweep {
    pub(super) instructions: BTreeMap<u64, Instruction>,
    /// Some jump goes through a table, so any instruction may be its target.
    pub(super) has_switch: bool,
    pub escapes: Vec<Escape>,
}

impl Sweep {
    /// Jumps to a target for which `stop` holds are not followed.
    pub fn of(code: &Code, function: Range<u64>, stop: &dyn Fn(&Target) -> bool) -> Self {
        let mut sweep = Self::default();
        let mut pending = vec![function.start];
        while let Some(start) = pending.pop() {
            if sweep.instructions.contains_key(&start) {
                continue;
            }
            // Decoding whole ranges also finds what only switches and exceptions lead to.
            let described = code.cfi().function_at(start).map(|it| it.addresses.clone());
            let range = described.or_else(|| function.contains(&start).then(|| function.clone()));
            let decoded = sweep.decode(code, start, range.clone());
            let branches = match decoded {
                Ok(branches) => branches,
                Err(escape) => {
                    sweep.escapes.push(escape);
                    break;
                }
            };
            for branch in branches {
                let target = code.target(&branch);
                let inside =
                    range.as_ref().zip(target.address).is_some_and(|(it, at)| it.contains(&at));
                match target {
                    _ if !inside && stop(&target) => {}
                    Target { address: Some(address), .. } => pending.push(address),
                    Target { import: Some(name), .. } => sweep.escapes.push(Escape::Import(name)),
                    _ if range.is_some() && sweep.is_switch(code, &branch) => {
                        sweep.has_switch = true
                    }
                    _ => sweep.escapes.push(Escape::Pointer(branch.ip())),
                }
            }
        }
        sweep
    }

    /// Decodes `range`, or without one the straight run from `start`. Returns its jumps.
    fn decode(
        &mut self,
        code: &Code,
        start: u64,
        range: Option<Range<u64>>,
    ) -> Result<Vec<Instruction>, Escape> {
        let mut branches = Vec::new();
        let mut address = range.as_ref().map_or(start, |it| it.start);
        while !self.instructions.contains_key(&address) {
            if self.instructions.len() == MAX_INSTRUCTIONS {
                return Err(Escape::TooLong);
            }
            let instruction = code.at(address).ok_or(Escape::Undecodable(address))?;
            self.instructions.insert(address, instruction);
            branches.extend(is_jump(&instruction).then_some(instruction));
            address = instruction.next_ip();
            if range.as_ref().map_or(!falls_through(&instruction), |it| address >= it.end) {
                break;
            }
        }
        // A jump into the middle of an instruction: a breakpoint near it could corrupt the code.
        self.instructions.contains_key(&start).then_some(branches).ok_or(Escape::Undecodable(start))
    }

    /// Tells a jump through a `switch` table from a tail call through a pointer.
    fn is_switch(&self, code: &Code, jump: &Instruction) -> bool {
        let absolute_table = jump.op0_kind() == OpKind::Memory
            && jump.memory_base() == Register::None
            && jump.memory_index_scale() == 8;
        let before = || self.instructions.range(..jump.ip()).rev().take(4).map(|(_, it)| it);
        let relative_table = before()
            .any(|it| it.mnemonic() == Mnemonic::Add && it.op0_register() == jump.op0_register())
            && before().any(|it| it.mnemonic() == Mnemonic::Movsxd && it.memory_index_scale() == 4);
        relative_table
            || has_frame(code, jump.ip())
            || (absolute_table && self.is_own_table(code, jump))
    }

    /// A table of function pointers looks the same, but leads elsewhere.
    fn is_own_table(&self, code: &Code, jump: &Instruction) -> bool {
        let offset = code.elf.offset_of(jump.memory_displacement64());
        let first = offset.and_then(|it| code.elf.read_array::<u64>(it, 1).ok()?.pop());
        first.is_some_and(|it| self.instructions.contains_key(&it))
    }

    pub fn addresses(&self) -> impl Iterator<Item = Range<u64>> {
        self.instructions.values().map(|it| it.ip()..it.next_ip())
    }
}

impl ElfFile {
    /// A function's own code, and then the cold parts that the compiler split off, largest first.
    pub(crate) fn function_parts(&self, function: &Symbol) -> Vec<Range<u64>> {
        let (code, own) = (Code::new(self), function.addresses());
        let targets = code.within(own.clone()).filter(is_jump).filter_map(|it| direct_target(&it));
        let mut parts = BTreeMap::new();
        for target in targets.filter(|it| !own.contains(it)) {
            if let Some(part) = code.cfi().function_at(target).map(|it| it.addresses.clone()) {
                parts.entry(part.start).or_insert_with(|| has_frame(&code, target).then_some(part));
            }
        }
        let mut parts = Vec::from_iter(parts.into_values().flatten());
        parts.sort_by_key(|it| Reverse(it.end - it.start));
        [own].into_iter().chain(parts).collect()
    }
}

/// A tail call cannot be made while the function still has something on the stack.
fn has_frame(code: &Code, address: u64) -> bool {
    let Some(function) = code.cfi().function_at(address) else { return false };
    let mut framed = false;
    code.cfi().rules(function, &mut UnwindContext::new(), &mut |start, rule| {
        if start <= address {
            framed = rule.is(Kind::FromFp) || (rule.is(Kind::FromSp) && rule.offset() > 8);
        }
    });
    framed
}

/// Where a function leads that is nothing but a jump.
pub fn forwards_to(code: &Code, function: u64) -> Option<Target> {
    let first = code.within(function..u64::MAX).find(|it| it.mnemonic() != Mnemonic::Endbr64)?;
    (first.mnemonic() == Mnemonic::Jmp).then(|| code.target(&first))
}

/// Whether the first thing called on every path through a function is one that is `wrapped`.
pub fn only_wraps(code: &Code, function: u64, wrapped: &dyn Fn(&Target) -> bool) -> bool {
    let (mut pending, mut seen) = (vec![function], HashSet::new());
    while let Some(address) = pending.pop() {
        if !seen.insert(address) {
            continue;
        }
        let Some(instruction) = code.at(address) else { return false };
        if seen.len() > MAX_WRAPPER_INSTRUCTIONS
            || instruction.flow_control() == FlowControl::Return
        {
            return false;
        }
        if is_call(&instruction) || is_jump(&instruction) {
            match code.target(&instruction) {
                target if wrapped(&target) => {}
                Target { address: Some(next), .. } if is_jump(&instruction) => pending.push(next),
                _ => return false,
            }
        }
        if falls_through(&instruction) && !is_call(&instruction) {
            pending.push(instruction.next_ip());
        }
    }
    true
}
