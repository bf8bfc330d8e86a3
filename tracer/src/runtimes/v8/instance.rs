//! V8 in a traced process: its layout for the kernel side, and its frames' names.

use std::sync::Arc;

use anyhow::Result;
use tracer_common::frame::{FrameKind, RawFrame};
use tracer_common::owner::Owner;

use super::file::V8File;
use super::heap::Heap;
use super::namer::Namer;
use super::version::Version;
use crate::elf::{ElfFile, Survey};
use crate::model::site::Frame;
use crate::process::View;
use crate::process::memory::LiveMemory;
use crate::runtimes::interface::{Attachment, Instance, Request, Runtime, Update};

pub fn recognise(elf: &ElfFile, _: &Survey) -> Result<Option<Arc<dyn Runtime>>> {
    Ok(V8File::read(elf).map(|file| Arc::new(file) as _))
}

impl Runtime for V8File {
    fn attach(&self, attachment: Attachment) -> Box<dyn Instance> {
        let (version, file) = (self.version.clone(), attachment.owner);
        Box::new(Node { version, file, view: None, memory: None, namer: Namer::default() })
    }

    fn frame_kind(&self) -> Option<FrameKind> {
        Some(FrameKind::JavaScript)
    }

    fn passes_calls_on(&self, offset: u64) -> bool {
        self.call_helpers.iter().any(|it| it.contains(&offset))
    }
}

struct Node {
    version: Result<Version, String>,
    file: Owner,
    view: Option<View>,
    /// Opened for the first frame. By then the loader has mapped all of V8's file.
    memory: Option<LiveMemory>,
    namer: Namer,
}

impl Instance for Node {
    fn poll(&mut self, request: &Request) -> Result<Update> {
        self.view = Some(request.view);
        let version = request.wants_frames.then_some(self.version.as_ref());
        let notice = |why| format!("{why}. Stacks have only native frames.");
        Ok(Update {
            layout: version.and_then(Result::ok).map(|it| it.layout(self.file).words()),
            notices: Some(Vec::from_iter(version.and_then(Result::err).map(notice))),
            ..Update::default()
        })
    }

    fn name_frames(&mut self, frames: &[RawFrame]) -> Vec<Option<Vec<Arc<Frame>>>> {
        self.memory = self.memory.take().or_else(|| open(self.view?));
        let name = |&frame: &RawFrame| {
            let (memory, version) = (self.memory.as_ref()?, self.version.as_ref().ok()?);
            self.namer.name(Heap { memory, version }, frame)
        };
        frames.iter().map(name).collect()
    }
}

fn open(view: View) -> Option<LiveMemory> {
    // The sources of Node's own modules are in its file, mostly in pages that it never touches.
    let mut files = view.mappings().ok()?;
    files.retain(|it| it.is_file());
    LiveMemory::open(view, files).ok()
}
