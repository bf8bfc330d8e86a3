//! The findings, with which the page opens.

use super::section::Section;
use super::stack::{self, Run};
use crate::model::finding::Finding;
use crate::model::scale::human;
use crate::model::site::Site;
use crate::model::{code, findings, printable};

pub struct Card {
    pub kind: &'static str,
    pub text: String,
    pub size: String,
    pub rate: Option<String>,
    /// The user's own frame.
    pub place: Option<String>,
    pub evidence: Option<String>,
    pub advice: Option<String>,
    pub stack: Vec<Run>,
    /// How many stacks the finding sums.
    pub sites: usize,
}

impl Card {
    /// `largest` is the first of the finding's sites.
    pub fn new(finding: &Finding, largest: Option<&Site>) -> Self {
        Self {
            kind: finding.kind.name(),
            text: printable(&finding.text),
            size: human(finding.bytes),
            rate: finding.bytes_per_hour.map(human),
            place: finding.frame.as_ref().map(|frame| printable(&code::place(frame))),
            evidence: finding.evidence.as_deref().map(printable),
            advice: finding.advice.as_deref().map(printable),
            stack: stack::runs(&finding.stack, largest.and_then(|site| site.gap())),
            sites: finding.sites.len(),
        }
    }
}

pub fn cards(section: &Section) -> Vec<Card> {
    let Some(process) = section.compared.sides.after else { return Vec::new() };
    let card = |finding: &Finding| {
        let largest = finding.sites.first().and_then(|&index| process.sites.as_ref()?.get(index));
        Card::new(finding, largest)
    };
    findings::of(process).iter().map(card).collect()
}

/// What to say in place of findings.
pub fn none(section: &Section) -> String {
    let process = section.compared.sides.after;
    process.map_or("The process is gone.".into(), |it| printable(&findings::why_none(it)))
}
