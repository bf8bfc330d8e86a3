//! Works out unwind rules from the instructions, for compiled code that has no unwind data.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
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

/// The rule at each address in the sorted `ranges` where it changes. `starts` are known functions.
pub fn infer_rules(
    elf: &ElfFile,
    ranges: &[Range<u64>],
    starts: Vec<u64>,
) -> Result<Vec<(u64, Rule)>> {
    let read = |range: &Range<u64>| {
        let offset = elf.offset_of(range.start).unwrap_or(u64::MAX);
        Ok((range.start, elf.read(offset, range.end - range.start)?))
    };
    let text = Text(ranges.iter().map(read).collect::<Result<_>>()?);
    let mut starts: BTreeSet<u64> = starts.into_iter().collect();
    starts.extend(text.instructions().filter_map(|it| match it.mnemonic() {
        Mnemonic::Call => direct_target(&it),
        Mnemonic::Lea => it.is_ip_rel_memory_operand().then(|| it.ip_rel_memory_address()),
        _ => None,
    }));

    let mut flow = Flow { text: &text, rules: BTreeMap::new(), switches: BTreeMap::new() };
    flow.spread(starts.iter().map(|&it| (it, Frame::AT_ENTRY)).collect());
    // What is left are the cases of a `switch`, and functions known only to tables of pointers.
    for address in text.instructions().filter(|it| it.mnemonic() != Mnemonic::Nop).map(|it| it.ip())
    {
        if !flow.rules.contains_key(&address) {
            let function = starts.range(..address).next_back().copied().unwrap_or(0);
            let switch = flow.switches.range(function..address).next_back();
            flow.spread([(address, switch.map_or(Frame::AT_ENTRY, |it| *it.1))].into());
        }
    }
    let mut rules = flow.rules;
    for (start, bytes) in &text.0 {
        // A handler returns to the first byte of this, and rules are looked up one byte earlier.
        for at in memchr::memmem::find_iter(bytes, SIGNAL_RETURN).filter(|&at| at > 0) {
            rules.insert(start + at as u64 - 1, Rule::plain(Kind::Signal));
        }
    }
    let mut rules: Vec<(u64, Rule)> = rules.into_iter().collect();
    let piece = |address| text.0.partition_point(|it| it.0 <= address);
    rules.dedup_by(|next, kept| next.1 == kept.1 && piece(next.0) == piece(kept.0));
    Ok(rules)
}

/// Pieces of code and their addresses.
struct Text(Vec<(u64, Vec<u8>)>);

impl Text {
    fn instructions(&self) -> impl Iterator<Item = Instruction> {
        self.0
            .iter()
            .flat_map(|(start, bytes)| Decoder::with_ip(64, bytes, *start, DecoderOptions::NONE))
    }

    fn at(&self, address: u64) -> Option<Instruction> {
        let (start, bytes) = self.0[..self.0.partition_point(|it| it.0 <= address)].last()?;
        let bytes = bytes.get((address - start) as usize..).filter(|it| !it.is_empty())?;
        Some(Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode())
    }
}

struct Flow<'a> {
    text: &'a Text,
    /// The rule before each instruction that has been reached.
    rules: BTreeMap<u64, Rule>,
    /// The frame at each jump through a table.
    switches: BTreeMap<u64, Frame>,
}

impl Flow<'_> {
    /// The first frame to reach an instruction is kept, so the surest ways go first.
    fn spread(&mut self, mut pending: VecDeque<(u64, Frame)>) {
        while let Some((address, frame)) = pending.pop_front() {
            let Entry::Vacant(slot) = self.rules.entry(address) else { continue };
            let Some(instruction) = self.text.at(address) else { continue };
            slot.insert(frame.rule());
            match direct_target(&instruction) {
                _ if !is_jump(&instruction) => {}
                Some(target) => pending.push_front((target, frame)),
                None if frame.sp != Some(8) => _ = self.switches.insert(address, frame),
                None => {}
            }
            let next = (instruction.next_ip(), frame.after(&instruction));
            if is_call(&instruction) {
                // It may never return.
                pending.push_back(next);
            } else if falls_through(&instruction) {
                pending.push_front(next);
            }
        }
    }
}
