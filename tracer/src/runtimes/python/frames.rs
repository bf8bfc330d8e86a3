//! One running interpreter: tells the kernel side where its frames are, and names them.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use anyhow::Result;
use tracer_common::event::Event;
use tracer_common::frame::{FrameKind, RawFrame};
use tracer_common::owner::mix;
use tracer_common::runtimes::python::{BY_ADDRESS, Layout, Piece, UNKNOWN_CODE};

use super::binary::{Binary, Unknown};
use super::code::Code;
use super::received::Received;
use super::versions::Version;
use crate::elf::{ElfFile, Survey};
use crate::model::site::Frame;
use crate::process::Target;
use crate::process::memory::{LiveMemory, Memory};
use crate::runtimes::interface::{Attachment, Instance, Request, Runtime, Update};

const NO_FRAMES: &str = "Stacks have no Python frames";
/// A check may catch the interpreter as it starts or ends, but not this many times in a row.
const MOST_FAILED_CHECKS: u32 = 5;
const MOST_NAMED: usize = 7000;

pub fn recognise(elf: &ElfFile, survey: &Survey) -> Result<Option<Arc<dyn Runtime>>> {
    Ok(Binary::recognise(elf, &survey.category).map(|binary| match binary {
        Ok(binary) => Arc::new(binary) as _,
        Err(unknown) => Arc::new(unknown) as _,
    }))
}

impl Runtime for Unknown {
    fn attach(&self, _: Attachment) -> Box<dyn Instance> {
        Box::new(self.clone())
    }
}

impl Instance for Unknown {
    fn poll(&mut self, request: &Request) -> Result<Update> {
        let notices = request.wants_frames.then(|| vec![format!("{}.", self.notice(NO_FRAMES))]);
        Ok(Update { notices, ..Update::default() })
    }
}

impl Runtime for Binary {
    fn attach(&self, Attachment { target, bias, .. }: Attachment) -> Box<dyn Instance> {
        Box::new(Interpreter {
            target,
            version: self.version,
            layout: self.layout(bias),
            is_published: false,
            failed_checks: Some(0),
            received: Received::default(),
            named: HashMap::new(),
            memory: None,
        })
    }

    fn frame_kind(&self) -> Option<FrameKind> {
        Some(FrameKind::Python)
    }
}

struct Interpreter {
    target: Target,
    version: Version,
    layout: Layout,
    is_published: bool,
    /// None once a check has passed.
    failed_checks: Option<u32>,
    received: Received,
    /// Lets the many stacks that have a frame share it.
    named: HashMap<RawFrame, Option<Arc<Frame>>>,
    /// Opened when it is needed, and kept until the next poll.
    memory: Option<LiveMemory>,
}

impl Instance for Interpreter {
    fn poll(&mut self, request: &Request) -> Result<Update> {
        self.memory = None;
        let mut update = Update::default();
        if !request.wants_frames {
            self.is_published = false;
            return Ok(update);
        }
        if self.fails_check(request) {
            let unknown = Unknown::unusual(self.version.minor);
            update.notices = Some(vec![format!("{}.", unknown.notice(NO_FRAMES))]);
            update.layout = Some(Layout::default().words());
            return Ok(update);
        }
        if self.received.begin_generation_if_full() || !self.is_published {
            self.layout.salt = RandomState::new().hash_one(self.target.pid);
            (update.layout, self.is_published) = (Some(self.layout.words()), true);
        }
        update.poll_again = true;
        Ok(update)
    }

    fn receive(&mut self, _: &Event, tail: &[u64]) {
        if let Some(piece) = Piece::from_words(tail) {
            self.received.add(&piece);
        }
    }

    fn name_frames(&mut self, frames: &[RawFrame]) -> Vec<Option<Vec<Arc<Frame>>>> {
        let minor = self.version.minor;
        let name = |raw: &RawFrame| {
            if let Some(known) = self.named.get(raw) {
                return Some(Vec::from_iter(known.clone()));
            }
            let frame = self.code_of(raw)?.frame(minor, raw.detail as i32).map(Arc::new);
            if self.named.len() == MOST_NAMED {
                self.named.clear();
            }
            self.named.insert(*raw, frame.clone());
            Some(Vec::from_iter(frame))
        };
        frames.iter().map(name).collect()
    }
}

impl Interpreter {
    fn fails_check(&mut self, request: &Request) -> bool {
        if let Some(failed @ ..MOST_FAILED_CHECKS) = self.failed_checks
            && let Ok(memory) = LiveMemory::open(request.view, Vec::new())
            && let Some(is_sound) = self.version.describes(&memory, self.layout.interpreters)
        {
            self.failed_checks = (!is_sound).then_some(failed + 1);
        }
        self.failed_checks == Some(MOST_FAILED_CHECKS)
    }

    fn code_of(&mut self, frame: &RawFrame) -> Option<&Code> {
        if frame.detail & BY_ADDRESS == 0 || frame.value == UNKNOWN_CODE {
            return self.received.get(frame.value);
        }
        let check = frame.detail >> 32 << 32;
        let id = mix(frame.value, check);
        if self.received.get(id).is_none() {
            if self.memory.is_none() {
                let view = self.target.view()?;
                self.memory = LiveMemory::open(view, view.mappings().ok()?).ok();
            }
            let memory: &dyn Memory = self.memory.as_ref()?;
            let read = Code::read(memory, &self.version, frame.value);
            self.received.keep(id, read.filter(|it| it.1 == check)?.0);
        }
        self.received.get(id)
    }
}
