//! A verdict with its reason.

use crate::model::site::Verdict;

#[derive(Clone, Debug, PartialEq)]
pub struct Judgement {
    pub verdict: Verdict,
    pub evidence: String,
    pub leak_bytes_per_hour: Option<u64>,
}
