//! Finds where a function's result can be read without touching its return address.
//!
//! The kernel single-steps a `ret`. The last branch before it is emulated, and the result is
//! usually in some register by then.

use std::collections::{BTreeMap, HashMap};

use iced_x86::{ConditionCode, FlowControl, Instruction, Mnemonic, Register};

use super::code::{
    Code, Effects, Target, direct_target, falls_through, is_emulated, is_jump, probe_register,
    register_copy, stack_growth,
};
use super::point::Point;
use super::sweep::Sweep;

/// How many instructions are looked at on the ways to one `ret`.
const MAX_EPILOGUE: usize = 48;

/// Points that together lie on every path to a `ret`, each with the result as its argument.
/// None is at an address for which `taken` holds, unless it is the `ret` itself.
/// With `after_stores`, none comes before a store that the function has yet to make.
pub fn exit_points(sweep: &Sweep, taken: &dyn Fn(u64) -> bool, after_stores: bool) -> Vec<Point> {
    let mut jumps: HashMap<u64, Vec<&Instruction>> = HashMap::new();
    for jump in sweep.instructions.values().filter(|it| is_jump(it)) {
        if let Some(target) = direct_target(jump) {
            jumps.entry(target).or_default().push(jump);
        }
    }
    let paths = Paths { sweep, jumps, taken, after_stores };
    let mut points = BTreeMap::new();
    for ret in sweep.instructions.values().filter(|it| it.flow_control() == FlowControl::Return) {
        let state = State { result: Some(Register::RAX), pushed: 0 };
        let earlier = paths.cover(ret, state, &mut { MAX_EPILOGUE }).filter(|_| !sweep.has_switch);
        match earlier.and_then(|earlier| merge(&points, earlier)) {
            Some(merged) => points.extend(merged),
            None => points.extend(state.point(ret, None).map(|it| (it.address, it))),
        }
    }
    points.into_values().collect()
}

impl Sweep {
    /// The tail calls of functions that return their first argument, as `calloc` ends in `memset`.
    pub fn tail_call_points(
        &self,
        code: &Code,
        returns_first_argument: &dyn Fn(&Target) -> bool,
    ) -> Vec<Point> {
        let state = State { result: Some(Register::RDI), pushed: 0 };
        (self.instructions.values())
            .filter(|it| is_jump(it) && returns_first_argument(&code.target(it)))
            .filter_map(|jump| state.point(jump, condition(jump, true)))
            .collect()
    }
}

/// A branch has one probe, so it can serve both its outcomes only if they agree on the result.
fn merge(chosen: &BTreeMap<u64, Point>, more: Vec<Point>) -> Option<BTreeMap<u64, Point>> {
    let mut merged = BTreeMap::new();
    for mut point in more {
        if let Some(other) = merged.get(&point.address).or(chosen.get(&point.address)) {
            if (&other.arguments, other.pushed) != (&point.arguments, point.pushed) {
                return None;
            }
            point.condition = point.condition.filter(|_| point.condition == other.condition);
        }
        merged.insert(point.address, point);
    }
    Some(merged)
}

/// What is known, at some instruction, of the `ret` that it leads straight to.
#[derive(Clone, Copy)]
struct State {
    /// The register that holds the result; none if the result is zero.
    result: Option<Register>,
    pushed: i64,
}

impl State {
    /// The state one instruction earlier.
    fn before(self, instruction: &Instruction) -> Option<Self> {
        let effects = Effects::of(instruction);
        let clears = instruction.mnemonic() == Mnemonic::Xor
            && instruction.op0_register() == instruction.op1_register()
            && instruction.op0_register().size() >= 4;
        let result = match self.result {
            Some(register) if effects.writes(register) && clears => None,
            Some(register) if effects.writes(register) => Some(register_copy(instruction)?.1),
            unchanged => unchanged,
        };
        Some(Self { result, pushed: self.pushed - stack_growth(instruction, &effects)? })
    }

    fn point(self, instruction: &Instruction, condition: Option<u8>) -> Option<Point> {
        Some(Point {
            address: instruction.ip(),
            arguments: self.result.into_iter().map(probe_register).collect::<Option<_>>()?,
            pushed: self.pushed.try_into().ok()?,
            stepped: !is_emulated(instruction),
            condition,
        })
    }
}

struct Paths<'a> {
    sweep: &'a Sweep,
    /// The jumps to each address.
    jumps: HashMap<u64, Vec<&'a Instruction>>,
    taken: &'a dyn Fn(u64) -> bool,
    after_stores: bool,
}

impl Paths<'_> {
    /// Points that every way to `instruction` passes: earlier ones if any of them is emulated.
    fn cover(
        &self,
        instruction: &Instruction,
        state: State,
        budget: &mut usize,
    ) -> Option<Vec<Point>> {
        let earlier = self.cover_sources(instruction.ip(), state, budget);
        let here = || state.point(instruction, None).filter(|_| can_be_stepped(instruction));
        earlier.filter(|points| points.iter().any(|it| !it.stepped)).or_else(|| Some(vec![here()?]))
    }

    fn cover_sources(&self, address: u64, state: State, budget: &mut usize) -> Option<Vec<Point>> {
        let previous = self.sweep.instructions.range(..address).next_back().map(|(_, it)| it);
        let previous = previous.filter(|it| it.next_ip() == address && falls_through(it));
        let jumps = self.jumps.get(&address).into_iter().flatten().map(|&it| (it, true));
        let mut points = Vec::new();
        for (source, jumped) in previous.map(|it| (it, false)).into_iter().chain(jumps) {
            *budget = budget.checked_sub(1).filter(|_| !(self.taken)(source.ip()))?;
            if is_jump(source) && is_emulated(source) {
                points.push(state.point(source, condition(source, jumped))?);
            } else if source.flow_control() != FlowControl::Next
                || self.after_stores && Effects::of(source).stores_outside_stack
            {
                return None;
            } else if !self.is_padding(source) {
                points.extend(self.cover(source, state.before(source)?, budget)?);
            }
        }
        Some(points)
    }

    /// Whether this is one of the `nop`s that align the code after a jump, which never run.
    fn is_padding(&self, instruction: &Instruction) -> bool {
        let mut before = self.sweep.instructions.range(..=instruction.ip()).rev().map(|(_, it)| it);
        let reached =
            |it: &&Instruction| it.mnemonic() != Mnemonic::Nop || self.jumps.contains_key(&it.ip());
        before.find(reached).is_some_and(|it| !falls_through(it))
    }
}

/// The x86 condition code under which a branch is taken, or under which it is not.
fn condition(branch: &Instruction, taken: bool) -> Option<u8> {
    let code = (branch.condition_code() as u8).checked_sub(ConditionCode::o as u8)?;
    Some(code ^ u8::from(!taken))
}

/// The kernel refuses to probe some instructions; these it accepts.
fn can_be_stepped(instruction: &Instruction) -> bool {
    use Mnemonic::{Add, Mov, Pop, Ret};
    matches!(instruction.mnemonic(), Ret | Pop | Mov | Add)
        && !instruction.has_lock_prefix()
        && !instruction.has_segment_prefix()
        && !instruction.op0_register().is_segment_register()
}
