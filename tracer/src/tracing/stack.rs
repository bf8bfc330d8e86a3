//! The stack of a call site. It is tied to files as soon as it arrives, so that it outlives their
//! mappings and the process.

use std::sync::{Arc, OnceLock};

use tracer_common::frame::FrameKind;

use super::module::CodeFile;
use crate::model::site::Frame;

/// The calls that one raw frame stands for, inlined ones first. None if it could not be read.
pub type Calls = Option<Vec<Arc<Frame>>>;

pub struct Stack {
    pub complete: bool,
    /// Innermost first.
    pub frames: Box<[Location]>,
    /// By [`FrameKind`]: the names of its frames of that kind, in order, once the runtime has given them.
    pub runtime_names: [OnceLock<Vec<Calls>>; FrameKind::ALL.len()],
}

pub enum Location {
    /// A return address, as a file offset.
    File(Arc<CodeFile>, u64),
    /// A return address in code that no file backs.
    Generated(u64),
    Runtime(FrameKind),
}
