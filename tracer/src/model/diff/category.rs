//! One category on both sides of a diff.

use super::pair::Pair;
use crate::model::usage::Usage;

pub struct CategoryDiff<'a> {
    pub name: &'a str,
    pub usage: Pair<Usage>,
}
