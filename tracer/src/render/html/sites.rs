//! The list of call sites.

use super::cell::Cell;
use super::section::Section;
use super::stack::{self, Run};
use super::weights::Weighed;
use crate::model::printable;

pub struct Card {
    pub cell: Cell,
    pub owner: String,
    pub caption: String,
    pub evidence: String,
    pub stack: Vec<Run>,
}

/// The heaviest sites, and in a diff those that changed most.
pub fn cards(section: &Section, stacks: &[Weighed]) -> Vec<Card> {
    let card = |Weighed { site, group, bytes, spread, is_live, is_lower_bound }: &Weighed| Card {
        cell: Cell::size(*bytes).at_least_if(*is_lower_bound).known_if(spread.gives_bytes()),
        owner: printable(&format!("by {} in {group}", site.kind.name())),
        caption: printable(&site.caption()),
        evidence: printable(&site.judgement().filter(|_| *is_live).unwrap_or_default()),
        stack: stack::runs(&site.stack, site.gap()),
    };
    let listed = stacks.iter().filter(|stack| !section.is_diff() || stack.bytes.delta() != 0);
    listed.take(section.top).map(card).collect()
}
