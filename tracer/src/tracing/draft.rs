//! A process's part of a snapshot, before the frames of its sites have names.

use std::sync::Arc;

use super::jobs::Root;
use super::stack::Stack;
use crate::model::snapshot::Process;

#[derive(Clone)]
pub struct Draft {
    pub process: Process,
    /// One for each of the process's sites.
    pub stacks: Vec<Option<Arc<Stack>>>,
    pub root: Option<Arc<Root>>,
    /// It has all that findings are drawn from.
    pub has_history: bool,
}
