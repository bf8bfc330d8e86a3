//! The stack of a call site. It is tied to files as soon as it arrives, so that it outlives their
//! mappings and the process.

use std::hash::{DefaultHasher, Hash, Hasher};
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
    identity: OnceLock<u64>,
}

impl Stack {
    pub fn new(complete: bool, frames: Box<[Location]>) -> Self {
        Self { complete, frames, runtime_names: Default::default(), identity: OnceLock::new() }
    }

    pub fn has_runtime_frames(&self) -> bool {
        self.frames.iter().any(|it| matches!(it, Location::Runtime(_)))
    }

    /// Whether the runtimes have answered for all their frames.
    pub fn is_named(&self) -> bool {
        self.frames.iter().all(|it| match it {
            Location::Runtime(kind) => self.runtime_names[*kind as usize].get().is_some(),
            _ => true,
        })
    }

    /// Each frame, with its calls if it is a runtime's and has names.
    pub fn with_calls(&self) -> impl Iterator<Item = (&Location, Option<&[Arc<Frame>]>)> {
        let mut names = self.runtime_names.each_ref().map(|it| it.get().into_iter().flatten());
        self.frames.iter().map(move |location| match location {
            Location::Runtime(kind) => {
                (location, names[*kind as usize].next().and_then(|it| it.as_deref()))
            }
            _ => (location, None),
        })
    }

    /// The same for stacks that differ only in how their interpreted code was compiled, and where
    /// it lay. None for a native stack, and until the runtimes have given their names.
    pub fn identity(&self) -> Option<u64> {
        let is_known =
            self.identity.get().is_some() || self.has_runtime_frames() && self.is_named();
        is_known.then(|| *self.identity.get_or_init(|| self.hash_names()))
    }

    /// Whether it passes through the function in which `other` ends, by way of the same callers.
    pub fn has_callers_of(&self, other: &Self) -> bool {
        let callers = Vec::from_iter(other.with_calls().skip(1));
        let Some(inner) = self.frames.len().checked_sub(callers.len()) else { return false };
        !callers.is_empty() && self.with_calls().skip(inner).eq(callers)
    }

    fn hash_names(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.complete.hash(&mut hasher);
        for frame in self.with_calls() {
            match frame {
                (Location::File(file, offset), _) if passes_calls_on(file, *offset) => {}
                (Location::File(file, offset), _) => (Arc::as_ptr(file), offset).hash(&mut hasher),
                (Location::Generated(address), _) => address.hash(&mut hasher),
                (Location::Runtime(_), Some(calls)) => {
                    calls.iter().for_each(|it| (&it.function, &it.file, it.line).hash(&mut hasher));
                }
                (Location::Runtime(kind), None) => kind.hash(&mut hasher),
            }
        }
        hasher.finish()
    }
}

fn passes_calls_on(file: &CodeFile, offset: u64) -> bool {
    file.module.get().is_some_and(|it| it.runtimes.iter().any(|it| it.passes_calls_on(offset)))
}

pub enum Location {
    /// A return address, as a file offset.
    File(Arc<CodeFile>, u64),
    /// A return address in code that no file backs.
    Generated(u64),
    Runtime(FrameKind),
}

impl PartialEq for Location {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(file, at), Self::File(other, other_at)) => {
                Arc::ptr_eq(file, other) && at == other_at
            }
            (Self::Generated(address), Self::Generated(other)) => address == other,
            (Self::Runtime(kind), Self::Runtime(other)) => kind == other,
            _ => false,
        }
    }
}
