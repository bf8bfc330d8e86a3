//! Finds where a function's result can be read without touching its return address.

use std::collections::HashMap;

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use super::Point;
use super::code::{Effects, direct_target, falls_through, is_emulated, is_jump, stack_growth};
use super::sweep::Sweep;

const MAX_EPILOGUE: usize = 16;

/// Points that together lie on every path to a `ret`, and at which `rax` is final.
/// None is at an address for which `taken` holds, unless it is the `ret` itself.
pub fn exit_points(sweep: &Sweep, taken: &dyn Fn(u64) -> bool) -> Vec<Point> {
    let mut jumps: HashMap<u64, Vec<&Instruction>> = HashMap::new();
    for jump in sweep.instructions.values().filter(|it| is_jump(it)) {
        if let Some(target) = direct_target(jump) {
            jumps.entry(target).or_default().push(jump);
        }
    }
    let paths = Paths { sweep, jumps, taken };
    let returns = sweep.instructions.values().filter(|it| it.flow_control() == FlowControl::Return);
    returns
        .flat_map(|ret| {
            let earlier = paths.before(ret.ip(), 0, &mut { MAX_EPILOGUE });
            earlier.filter(|_| !sweep.has_switch).unwrap_or_else(|| vec![point(ret, 0)])
        })
        .collect()
}

fn point(instruction: &Instruction, pushed: u16) -> Point {
    let stepped = !is_emulated(instruction);
    Point { address: instruction.ip(), arguments: Vec::new(), pushed, stepped }
}

struct Paths<'a> {
    sweep: &'a Sweep,
    /// The jumps to each address.
    jumps: HashMap<u64, Vec<&'a Instruction>>,
    taken: &'a dyn Fn(u64) -> bool,
}

impl Paths<'_> {
    /// Emulated instructions on all the ways to `address`, from which the function can only return.
    fn before(&self, address: u64, pushed: i64, budget: &mut usize) -> Option<Vec<Point>> {
        *budget = budget.checked_sub(1)?;
        let previous = self.sweep.instructions.range(..address).next_back().map(|(_, it)| it);
        let previous = previous.filter(|it| it.next_ip() == address && falls_through(it));
        let jumps = self.jumps.get(&address).into_iter().flatten().copied();
        let mut points = Vec::new();
        for source in previous.into_iter().chain(jumps) {
            let effects = Effects::of(source);
            let pushed = pushed - stack_growth(source, &effects)?;
            let straight = source.flow_control() == FlowControl::Next;
            let settled = straight || source.mnemonic() == Mnemonic::Jmp;
            if !settled || effects.writes(Register::RAX) || (self.taken)(source.ip()) {
                return None;
            }
            // A `nop` may be padding that nothing runs, with unknown ways in after it.
            if is_emulated(source) && !straight {
                points.push(point(source, pushed.try_into().ok()?));
            } else {
                points.extend(self.before(source.ip(), pushed, budget)?);
            }
        }
        // Nothing known leads here: it is an entry or a landing pad.
        (!points.is_empty()).then_some(points)
    }
}
