//! What libjvm adds to the tracing of any process that maps it.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use tracer_common::book::flag;
use tracer_common::event::{Event, Kind};
use tracer_common::frame::FrameKind;
use tracer_common::owner::Owner;

use super::instance::{Jvm, note_heap_at};
use crate::bpf::Point;
use crate::elf::{ElfFile, Survey};
use crate::hotspot::{Library, SONAME, category};
use crate::model::address_space::page_range;
use crate::model::regions::Regions;
use crate::runtimes::interface::{Attachment, Instance, Runtime};

struct LibJvm(Arc<Library>);

pub fn recognise(elf: &ElfFile, survey: &Survey) -> Result<Option<Arc<dyn Runtime>>> {
    if survey.category != SONAME {
        return Ok(None);
    }
    Ok(Library::read(elf)?.map(|library| Arc::new(LibJvm(library.into())) as _))
}

impl Runtime for LibJvm {
    fn attach(&self, attachment: Attachment) -> Box<dyn Instance> {
        Box::new(Jvm::new(self.0.clone(), attachment))
    }

    fn frame_kind(&self) -> Option<FrameKind> {
        Some(FrameKind::Java)
    }

    fn flags(&self) -> u64 {
        flag::JVM
    }

    fn mapping_owners(&self, offsets: &Range<u64>) -> Vec<(Range<u64>, Owner)> {
        self.0.parts.overlapping(offsets).map(|(part, &owner)| (part.clone(), owner)).collect()
    }

    fn heap_probes(&self) -> Option<(&'static str, Vec<Point>)> {
        let points = Vec::from_iter(self.0.heap_probes().map(Point::from));
        (!points.is_empty()).then_some(("on_jvm_call", points))
    }

    fn before_mapping(
        &self,
        kind: Kind,
        event: &Event,
        file: Owner,
        regions: &mut Regions,
    ) -> bool {
        let is = |name| event.owner == category::owner(name);
        if kind != Kind::Map {
            return false;
        }
        if event.flags & libc::MAP_FIXED as u64 == 0 {
            if is(category::JAVA_HEAP) {
                note_heap_at(event.address, regions);
            }
            return event.owner == file || event.owner.is_jvm();
        }
        if is(category::SHARED_CLASSES) {
            // The archive goes into the front of what was reserved as class space.
            let range = page_range(event);
            regions.reassign(range, |it| it == category::owner(category::CLASS), event.owner);
        }
        false
    }
}
