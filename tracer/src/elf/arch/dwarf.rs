//! Reduces a row of DWARF unwind data to a rule that the kernel can follow.

use gimli::{CfaRule, Operation, RegisterRule, UnwindExpression, UnwindTableRow, X86_64};
use tracer_common::unwind::{Kind, Rule};

pub type Frames<'a> = gimli::EhFrame<gimli::EndianSlice<'a, gimli::LittleEndian>>;

const UNSUPPORTED: Rule = Rule::plain(Kind::Unsupported);

pub fn rule_of(row: &UnwindTableRow<usize>, frames: &Frames) -> Rule {
    match row.register(X86_64::RA) {
        Some(RegisterRule::Offset(-8)) => {}
        None | Some(RegisterRule::Undefined) => return Rule::plain(Kind::Outermost),
        _ => return UNSUPPORTED,
    }
    let saved_fp = match row.register(X86_64::RBP) {
        Some(RegisterRule::Offset(offset)) => offset.wrapping_neg() as u64,
        _ => 0,
    };
    match *row.cfa() {
        CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => {
            Rule::new(Kind::FromSp, offset as u64, saved_fp)
        }
        CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => {
            Rule::new(Kind::FromFp, offset as u64, saved_fp)
        }
        CfaRule::RegisterAndOffset { .. } => UNSUPPORTED,
        CfaRule::Expression(expression) => computed(expression, frames).unwrap_or(UNSUPPORTED),
    }
}

fn computed(expression: UnwindExpression<usize>, frames: &Frames) -> Option<Rule> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut operations = expression.get(frames).ok()?.operations(encoding);
    let mut next = || operations.next().ok();
    match (next()??, next()??, next()?) {
        (
            Operation::RegisterOffset { register: X86_64::RBP, offset, .. },
            Operation::Deref { .. },
            None,
        ) => Some(Rule::new(Kind::BelowFp, offset.wrapping_neg() as u64, 0)),
        // A linkage stub. Its rule differs only after the push that starts lazy binding.
        (
            Operation::RegisterOffset { register: X86_64::RSP, offset: 8, .. },
            Operation::RegisterOffset { register: X86_64::RA, .. },
            _,
        ) => Some(Rule::new(Kind::FromSp, 8, 0)),
        _ => None,
    }
}
