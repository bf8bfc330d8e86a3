//! Works out unwind rules from the instructions, for compiled code that has no unwind data.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use anyhow::Result;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register};
use tracer_common::unwind::{Kind, Rule};

use super::code::{
    Code, Effects, direct_target, falls_through, is_call, is_jump, register_copy, stack_growth,
};
use crate::elf::file::ElfFile;

const MAX_START_INSTRUCTIONS: usize = 32;
/// `mov $15, %rax; syscall`, that is `rt_sigreturn`.
const SIGNAL_RETURN: &[u8] = b"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05";

/// Where the code at a file's entry point ends. Nothing called it, so nothing lies above its frame.
pub fn end_of_start_code(code: &Code, entry: u64) -> Option<u64> {
    let mut end = None;
    for instruction in code.within(entry..u64::MAX).take(MAX_START_INSTRUCTIONS) {
        // Some linkers give a library the start of its code as an entry point.
        if matches!(
            instruction.flow_control(),
            FlowControl::Return | FlowControl::ConditionalBranch
        ) {
            break;
        }
        if is_call(&instruction) {
            end = Some(instruction.next_ip());
        }
        if !falls_through(&instruction)
            || (end.is_some() && instruction.mnemonic() == Mnemonic::Nop)
        {
            break;
        }
    }
    end
}

/// A frame, as distances below its CFA.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Frame {
    sp: Option<i64>,
    /// Set while `rbp` is a frame pointer.
    fp: Option<i64>,
    saved_fp: Option<i64>,
    outermost: bool,
}

impl Frame {
    const AT_ENTRY: Self = Self { sp: Some(8), fp: None, saved_fp: None, outermost: false };

    fn rule(self) -> Rule {
        let saved_fp = self.saved_fp.unwrap_or(0) as u64;
        match (self.sp, self.fp) {
            _ if self.outermost => Rule::plain(Kind::Outermost),
            (Some(sp), _) => Rule::new(Kind::FromSp, sp as u64, saved_fp),
            (None, Some(fp)) => Rule::new(Kind::FromFp, fp as u64, saved_fp),
            (None, None) => Rule::plain(Kind::Unsupported),
        }
    }

    fn after(self, instruction: &Instruction) -> Self {
        let effects = Effects::of(instruction);
        let copy = register_copy(instruction);
        let (mnemonic, operand) = (instruction.mnemonic(), instruction.op0_register());
        let mut next = self;
        next.sp = match mnemonic {
            Mnemonic::Leave => self.fp.map(|it| it - 8),
            Mnemonic::Lea
                if operand == Register::RSP && instruction.memory_base() == Register::RBP =>
            {
                self.fp.map(|it| it.wrapping_sub(instruction.memory_displacement64() as i64))
            }
            _ if copy == Some((Register::RSP, Register::RBP)) => self.fp,
            _ => self.sp.zip(stack_growth(instruction, &effects)).map(|(sp, by)| sp + by),
        };
        if mnemonic == Mnemonic::Push && operand == Register::RBP {
            next.saved_fp = self.saved_fp.or(next.sp);
        } else if effects.writes(Register::RBP) {
            next.fp = self.sp.filter(|_| copy == Some((Register::RBP, Register::RSP)));
            // Only a new thread clears the frame pointer without saving it.
            next.outermost |= mnemonic == Mnemonic::Xor && self.saved_fp.is_none();
            if matches!(mnemonic, Mnemonic::Pop | Mnemonic::Leave) {
                next.saved_fp = None;
            }
        }
        next
    }
}

/// The rule at each address in `ranges` where it changes. `starts` are known functions.
pub fn infer_rules(
    elf: &ElfFile,
    ranges: &[Range<u64>],
    starts: Vec<u64>,
) -> Result<Vec<(u64, Rule)>> {
    let read = |range: &Range<u64>| {
        let offset = elf.offset_of(range.start).unwrap_or(u64::MAX);
        Ok((range.start, elf.read(offset, range.end - range.start)?))
    };
    let pieces: Vec<(u64, Vec<u8>)> = ranges.iter().map(read).collect::<Result<_>>()?;
    let mut pass = Pass { starts: starts.into_iter().collect(), ..Pass::default() };
    // The first pass learns of the functions, and the blocks, that only later code leads to.
    for _ in 0..2 {
        pass.rules.clear();
        pass.earlier_jumps = std::mem::take(&mut pass.jumps);
        pieces.iter().for_each(|(address, bytes)| pass.run(*address, bytes));
    }
    Ok(pass.rules)
}

#[derive(Default)]
struct Pass {
    starts: HashSet<u64>,
    /// The frame that arrives at each target of a jump.
    jumps: HashMap<u64, Frame>,
    earlier_jumps: HashMap<u64, Frame>,
    rules: Vec<(u64, Rule)>,
}

impl Pass {
    fn run(&mut self, start: u64, bytes: &[u8]) {
        let mut flowing: Option<Frame> = None;
        let mut after_call = false;
        // The frame at the function's latest `switch`, for the cases that no jump names.
        let mut switch = None;
        let mut last = None;
        for instruction in Decoder::with_ip(64, bytes, start, DecoderOptions::NONE) {
            let address = instruction.ip();
            if bytes[(address - start) as usize..].starts_with(SIGNAL_RETURN) && address > start {
                // The handler returns to its first byte, and rules are looked up one byte earlier.
                self.rules.pop_if(|it| it.0 == address - 1);
                self.rules.push((address - 1, Rule::plain(Kind::Signal)));
                (flowing, last) = (None, None);
                continue;
            }
            let jumped = self.jumps.get(&address).or(self.earlier_jumps.get(&address)).copied();
            let frame = if self.starts.contains(&address) {
                switch = None;
                Frame::AT_ENTRY
            } else if instruction.mnemonic() == Mnemonic::Nop && jumped.is_none() {
                continue;
            } else {
                // A call may never return.
                let known = if after_call {
                    self.jumps.get(&address).copied().or(flowing)
                } else {
                    flowing
                };
                known.or(jumped).or(switch).unwrap_or(Frame::AT_ENTRY)
            };
            if last.replace(frame.rule()) != Some(frame.rule()) {
                self.rules.push((address, frame.rule()));
            }
            match direct_target(&instruction) {
                Some(target) if is_call(&instruction) => _ = self.starts.insert(target),
                Some(target) => _ = self.jumps.entry(target).or_insert(frame),
                None if is_jump(&instruction) && frame.sp != Some(8) => switch = Some(frame),
                None => {}
            }
            after_call = is_call(&instruction);
            flowing = falls_through(&instruction).then(|| frame.after(&instruction));
        }
    }
}
